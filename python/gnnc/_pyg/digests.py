"""Digests of PyG's functions, which tell whether one still does what gnnc takes it to do.

A digest is of the syntax, so it is the same in every version of Python, and whatever the layout,
comments, docstrings and annotations. It covers the functions that the code calls by a global name.
"""

import ast
import functools
import hashlib
import itertools
import linecache
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

_LIBRARIES = {"torch", "numpy", *sys.stdlib_module_names}
_IGNORED_FIELDS = {"annotation", "returns", "type_comment", "kind", "ctx"}


def _is_remark(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _words(node: Any) -> Iterator[str]:
    """Without the empty fields and strings, in which versions of Python differ."""
    if isinstance(node, list):
        yield "["
        for item in node:
            if not _is_remark(item) and getattr(item, "value", None) != "":
                yield from _words(item)
        yield "]"
    elif isinstance(node, ast.AST):
        yield f"{type(node).__name__}("
        for name, value in ast.iter_fields(node):
            if name not in _IGNORED_FIELDS and value is not None and value != []:
                yield name
                yield from _words(value)
        yield ")"
    else:
        yield ascii(node)


def _source(code: types.CodeType, filename: str) -> str:
    """`inspect.getsource` would take several times as long."""
    lines, first = linecache.getlines(filename), code.co_firstlineno - 1
    end = max(line or 0 for _, _, line in code.co_lines())
    indent = "".join(itertools.takewhile(str.isspace, "".join(lines[first : first + 1])))
    rest = itertools.takewhile(lambda line: line[: len(indent) + 1].isspace(), lines[end:])
    return "if 1:\n" * bool(indent) + "".join([*lines[first:end], *rest])


@functools.cache
def _read(code: types.CodeType, filename: str) -> tuple[str, list[str]]:
    """Its syntax, and the variables that it names. Code compares equal whatever its file."""
    try:
        (tree,) = ast.parse(_source(code, filename)).body
    except (SyntaxError, ValueError):
        return "no source", []
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return " ".join(_words(tree)), sorted(names)


def _package_of(value: Any) -> str:
    is_function = isinstance(value, types.FunctionType)
    module = value.__globals__.get("__name__") if is_function else getattr(value, "__module__", "")
    return str(module).partition(".")[0]


def _parts(function: Any, seen: set[int]) -> Iterator[str]:
    if not isinstance(function, types.FunctionType) or _package_of(function) != "torch_geometric":
        yield "not PyG's"
    elif id(function) not in seen:
        seen.add(id(function))
        syntax, names = _read(function.__code__, function.__code__.co_filename)
        yield from (syntax, ascii((function.__defaults__, function.__kwdefaults__)))
        for name in names:
            value = function.__globals__.get(name)
            # Which classes PyG has depends on the packages that are installed beside it.
            is_routine = callable(value) and not isinstance(value, type)
            if is_routine and _package_of(value) not in _LIBRARIES:
                yield name
                yield from _parts(value, seen)


def digest(functions: Sequence[Any]) -> str:
    seen: set[int] = set()
    text = "\n".join(part for function in functions for part in _parts(function, seen))
    return hashlib.sha256(text.encode()).hexdigest()[:12]
