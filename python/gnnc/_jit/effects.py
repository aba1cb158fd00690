"""What a function does besides returning. The trace returns it too, and each call repeats it."""

import collections
import numbers
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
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
from .._trace.record.tracer import Tracer
from .compilation import Compilation
from .overlaps import Overlaps
from .reach import is_plain
from .specialization import Apply
from .surroundings import Assignment, Saved

_KEEPS_TRACED = (
    "{}, and would leave a traced value there, which has no contents; return the value, or assign "
    "it to an attribute of a module"
)


class _Edit(NamedTuple):
    position: int
    has_history: bool
    is_counted: bool


class _Argument(NamedTuple):
    position: int


class _Attribute(NamedTuple):
    owner: Callable[[], Any]
    name: str
    structure: pytrees.Structure
    leaves: list[Any]  # constants, `_Argument`s, and `Node` for each of the program's results


def holds_traced(tree: Any) -> bool:
    leaves = pytrees.leaves_of(tree)
    return any(isinstance(x, (Traced, TracedGraph)) for x in leaves)


def require_plain_containers(tree: Any) -> None:
    """Results are put together again from plain containers and named tuples."""
    if isinstance(tree, (dict, list, tuple)):
        if type(tree) not in (dict, list, tuple) and not hasattr(tree, "_fields"):
            raise TypeError(f"it returns or keeps an object of type {type(tree).__name__}")
        for item in tree.values() if isinstance(tree, dict) else tree:
            require_plain_containers(item)


def _is_alike(old: Any, new: Any) -> bool:
    """Whether an assignment has changed nothing that the next call could tell."""
    if type(old) is not type(new):
        return False
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(_is_alike, old, new))
    if isinstance(old, types.FunctionType):
        return old.__code__ is new.__code__
    if is_torch(old) and id(new) in Tracer.current().constants:
        with Tracer.current().paused():
            return (old.dtype, old.device) == (
                new.dtype,
                new.device,
            ) and old.tolist() == new.tolist()
    return old is new or (is_plain(old) and bool(old == new))


def _is_recorded(arguments: list[Any]) -> bool:
    tensor = next(filter(is_torch, arguments), None)
    return tensor is not None and backend_of(tensor).is_traced


def _reference(owner: Any) -> Callable[[], Any]:
    return weakref.ref(owner) if type(owner).__weakrefoffset__ else lambda: owner


class Effects:
    """Made inside the trace, once the function has returned."""

    def __init__(
        self,
        session: Session,
        first_captured: int,
        assignments: Sequence[Assignment],
        changes: Sequence[Saved],
    ) -> None:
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
        self._session = session
        for saved in changes:
            self._add_unrepeated(saved.change, saved.contents(), True)
        for each in assignments:
            self._add_assignment(each)
        del self._session

        # A constant that the function has edited may be among what it has stored.
        self.escaped = session.edited if self.unrepeated else set()
        inputs = [
            (node, at, x)
            for node, (at, array, x) in session.inputs.items()
            if x.memory.is_callers or id(array) in self.escaped
        ]
        for node, position, x in inputs:
            if x.memory.edits:
                value = as_array(x) if x.memory.has_history else elementwise.stop_gradient(x)
                self.results.append(value.node)
                self._edits.append(_Edit(position, x.memory.has_history, x.memory.is_counted))
                self.edited_nodes.add(node)
        if session.relies_on_layout or any(memory.edits for memory in session.copies):
            dense = [(at, Dim.fixed(1), is_contiguous) for _, at, x in inputs if x.has_layout]
            Tracer.current().conditions += dense
        self.overlaps = Overlaps(
            [edit.position for edit in self._edits],
            [at for _, at, _ in inputs if at < first_captured],
            [at for _, at, _ in inputs if at >= first_captured],
        )

    def __bool__(self) -> bool:
        return bool(self._edits or self._attributes)

    def _as_kept(self, leaf: Any) -> Any:
        if isinstance(leaf, TracedSize):
            return int(leaf)
        if type(leaf) is TracedGraph:
            return _Argument(leaf._position)
        if isinstance(leaf, Traced) and leaf.memory.is_callers and leaf.link is None:
            return next(_Argument(at) for at, _, x in self._session.inputs.values() if x is leaf)
        is_edited = id(leaf) in self._session.edited and id(leaf) in Tracer.current().constants
        return as_array(leaf) if is_edited else leaf

    def _add_assignment(self, assignment: Assignment) -> None:
        owner, attribute, name, old, new, undo = assignment
        leaves: list[tuple[str, Any]] = []
        structure = pytrees.flatten(new, name, leaves)
        values = [self._as_kept(leaf) for _, leaf in leaves]
        varies = [isinstance(each, (Traced, _Argument)) for each in values]
        if any(isinstance(leaf, TracedSize) for _, leaf in leaves) and not any(varies):
            setattr(owner, attribute, new := pytrees.unflatten(structure, iter(values)))
        is_plain_tree = all(flag or is_plain(x) for flag, x in zip(varies, values, strict=True))
        if is_plain_tree and (any(varies) or (self._session.follows_torch and structure is None)):
            require_plain_containers(new)
            self.results += [as_array(x).node for x in values if isinstance(x, Traced)]
            kept = [Node if isinstance(x, Traced) else x for x in values]
            self._attributes.append(_Attribute(_reference(owner), attribute, structure, kept))
            self.replaced.add(id(old))
            undo()
        elif _is_alike(old, new) and not self._session.follows_torch:
            undo()
        else:
            is_count = isinstance(new, numbers.Number) and not isinstance(new, bool)
            self._add_unrepeated(
                f"it changes its attribute {name}", new, is_count or not is_plain(new)
            )

    def _add_unrepeated(self, change: str, contents: Any, may_go_on: bool) -> None:
        if self._session.follows_torch:
            raise TypeError(change)
        if holds_traced(contents):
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
        if self._attributes and _is_recorded(arguments):
            raise TypeError(
                f"a jit function assigns to the attribute {self._attributes[0].name}, which "
                "torch.compile would do only once; return the value, or edit a buffer in place"
            )
        remaining = iter(results)
        values = [
            [
                next(remaining)
                if x is Node
                else arguments[x.position]
                if type(x) is _Argument
                else x
                for x in attribute.leaves
            ]
            for attribute in self._attributes
        ]
        if self._edits:
            self.overlaps.refuse(arguments)
            self._write(arguments, remaining)
        for (owner, name, structure, _), leaves in zip(self._attributes, values, strict=True):
            setattr(owner(), name, pytrees.unflatten(structure, iter(leaves)))

    def _write(self, arguments: list[Any], results: Iterable[Any]) -> None:
        """Tensors of one type that autograd does not follow share a kernel."""
        torch, backend = imported_torch(), backend_of(arguments[self._edits[0].position])
        is_traced, is_transforming = backend.is_traced, backend.is_transforming()
        groups: dict[Any, tuple[list[Any], list[Any]]] = collections.defaultdict(lambda: ([], []))
        for (position, has_history, is_counted), new in zip(self._edits, results, strict=True):
            target = arguments[position]
            if torch is None or not isinstance(target, torch.Tensor):
                target[...] = backend_of(target).adopt(new.detach() if is_torch(new) else new)
            elif has_history and (target.requires_grad or new.requires_grad or is_transforming):
                target.copy_(new)
            elif is_transforming:
                target.detach().copy_(new.detach())
            else:
                targets, values = groups[target.dtype]
                targets.append(target if is_counted or is_traced else target.data)
                values.append(new)
        if groups:
            first = arguments[self._edits[0].position]
            with backend_of(first).without_gradients() if is_traced else torch.no_grad():
                for group in groups.values():
                    torch._foreach_copy_(*group)
