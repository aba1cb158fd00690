"""What a function does besides returning. The trace returns it too, and each call repeats it."""

import itertools
import numbers
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._arrays.exchange import is_torch
from .._base import pytrees
from .._base.imported import imported_torch
from .._runtime.backend import Backend, backend_of
from .._trace.arrays import elementwise
from .._trace.arrays.session import Session
from .._trace.arrays.value import Traced, TracedSize, as_array, is_contiguous
from .._trace.graphs.graph import TracedGraph
from .._trace.record.dims import Dim
from .._trace.record.operations import Node
from .compilation import Compilation
from .reach import is_plain
from .specialization import Apply
from .surroundings import ABSENT, Assignment, Saved

_KEEPS_TRACED = (
    "{}, and would leave a traced value there, which has no contents; return the value, or assign "
    "it to an attribute of a module"
)


class _Edit(NamedTuple):
    position: int
    has_history: bool


class _Attribute(NamedTuple):
    owner: "weakref.ref[Any]"
    name: str
    structure: pytrees.Structure
    leaves: list[Any]  # with `Node` in place of each of the program's results


def _holds_traced(tree: Any) -> bool:
    leaves = pytrees.leaves_of(tree)
    return any(isinstance(x, (Traced, TracedGraph)) for x in leaves)


def require_plain_containers(tree: Any) -> None:
    """Results are put together again from plain containers and named tuples."""
    if isinstance(tree, (dict, list, tuple)):
        if type(tree) not in (dict, list, tuple) and not hasattr(tree, "_fields"):
            raise TypeError(f"it returns or keeps an object of type {type(tree).__name__}")
        for item in tree.values() if isinstance(tree, dict) else tree:
            require_plain_containers(item)


def _extent(array: Any) -> tuple[int, int]:
    """The addresses of its first byte, and after its last."""
    address, _, shape, strides = backend_of(array).view(array)
    reaches = [
        (size - 1) * stride * array.itemsize for size, stride in zip(shape, strides, strict=True)
    ]
    end = address + sum(max(each, 0) for each in reaches) + array.itemsize
    return address + sum(min(each, 0) for each in reaches), end if all(shape) else 0


def _overlap(a: Any, b: Any) -> bool:
    if a is b or backend_of(a).is_traced:
        return a is b
    (start, end), (other_start, other_end) = _extent(a), _extent(b)
    return max(start, other_start) < min(end, other_end)


def _memory_of(array: Any) -> int:
    """Arrays for which it differs cannot overlap."""
    return int(array.untyped_storage()._cdata) if is_torch(array) else 0


class Effects:
    """Made inside the trace, once the function has returned."""

    def __init__(self, session: Session, first_captured: int) -> None:
        self.results: list[Node] = []
        """They follow the function's own."""
        self.unrepeated: list[tuple[str, bool]] = []
        """The changes that only this trace makes, each with whether it is one that may never end,
        as counting is."""
        self.replaced: set[int] = set()
        """The ids of what the attributes held before."""
        self.edited_nodes: set[Node] = set()
        self._edits: list[_Edit] = []
        self._attributes: list[_Attribute] = []
        self._follows_torch = session.follows_torch

        inputs = [
            (node, at, x) for node, (at, _, x) in session.inputs.items() if x.memory.is_callers
        ]
        for node, position, x in inputs:
            if x.memory.edits:
                value = as_array(x) if x.memory.has_history else elementwise.stop_gradient(x)
                self.results.append(value.node)
                self._edits.append(_Edit(position, x.memory.has_history))
                self.edited_nodes.add(node)
        if session.relies_on_layout:
            conditions = inputs[0][2].tracer.conditions if inputs else []
            conditions += [(at, Dim.fixed(1), is_contiguous) for _, at, x in inputs if x.has_layout]
        # Two captured arrays are compared only once, since a model has many.
        self._suspects = [at for _, at, _ in inputs]
        edits_passed = any(edit.position < first_captured for edit in self._edits)
        self._later_suspects = [at for at in self._suspects if edits_passed or at < first_captured]

    def __bool__(self) -> bool:
        return bool(self._edits or self._attributes)

    def add(self, assignments: Sequence[Assignment], changes: Sequence[Saved]) -> None:
        for saved in changes:
            self._add_unrepeated(saved.change, saved.contents(), True)
        for each in assignments:
            leaves: list[tuple[str, Any]] = []
            structure = pytrees.flatten(each.new, each.name, leaves)
            values = [int(x) if isinstance(x, TracedSize) else x for _, x in leaves]
            is_result = any(isinstance(x, Traced) for x in values)
            can_repeat = (
                (is_result or (self._follows_torch and structure is None))
                and each.new is not ABSENT
                and type(each.owner).__weakrefoffset__
                and all(isinstance(x, Traced) or is_plain(x) for x in values)
            )
            if not can_repeat:
                is_counted = isinstance(each.new, numbers.Number) and not isinstance(each.new, bool)
                self._add_unrepeated(
                    f"it changes its attribute {each.name}",
                    each.new,
                    is_counted or not is_plain(each.new),
                )
                continue
            require_plain_containers(each.new)
            self.results += [as_array(x).node for x in values if isinstance(x, Traced)]
            kept = [Node if isinstance(x, Traced) else x for x in values]
            self._attributes.append(
                _Attribute(weakref.ref(each.owner), each.attribute, structure, kept)
            )
            self.replaced.add(id(each.old))
            each.undo()

    def _add_unrepeated(self, change: str, contents: Any, may_go_on: bool) -> None:
        if self._follows_torch:
            raise TypeError(change)
        if _holds_traced(contents):
            raise TypeError(_KEEPS_TRACED.format(change))
        self.unrepeated.append((change, may_go_on))

    def keeping_old_values(self, with_gradient: Any, compilation: Compilation) -> Apply:
        """A gradient reads what the arguments held before their edits."""
        apply: Apply = with_gradient(compilation)
        copied = [edit.position for edit in self._edits if edit.position in compilation.kept]

        def apply_to_copies(backend: Backend, arguments: list[Any], sizes: Any) -> Sequence[Any]:
            arguments = arguments.copy()
            for at in filter(lambda at: is_torch(arguments[at]), copied):
                arguments[at] = arguments[at].clone()
            return apply(backend, arguments, sizes)

        return apply_to_copies if copied else apply

    def __call__(self, arguments: list[Any], results: Sequence[Any]) -> None:
        if self._attributes and results and backend_of(results[0]).is_traced:
            raise TypeError(
                f"a jit function assigns to the attribute {self._attributes[0].name}, which "
                "torch.compile would do only once; return the value, or edit a buffer in place"
            )
        if self._edits:
            self._refuse_overlaps(arguments)
            self._write(arguments, results)
        remaining = itertools.islice(results, len(self._edits), None)
        for owner, name, structure, leaves in self._attributes:
            values = (next(remaining) if leaf is Node else leaf for leaf in leaves)
            setattr(owner(), name, pytrees.unflatten(structure, values))

    def _refuse_overlaps(self, arguments: list[Any]) -> None:
        """The trace took each of its inputs for memory of its own."""
        edited: dict[int, list[int]] = {}
        for position, _ in self._edits:
            edited.setdefault(_memory_of(arguments[position]), []).append(position)
        for at in self._suspects:
            for position in edited.get(_memory_of(arguments[at]), ()):
                if at != position and _overlap(arguments[at], arguments[position]):
                    raise ValueError(
                        "a jit function edits an array that shares memory with another of its "
                        "inputs, which would miss the edit; pass a copy as one of them"
                    )
        self._suspects = self._later_suspects

    def _write(self, arguments: list[Any], results: Sequence[Any]) -> None:
        """Tensors of one type that autograd does not follow share a kernel."""
        groups: dict[Any, list[tuple[Any, Any]]] = {}
        for (position, has_history), new in zip(self._edits, results, strict=False):
            target = arguments[position]
            if not is_torch(target):
                target[...] = backend_of(target).adopt(new.detach() if is_torch(new) else new)
            elif has_history and (target.requires_grad or new.requires_grad):
                target.copy_(new)
            else:
                groups.setdefault(target.dtype, []).append((target, new))
        for group in groups.values():
            with imported_torch().no_grad():
                imported_torch()._foreach_copy_(*zip(*group, strict=True))
