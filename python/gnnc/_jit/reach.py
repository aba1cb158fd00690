"""Finds what a function can read besides its array arguments.

The walk starts at the function and at the objects passed to it. It follows closures, defaults, the
globals that the code loads, the attributes that any code on the way names, and containers.
"""

import collections
import dis
import enum
import functools
import inspect
import numbers
import random
import sys
import types
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .._arrays.exchange import is_jax
from .._base.imported import imported_torch
from .._base.locations import is_gnnc, is_layer, is_library
from .._graph.topology import Topology
from .._trace.arrays.value import Traced
from .method import METHODS, Jitted

_LAYERS = ("gnnc._ops.formulas.", "gnnc.nn.")  # which count as the user's
_IMPLICIT_NAMES = ("__call__", "__getattr__", "__getitem__", "__iter__", "__len__")
_CONSTRUCTORS = ("__init__", "__post_init__")
_NEVER_IMPLIED = {
    f"__{name}__"
    for name in ("repr", "str", "del", "setattr", "delattr", "getstate", "setstate", "reduce")
}
# Code that uses one of these may reach attributes that it does not name.
_LOOKUPS = {"getattr", "vars", "__dict__", "asdict", "astuple"}
_REFLECTION = {
    *_LOOKUPS,
    *("hasattr", "_modules", "_parameters", "_buffers", "state_dict"),
    *(p + n for p in ("", "named_") for n in ("children", "modules", "parameters", "buffers")),
}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_CONTAINERS = (tuple, list, dict, collections.deque, types.MappingProxyType)
_WRAPPERS = (collections.UserDict, collections.UserList, collections.ChainMap)
_GLOBAL_HOOKS = ("_global_forward_hooks", "_global_forward_pre_hooks")
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
# Beyond this length, a container of plain values is compared as a whole.
_LONGEST_CONTAINER = 256
_MOST_STEPS = 500_000
_DEEPEST = 4
# A walk is repeated until it finds no new name. Past this length, those rounds skim.
_LONG_WALK, _SKIMMED_MODULES = 5_000, 8
CACHES: list[type] = []
"""The classes whose instances only keep what they have found out."""
MODULE_TABLES = ("_parameters", "_buffers", "_modules")

Way = Literal["root", "fixed", "attribute", "item"]
Role = Literal[
    "passage",
    "plain",
    "number",
    "table",
    "container",
    "namespace",
    "object",
    "array",
    "graph",
    "repeat",
]


class Step(NamedTuple):
    """`value` is root number `key`, or `key` itself, or an attribute or item of step `parent`'s."""

    parent: int
    way: Way
    key: Any
    role: Role
    value: Any
    name: str
    depth: int = 0
    """How far it lies inside the variables of an installed package, or 0 if it is the user's."""


def is_plain(value: object) -> bool:
    """Whether it holds nothing that can change."""
    return (
        value is None
        or isinstance(value, (str, bytes, numbers.Number, enum.Enum, range, slice, frozenset))
        or type(value).__name__ in ("dtype", "device", "bool", "bool_", "ellipsis")
        or type(value).__module__ == "numpy.dtypes"
    )


def follow(parent: Any, way: Way, key: Any) -> Any:
    return getattr(parent, key) if way == "attribute" else parent[key]


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> tuple[tuple[str, ...], frozenset[str]]:
    """The globals that it uses, and every name that it may use for an attribute."""
    loaded = [op.argval for op in dis.get_instructions(code) if op.opname.endswith("_GLOBAL")]
    names = {*code.co_names, *(c for c in code.co_consts if isinstance(c, str) and len(c) < 80)}
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            more_loaded, more_names = names_in(inner)
            loaded += more_loaded
            names |= more_names
    return tuple(dict.fromkeys(loaded)), frozenset(names)


def _is_library(module: object) -> bool:
    name = str(module)
    return is_library(name.partition(".")[0]) and not f"{name}.".startswith(_LAYERS)


def _is_installed(filename: str) -> bool:
    return "-packages" in filename or is_layer(filename)


def is_users_function(value: object) -> bool:
    """Neither a library's nor an installed package's."""
    if not isinstance(value, types.FunctionType):
        return False
    module = str(value.__globals__.get("__name__"))
    is_pygs = module.startswith("torch_geometric.")  # some of which it generates in other folders
    return not (is_pygs or _is_library(module) or _is_installed(value.__code__.co_filename))


def names_used(steps: Sequence[Step]) -> set[str]:
    """By the code among `steps`, other than that of Python and of the array libraries."""
    functions = {step.value for step in steps if isinstance(step.value, types.FunctionType)}
    own = (each for each in functions if not _is_library(each.__globals__.get("__name__")))
    names: set[str] = set().union(*(names_in(function.__code__)[1] for function in own))
    return names | {
        s.value.__name__ for s in steps if isinstance(s.value, types.BuiltinFunctionType)
    }


def is_module(value: object) -> bool:
    torch = imported_torch()
    return torch is not None and isinstance(value, torch.nn.Module)


def _is_constant(value: object) -> bool:
    return is_plain(value) or (type(value) is tuple and all(map(_is_constant, value)))


def _is_table(container: Any) -> bool:
    if type(container) not in (tuple, list, dict) or len(container) <= _LONGEST_CONTAINER:
        return False
    return all(map(_is_constant, container.values() if type(container) is dict else container))


def _is_definition(value: object) -> bool:
    return isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType))


def _role_of(value: Any) -> Role:
    if is_plain(value):
        return "plain"
    if isinstance(value, Topology):
        return "graph"
    if isinstance(value, _CONTAINERS):
        return "table" if _is_table(value) else "container"
    kind = type(value)
    if isinstance(value, Traced) or kind.__module__.startswith("gnnc._trace.graphs"):
        return "passage"  # a stand-in that the function has stored
    if hasattr(kind, "__dlpack__") or is_jax(value):
        return "array"
    # These are made anew where they are used, so only what they hold counts.
    if isinstance(value, (*METHODS, functools.partial, property, Jitted)):
        return "passage"
    return "object"


def _has_identity(step: Step) -> bool:
    """Whether a call can tell that it is the same object, without keeping it alive."""
    return step.role == "passage" or type(step.value).__weakrefoffset__ != 0


class _Walk:
    def __init__(self, names: set[str], wanted: Container[int], skims: bool) -> None:
        """If it `skims`, it enters only the first few modules of each type."""
        self.names = names
        self._entered: collections.Counter[type] | None = collections.Counter() if skims else None
        self.steps: list[Step] = []
        self._wanted = wanted
        self._seen: set[int] = set()
        self._methods: set[tuple[type, str]] = set()
        self._has_modules = False
        torch = imported_torch()
        self._module_type = torch.nn.Module if torch else None

    def add(
        self,
        parent: int,
        way: Way,
        key: Any,
        value: Any,
        name: str,
        role: Any = None,
        is_installed: bool | None = None,
    ) -> int:
        depth = self.steps[parent].depth if parent >= 0 else 0
        depth = depth + bool(depth) if is_installed is None else int(is_installed)
        self.steps.append(Step(parent, way, key, role or _role_of(value), value, name, depth))
        return len(self.steps) - 1

    def run(self) -> None:
        for at, step in enumerate(self.steps):  # which grow meanwhile
            if step.role == "plain" or not step.name:
                continue
            if id(step.value) in self._seen:
                if step.role in ("container", "array", "graph") or not _has_identity(step):
                    self.steps[at] = step._replace(role="repeat")
            elif len(self.steps) > _MOST_STEPS:
                raise ValueError(
                    f"a jit function can reach over {_MOST_STEPS} Python objects, such as "
                    f"{step.name}, and each call would check them all; pass what it needs as arrays"
                )
            elif step.role != "table" and (step.depth < _DEEPEST or _is_definition(step.value)):
                self._seen.add(id(step.value))
                self._expand(at, step)

    def _through(self, at: int, *path: tuple[Way, Any]) -> int:
        """Steps through objects that only hold what is of interest, and so have no name."""
        for way, key in path:
            at = self.add(at, way, key, follow(self.steps[at].value, way, key), "", "passage")
        return at

    def _attributes(self, at: int, names: Iterable[str]) -> None:
        owner, path = self.steps[at].value, self.steps[at].name
        for name in names:
            self.add(at, "attribute", name, getattr(owner, name), f"{path}.{name}")

    def _expand(self, at: int, step: Step) -> None:
        value = step.value
        if isinstance(value, _CONTAINERS):
            self._items(at, value, step.name)
            self._class(at, type(value), ())
        elif isinstance(value, types.FunctionType):
            self._function(at, value)
        elif isinstance(value, METHODS):
            self._attributes(at, ("__self__", "__func__"))
        elif isinstance(value, types.BuiltinMethodType) or type(value).__name__.startswith(
            "cython"
        ):
            if isinstance(getattr(value, "__self__", None), (*_CONTAINERS, *_GENERATORS)):
                self._attributes(at, ["__self__"])
        elif isinstance(value, property):
            self._attributes(at, ["fget", *["fset"] * is_users_function(value.fset)])
        elif isinstance(value, functools.partial):
            self._attributes(at, ("func", "args", "keywords"))
        elif isinstance(value, Jitted):
            self._attributes(at, ["_function"])
        elif isinstance(value, types.ModuleType):
            if not _is_library(value.__name__):
                is_installed = _is_installed(str(getattr(value, "__file__", "")))
                for name, member in vars(value).items():
                    if name in self.names:
                        self.add(
                            at, "attribute", name, member, f"{step.name}.{name}", None, is_installed
                        )
        elif isinstance(value, type):
            self._class(at, value, ())
        elif _role_of(value) == "object":
            self._instance(at, value)

    def _items(self, at: int, container: Any, path: str) -> None:
        for key, item in (
            container.items() if isinstance(container, Mapping) else enumerate(container)
        ):
            self.add(at, "item", key, item, f"{path}[{key!r}]")

    def _function(self, at: int, function: types.FunctionType) -> None:
        code = function.__code__
        loaded, names = names_in(code)
        is_foreign = _is_library(function.__globals__.get("__name__"))
        if not is_gnnc(code.co_filename):
            # torch reflects only on its own containers, which are always searched in full.
            self.names |= names - _REFLECTION if is_foreign else names
        for index, (name, cell) in enumerate(
            zip(code.co_freevars, function.__closure__ or (), strict=True)
        ):
            if name != "__class__" and not is_gnnc(code.co_filename) and cell != types.CellType():
                holder = self._through(at, ("attribute", "__closure__"), ("item", index))
                self.add(holder, "attribute", "cell_contents", cell.cell_contents, name)
        if is_foreign:
            return
        self._attributes(at, list(self._named(vars(function))))
        for defaults in ("__defaults__", "__kwdefaults__"):
            given = getattr(function, defaults) or ()
            if not all(map(is_plain, given.values() if isinstance(given, dict) else given)):
                self._attributes(at, [defaults])
        holder = self._through(at, ("attribute", "__globals__"))
        # gnnc stands in for some of PyG's functions, and so must see when one is patched.
        is_pyg = str(function.__globals__.get("__name__")).startswith("torch_geometric.")
        is_installed = _is_installed(code.co_filename)
        for name in loaded:
            if name in function.__globals__:
                value = function.__globals__[name]
                is_settled = isinstance(value, types.ModuleType) or (
                    is_installed and _is_definition(value)
                )
                is_settled &= not (is_pyg and isinstance(value, types.FunctionType))
                self.add(
                    holder,
                    "item",
                    name,
                    value,
                    name,
                    "passage" if is_settled else None,
                    is_installed,
                )

    def _instance(self, at: int, instance: Any) -> None:
        own = getattr(instance, "__dict__", {})
        if type(instance) in CACHES:
            return self._class(at, type(instance), own)
        if is_module(instance) and isinstance(instance, imported_torch().jit.ScriptModule):
            self.names |= _names_in_script(instance._c)  # which keeps the attributes in C++
            self._attributes(at, [*_HOOKS, *sorted(filter(instance._c.hasattr, self.names))])
            self._class(at, type(instance), own)
            return
        if hasattr(instance, "__dict__"):
            # A new attribute may hide a method, or change what `hasattr` says.
            self.add(at, "attribute", "__dict__", own, "", "namespace")
        if self._module_type is None or not isinstance(instance, self._module_type):
            if traced := getattr(type(instance), "_traced_attributes", ()):
                self._attributes(at, traced)
            elif isinstance(instance, _WRAPPERS):
                self._attributes(at, own)
            elif not _is_library(type(instance).__module__) or not callable(instance):
                self._attributes(at, list(self._named(own)))
            elif "__wrapped__" in own:
                self._attributes(at, ["__wrapped__"])
            self._class(at, type(instance), own)
            self._behind_methods(at, own)
            return

        if self._entered is not None:
            self._entered[type(instance)] += 1
            if self._entered[type(instance)] > _SKIMMED_MODULES:
                return
        if not self._has_modules:
            self._has_modules = True
            for name in _GLOBAL_HOOKS:
                hooks = getattr(sys.modules[self._module_type.__module__], name)
                self.add(-1, "fixed", hooks, hooks, name)
        self.names.add("forward")
        if isinstance(instance, imported_torch().fx.GraphModule):
            # Its class is torch's, but the code that was generated for it is the user's.
            self._method(type(instance), "forward")
            generated = inspect.unwrap(type(instance).forward)
            self.add(-1, "fixed", generated, generated, "forward", "passage")
        path = self.steps[at].name
        internal = _module_internals(self._module_type)
        self._attributes(at, [name for name in self._named(own) if name not in internal])
        self._attributes(at, _HOOKS)
        is_open = hasattr(type(instance), "__getitem__") or not self.names.isdisjoint(_REFLECTION)
        for table in MODULE_TABLES:
            if is_open:
                holder = self.add(at, "attribute", table, own[table], "", "container")
            elif self.names.isdisjoint(own[table]):
                continue
            else:
                holder = self._through(at, ("attribute", table))
            for name, value in own[table].items():
                if is_open or name in self.names:
                    self.add(holder, "item", name, value, f"{path}.{name}")
        self._class(at, type(instance), own)

    def _behind_methods(self, at: int, own: Mapping[str, Any]) -> None:
        """The attributes that a library's object reads in the named methods, as a scheduler does
        its rate. Loggers are left out, since they compute nothing."""
        kind, path = type(self.steps[at].value), self.steps[at].name
        if not _is_library(kind.__module__) or kind.__module__.startswith(("logging", "gnnc")):
            return
        members = {name: each for base in kind.__mro__[::-1] for name, each in vars(base).items()}
        names = [name for name in members if name in self.names and name[:2] != "__"]
        for name in names:  # which grow meanwhile
            function = getattr(members.get(name), "fget", members.get(name))
            if isinstance(function, types.FunctionType):
                names += names_in(function.__code__)[1].difference(names)
        for name in own:
            if name in names and name not in self.names and not callable(own[name]):
                step = self.add(at, "attribute", name, own[name], f"{path}.{name}")
                self.steps[step] = self.steps[step]._replace(depth=max(self.steps[step].depth, 2))

    def _named(self, attributes: dict[str, Any]) -> Iterator[str]:
        reflects = not self.names.isdisjoint(_REFLECTION)
        looks_up = not self.names.isdisjoint(_LOOKUPS)
        for name, value in attributes.items():
            is_wanted = reflects and id(value) in self._wanted
            if name in self.names or is_wanted or (looks_up and is_plain(value)):
                yield name

    def _class(self, at: int, kind: type, shadowed: Container[str]) -> None:
        """The named methods and class attributes of step `at`, which is `kind` or an instance."""
        owner, found = self.steps[at].value, set()
        for base in kind.__mro__:
            is_foreign = _is_library(base.__module__)
            if base is self._module_type or (is_foreign and "torch.nn" not in base.__module__):
                continue
            for name, member in vars(base).items():
                # Only a class can be made to run its constructor.
                is_built = owner is kind and not is_foreign
                is_implied = (
                    name[:2] == "__" and name not in _NEVER_IMPLIED and is_users_function(member)
                )
                if not (is_built if name in _CONSTRUCTORS else is_implied or name in self.names):
                    continue
                method = getattr(member, "fget", None) or getattr(member, "__func__", member)
                is_descriptor = hasattr(type(member), "__get__")
                is_hidden = name in shadowed or name in found or name.startswith("__")
                if isinstance(member, types.MemberDescriptorType):
                    if owner is not kind and hasattr(owner, name):
                        self._attributes(at, [name])
                elif isinstance(member, (types.FunctionType, property)) and not is_foreign:
                    self._method(base if name in found else kind, name)
                elif is_descriptor and callable(method):
                    self.add(-1, "fixed", method, method, name, "passage")
                elif not (is_foreign or is_descriptor or is_hidden):
                    self._attributes(at, [name])
                found.add(name)

    def _method(self, kind: type, name: str) -> None:
        """Through its class, where it may be replaced."""
        if (kind, name) not in self._methods:
            self._methods.add((kind, name))
            holder = self.add(-1, "fixed", kind, kind, "", "passage")
            self.add(holder, "attribute", name, getattr(kind, name), f"{kind.__name__}.{name}")


def _names_in_script(module: Any) -> set[str]:
    """The attributes that the methods of a TorchScript module read."""
    graphs = [module._get_method(name).graph for name in module._method_names()]
    return {node.s("name") for each in graphs for node in each.findAllNodes("prim::GetAttr")}


@functools.cache
def _module_internals(module_type: type) -> frozenset[str]:
    return frozenset(vars(module_type())) - {"training"}


_MOST_REMEMBERED = 256
_names_found: dict[tuple[Any, ...], set[str]] = {}


def reach(
    roots: Sequence[tuple[str, Any]], classes: Iterable[type], wanted: Container[int] = ()
) -> list[Step]:
    """Each step comes after its parent. `classes` are those of the named tuples that were passed,
    and `wanted` has the ids of values that are worth a longer search."""
    # The names that one method of modules built alike has led to spare most of the rounds.
    code, others = getattr(roots[0][1], "__code__", None), [root for _, root in roots[1:]]
    kinds: tuple[Any, ...] = ()
    if code and others and all(map(is_module, others)):
        kinds = code, *(id(type(part)) for module in others for part in module.modules())
    names = set(_names_found.get(kinds, _IMPLICIT_NAMES))
    skims = False
    while True:
        known, walk = len(names), _Walk(names, wanted, skims)
        for number, (name, root) in enumerate(roots):
            walk.add(-1, "root", number, root, name, "passage")
        for kind in classes:
            walk.add(-1, "fixed", kind, kind, kind.__name__, "passage")
        walk.run()
        is_whole, skims = not skims, len(names) > known and (skims or len(walk.steps) > _LONG_WALK)
        if len(names) == known and is_whole:
            if len(_names_found) > _MOST_REMEMBERED:
                _names_found.clear()
            if kinds:
                _names_found.setdefault(kinds, names)
            return walk.steps


def pruned(steps: Sequence[Step]) -> list[Step]:
    """Without the passages that lead nowhere."""
    needed: set[int] = set()
    for at in reversed(range(len(steps))):
        if steps[at].role != "passage" or at in needed:
            needed.update((at, steps[at].parent))
    numbers = {old: new for new, old in enumerate(sorted(needed - {-1}))}
    return [steps[at]._replace(parent=numbers.get(steps[at].parent, -1)) for at in numbers]
