"""Nested tuples, lists and dicts, and the containers that are registered with JAX."""

import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

MAX_DEPTH = 32

# Nothing for a leaf, or else (container type, dict keys, children).
Structure = tuple[Any, tuple[Hashable, ...], tuple["Structure", ...]] | None


@dataclass(frozen=True)
class _Registered:
    """Stands for the type of one of JAX's containers, with what that holds besides its items."""

    kind: type
    definition: Any

    @property
    def __name__(self) -> str:
        return self.kind.__name__

    def __call__(self, *items: Any) -> Any:
        return self.definition.unflatten(items)


def _registered_items(tree: Any) -> tuple[_Registered, dict[str, Any]] | None:
    """The items are by their paths, such as `.weight`. To gnnc a graph is a leaf."""
    kind = type(tree)
    # First, since Dynamo cannot follow the rest.
    if f"{kind.__module__}.".startswith(("builtins", "torch", "gnnc.")):
        return None
    trees = getattr(sys.modules.get("jax"), "tree_util", None)
    if not trees or not trees.is_tree_node(kind):
        return None
    items, definition = trees.tree_flatten_with_path(tree, is_leaf=lambda x: x is not tree)
    return _Registered(kind, definition), {trees.keystr(path): item for path, item in items}


def flatten(tree: Any, path: str, leaves: list[tuple[str, Any]], depth: int = 0) -> Structure:
    """Appends each leaf and its name, such as `weights[0]`, to `leaves`."""
    is_plain = isinstance(tree, (tuple, list, dict))
    registered = None if is_plain else _registered_items(tree)
    if not is_plain and not registered:
        leaves.append((path, tree))
        return None
    if depth == MAX_DEPTH:
        raise ValueError(f"{path} is nested more than {MAX_DEPTH} deep")
    if registered:
        kind, items = registered
        inner = (flatten(item, path + key, leaves, depth + 1) for key, item in items.items())
        return kind, tuple(items), tuple(inner)
    keys = tuple(tree) if isinstance(tree, dict) else ()
    children = tuple(
        flatten(tree[key], f"{path}[{key!r}]", leaves, depth + 1)
        for key in keys or range(len(tree))
    )
    if hasattr(tree, "_fields"):
        return type(tree), keys, children
    return (
        dict if isinstance(tree, dict) else list if isinstance(tree, list) else tuple,
        keys,
        children,
    )


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    items = [unflatten(child, leaves) for child in children]
    if kind is dict:
        return dict(zip(keys, items, strict=True))
    return kind(items) if kind in (tuple, list) else kind(*items)


def named_tuples(structure: Structure) -> set[type]:
    if structure is None:
        return set()
    kind, _, children = structure
    kind = kind.kind if isinstance(kind, _Registered) else kind
    return ({kind} - {tuple, list, dict}).union(*map(named_tuples, children))


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[tuple[str, Any]] = []
    flatten(tree, "an argument", leaves)
    return [leaf for _, leaf in leaves]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves: list[tuple[str, Any]] = []
    structure = flatten(tree, "an argument", leaves)
    return unflatten(structure, iter([function(leaf) for _, leaf in leaves]))
