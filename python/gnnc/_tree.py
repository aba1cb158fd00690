"""Nested tuples, lists and dicts."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

MAX_DEPTH = 32

# Nothing for a leaf, or else (container type, dict keys, children).
Structure = tuple[type, tuple[Hashable, ...], tuple["Structure", ...]] | None


def flatten(tree: Any, path: str, leaves: list[tuple[str, Any]], depth: int = 0) -> Structure:
    """Appends each leaf and its name, such as `weights[0]`, to `leaves`."""
    if not isinstance(tree, (tuple, list, dict)):
        leaves.append((path, tree))
        return None
    if depth == MAX_DEPTH:
        raise ValueError(f"{path} is nested more than {MAX_DEPTH} deep")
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
    return ({kind} - {tuple, list, dict}).union(*map(named_tuples, children))


def leaves_of(tree: Any) -> list[Any]:
    leaves: list[tuple[str, Any]] = []
    flatten(tree, "an argument", leaves)
    return [leaf for _, leaf in leaves]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves: list[tuple[str, Any]] = []
    structure = flatten(tree, "an argument", leaves)
    return unflatten(structure, iter([function(leaf) for _, leaf in leaves]))
