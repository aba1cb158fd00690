"""`gnnc.load`."""

import itertools
import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import _native
from .._arrays.devices import CPU, device_number
from .._base.current_trace import state as _tracing
from .._base.imported import imported_torch
from .._jit.arguments import Arguments
from .._jit.convention import Convention
from .._jit.plans import Layout, layout_of
from .._jit.preparation import Sizes
from .._runtime.backend import Backend
from .._runtime.drawing import Drawing, draw_parts
from .._runtime.entry import Entry, Origin, Value
from .._runtime.programs import Executable
from .bindings import Bindings
from .recipe import LoadedRecipe

_MOST_BYTES = 1 << 31
_serials = itertools.count()


def _entry_of(fields: tuple[Any, ...]) -> Entry:
    entry = Entry(*fields)
    return entry._replace(values=[Value(*value) for value in entry.values])


class _Module:
    """What the functions of one artifact share."""

    def __init__(self, contents: bytes, bind: Mapping[str, Any]) -> None:
        self.native = _native.Artifact(contents)
        self.bindings = Bindings(bind)
        self.targets = tuple(self.native.targets())
        self.entries = [
            {fields[0]: _entry_of(fields) for fields in self.native.entries(number)}
            for number in range(len(self.targets))
        ]
        call = self.native.python_call()
        self.convention = Convention(call) if call else None
        self._serial = next(_serials)
        self._recipes: dict[tuple[str, Backend], LoadedRecipe] = {}

    def recipe(self, name: str, backend: Backend) -> LoadedRecipe:
        if recipe := self._recipes.get((name, backend)):
            return recipe
        number = self.native.choose(backend.device)
        if backend.device != CPU:
            backend.gpu_target()  # finds NVIDIA's libraries
        entry, target = self.entries[number][name], self.targets[number]
        if backend.is_transient() and any(v.origin == Origin.CONSTANT for v in entry.values):
            raise RuntimeError(f"call {name} once before capturing it, to upload its constants")
        part = self.native.part(number)
        executables = {
            callee: Executable(
                f"loaded{self._serial}:{target}:{callee}",
                part,
                callee,
                target,
                entry.tf32 and callee == name,
            )
            for callee in {name, *(value.function for value in entry.values if value.function)}
        }
        self.bindings.apply(executables[name].native, backend.device)
        count = len(executables[name].outputs)
        plain = None if count == 1 else (tuple, (), (None,) * count), [False] * count
        returned = self.convention.returned if self.convention else plain
        recipe = LoadedRecipe(entry, returned, executables, backend, self.native.constant)
        return self._recipes.setdefault((name, backend), recipe)


class LoadedFunction:
    """One of an artifact's functions."""

    def __init__(self, module: _Module, name: str | None) -> None:
        """Without a name, a call only says that it needs one."""
        self._module, self._name = module, name
        self._layouts: dict[tuple[Any, ...], Layout] = {}
        # As `Traces.routes`. Each has one recipe, and that has one plan.
        self._routes: dict[Hashable, tuple[list[LoadedRecipe], None, int]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        torch = imported_torch()
        if torch is not None and torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self._call)(args, kwargs)
        if _tracing.tracer is not None:
            raise TypeError("a loaded function is machine code, so a jit function cannot call it")
        result = _native.call_by_plan(self._routes, self._layouts, None, None, args, kwargs)
        return self._call(args, kwargs) if result is NotImplemented else result

    def _own_name(self) -> str:
        if self._name is None:
            names = tuple(self._module.entries[0])
            raise TypeError(f"the artifact has the functions {names}; call artifact[name]")
        return self._name

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recipe, arguments, sizes, foreign = self._prepare(args, kwargs)
        recipe.complete(arguments, sizes, recipe.backend, recipe.main.target)
        return recipe.finish(arguments, recipe.run(arguments, sizes), foreign)

    def _prepare(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[LoadedRecipe, list[Any], Sizes, Any]:
        """The last is an argument whose library the results must be converted to, if any."""
        name, convention = self._own_name(), self._module.convention
        if kwargs and not convention:
            raise TypeError(f"{name} takes its arguments by position")
        given, is_in_order = convention.flatten(name, args, kwargs) if convention else (args, True)
        arguments = self._arguments(given)
        backend = arguments.backend
        if backend.is_traced:
            raise TypeError("a loaded function needs real tensors, and cannot be traced")
        for leaf in arguments.leaves:
            if getattr(leaf.value, "requires_grad", False) and backend.records_gradients():
                raise ValueError(
                    f"{leaf.name} requires a gradient, but a loaded function has none; call it "
                    "under torch.no_grad(), or export gnnc.value_and_grad of the function"
                )
        backend.refuse_transforms([leaf.value for leaf in arguments.leaves])

        recipe = self._module.recipe(name, backend)
        values, sizes = recipe.bind(arguments.leaves)
        if is_in_order and backend.is_native and not backend.is_transient():
            self._add_route(recipe, args, kwargs, len(given))
        return recipe, values, sizes, arguments.foreign

    def _arguments(self, given: Sequence[Any]) -> Arguments:
        # A backward function's residuals may differ between targets, so these only name things.
        values = self._module.entries[0][self._own_name()].values
        names = [value.name for value in values if value.origin == Origin.PARAMETER]
        names += [f"argument {at}" for at in range(len(names), len(given))]
        named = list(zip(names, given, strict=False))
        for path, value in named:
            if isinstance(value, (tuple, list, dict)):
                raise TypeError(
                    f"{path} must be an array, a number or a graph, not a {type(value).__name__}"
                )
        return Arguments(named, frozenset())

    def _add_route(
        self, recipe: LoadedRecipe, args: tuple[Any, ...], kwargs: dict[str, Any], count: int
    ) -> None:
        """For calls like this one, which has passed all checks and has `count` parameters."""
        spelling, convention = (len(args), *kwargs), self._module.convention
        if convention and spelling not in self._layouts:
            self._layouts[spelling] = layout_of(convention.signature, spelling, convention.static)
        self._layouts.setdefault(spelling, tuple((at, False) for at in range(count)))
        taken = _native.fingerprint(self._layouts, None, None, args, kwargs)
        if taken and len(taken[1]) == count:
            if not recipe.plans:
                recipe.plans[0] = recipe.plan(self._module.bindings.calls_python)
            self._routes[taken[0]] = [recipe], None, 0


class Artifact(LoadedFunction):
    """What `gnnc.load` returns. Call it if it has one function, and `artifact[name]` otherwise."""

    def __init__(self, contents: bytes, bind: Mapping[str, Any] | None = None) -> None:
        module = _Module(contents, bind or {})
        self.targets: tuple[str, ...] = module.targets
        """What it has code for, such as "sm_90"."""
        self.functions: tuple[str, ...] = tuple(module.entries[0])
        """The names of its functions."""
        self._functions = {name: LoadedFunction(module, name) for name in self.functions}
        super().__init__(module, self.functions[0] if len(self.functions) == 1 else None)

    def __repr__(self) -> str:
        return f"Artifact({', '.join(self.functions)}; for {', '.join(self.targets)})"

    def __getitem__(self, name: str) -> LoadedFunction:
        if name not in self._functions:
            raise KeyError(f"the artifact has no function {name!r}; it has {self.functions}")
        return self._functions[name]

    def draw(self, name: str | None = None, *, device: Any = "cpu") -> Drawing:
        """The DAG of steps that a function runs on `device`."""
        name, native = (self if name is None else self[name])._own_name(), self._module.native
        number = native.choose(device_number(device))
        executable = Executable("", native.part(number), name, self.targets[number], False)
        return draw_parts([(name, executable)])


def load(path: str | os.PathLike[str], *, bind: Mapping[str, Any] | None = None) -> Artifact:
    """Opens what `export` or `gnn-compile` wrote. Nothing is compiled.

    `bind` has, by name, the functions, `gnnc.dag.Event`s and `gnnc.io.ArrayFile`s that a
    hand-written program refers to. An artifact holds machine code, so load only one that you would
    trust as a program.
    """
    with Path(path).open("rb") as file:
        contents = file.read(4)
        if contents == b"GNNC" and os.fstat(file.fileno()).st_size <= _MOST_BYTES:
            contents += file.read()
        else:
            contents += file.read(4096)  # enough to say what is wrong
    try:
        return Artifact(contents, bind)
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None
