"""How Python nests an exported function's arguments and results, written as JSON."""

import collections
import inspect
import itertools
import json
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from .._base import pytrees
from .arguments import Arguments, Static
from .reach import is_plain

VERSION = 1

# A tree is None, the number of an array, {"static": text}, or {"type", "keys", "items"}.
Tree = Any

_Parameter = inspect.Parameter
_CONTAINERS = {"tuple": tuple, "list": list, "dict": dict}


def _spelling(value: Any) -> str:
    """Equal for equal static values of one type, in any process."""
    if isinstance(value, frozenset):
        return f"frozenset({{{', '.join(sorted(map(_spelling, value)))}}})"
    return repr(bool(value) if isinstance(value, np.bool_) else value)


def _write_key(key: Hashable) -> Any:
    if type(key) is tuple:
        return [_write_key(part) for part in key]
    if key is not None and type(key) not in (str, int, float, bool):
        raise TypeError(
            f"cannot export a dict with the key {key!r}; use strings, numbers or tuples of them"
        )
    return key


def _read_key(key: Any) -> Any:
    return tuple(map(_read_key, key)) if isinstance(key, list) else key


def _write_tree(structure: pytrees.Structure, leaves: Iterator[Tree]) -> Tree:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    return {
        "type": kind.__name__,
        "keys": [_write_key(key) for key in getattr(kind, "_fields", keys)],
        "items": [_write_tree(child, leaves) for child in children],
    }


def _count_leaves(structure: pytrees.Structure) -> int:
    return 1 if structure is None else sum(map(_count_leaves, structure[2]))


def write(
    signature: inspect.Signature,
    arguments: Arguments,
    result: pytrees.Structure,
    is_none: Sequence[bool],
) -> str:
    """An object such as a module is no parameter, since the artifact holds what it led to."""
    numbers, leaves = itertools.count(), iter(arguments.leaves)
    structures = dict(arguments.structures)
    parameters, stored, follows_gap = [], [], False
    for name, parameter in signature.parameters.items():
        if name not in structures:
            follows_gap = True
            continue
        own = list(itertools.islice(leaves, _count_leaves(structures[name])))
        is_object = [isinstance(leaf.kind, Static) and not is_plain(leaf.value) for leaf in own]
        if own and all(is_object):
            stored.append(name)
            continue
        trees = [
            {"static": _spelling(None if left_out else leaf.value)}
            if isinstance(leaf.kind, Static)
            else next(numbers)
            for leaf, left_out in zip(own, is_object, strict=True)
        ]
        kind = parameter.kind
        if follows_gap and kind == _Parameter.POSITIONAL_OR_KEYWORD:
            kind = _Parameter.KEYWORD_ONLY
        tree = _write_tree(structures[name], iter(trees))
        parameters.append({"name": name, "kind": kind.name.lower(), "tree": tree})

    numbers = itertools.count()
    results = _write_tree(result, (None if absent else next(numbers) for absent in is_none))
    return json.dumps(
        {"version": VERSION, "parameters": parameters, "stored": stored, "result": results}
    )


def _read_result(tree: Tree, leaves: list[int | None]) -> pytrees.Structure:
    if not isinstance(tree, dict):
        leaves.append(tree)
        return None
    children = tuple(_read_result(item, leaves) for item in tree["items"])
    keys = tuple(map(_read_key, tree["keys"]))
    kind: Any = _CONTAINERS.get(tree["type"])
    kind = kind or collections.namedtuple(tree["type"], keys, rename=True)
    if kind not in (tuple, list) and len(keys) != len(children):
        raise ValueError("each item must have a key")
    return kind, keys, children


def _has_values(tree: Tree) -> bool:
    return not isinstance(tree, dict) or any(map(_has_values, tree.get("items", ())))


def _match(tree: Tree, given: Any, path: str, found: list[Any]) -> bool:
    """Appends the arrays, numbers and graphs in `given`, in the order of the export. Says whether
    that is their order in `given`."""
    is_in_order = True
    if not isinstance(tree, dict):
        found.append(given)
    elif "static" in tree:
        if not is_plain(given) or _spelling(given) != tree["static"]:
            shown = _spelling(given) if is_plain(given) else f"a {type(given).__name__}"
            raise ValueError(
                f"{path} is {shown}, but the function was exported for {tree['static']}"
            )
    else:
        is_dict, items = tree["type"] == "dict", tree["items"]
        keys = [*map(_read_key, tree["keys"])] if is_dict else range(len(items))
        if is_dict and not (isinstance(given, dict) and set(given) == set(keys)):
            raise TypeError(f"{path} must be a dict with the keys {keys}")
        if not is_dict and not (isinstance(given, (tuple, list)) and len(given) == len(items)):
            raise TypeError(f"{path} must be a tuple or a list of {len(items)}")
        is_in_order = not is_dict or list(given) == keys
        for key, item in zip(keys, items, strict=True):
            is_in_order &= _match(item, given[key], f"{path}[{key!r}]", found)
    return is_in_order


class Convention:
    """What `write` wrote."""

    def __init__(self, text: str) -> None:
        try:
            fields = json.loads(text)
            version = fields["version"]
            if version == VERSION:
                self._trees = {each["name"]: each["tree"] for each in fields["parameters"]}
                self._stored = list(fields["stored"])
                self.signature = inspect.Signature(
                    [
                        _Parameter(each["name"], getattr(_Parameter, each["kind"].upper()))
                        for each in fields["parameters"]
                    ]
                )
                self.static = {name for name, tree in self._trees.items() if not _has_values(tree)}
                leaves: list[int | None] = []
                self.returned = _read_result(fields["result"], leaves), [n is None for n in leaves]
                numbers = [number for number in leaves if number is not None]
                if numbers != list(range(len(numbers))):
                    raise ValueError("the results must be in order")
        except (AttributeError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise ValueError("the artifact's description of its call is malformed") from error
        if version != VERSION:
            raise ValueError(
                f"the artifact describes its call in version {version}; this gnnc reads {VERSION}"
            )

    def flatten(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[list[Any], bool]:
        """The entry's parameters, and whether the call has them in that order."""
        bound, found = self._bind(name, args, kwargs), list[Any]()
        in_order = [_match(tree, bound[each], each, found) for each, tree in self._trees.items()]
        return found, all(in_order)

    def _bind(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            note = f"; the artifact holds {', '.join(self._stored)}" * bool(self._stored)
            raise TypeError(f"{name}{self.signature}: {error}{note}") from None
        bound.apply_defaults()
        return bound.arguments
