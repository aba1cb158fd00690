"""Small Python programs with aliases, views and edits in place, for torch and for NumPy.

A statement is kept if it runs eagerly, so each program is one that a user could have written.
"""

import random

import numpy as np
import torch

_COMMON = {
    "view": ["{a}", "{a}.T", "{a}[{key}]", "{a}[{key}]", "{a}[None]", "{a}.reshape({shape})"],
    "copy": [
        "{a} * 0.5",
        "{a} + {b}",
        "{a} - {a}.sum(-1, keepdims=True)",
        "{a}[[1, 0]]",
        "{a} @ {b}",
    ],
    "edit": [
        *("{a} += {b}", "{a} *= 0.5", "{a} -= {b} * 0.25", "{a} /= 2"),
        *(
            "{a}[{key}] = {b}",
            "{a}[{key}] = 0.75",
            "{a}[{key}] += 1",
            "{a}[{key}] *= {b}[{key2}] + 0",
        ),
        *(
            "{a}[{a} > 0] = -0.5",
            "{a}[{a} < 0] += 2",
            "{a}[..., {a}[0] > 0] = 0.1",
            "{a}[[2, 0]] = 1.5",
            "{a}[..., ids] = 0.25",
        ),
        *("{a}[ids[:2]] += 1", "for each in [{a}, {b}]: each += 1", "for row in {a}: row *= 2"),
    ],
}
_TORCH = {
    "view": [
        *("{a}.view({shape})", "{a}.transpose(0, -1)", "{a}.contiguous()", "{a}.flatten()"),
        *("{a}.unsqueeze(1)", "{a}.squeeze()", "{a}.chunk(2, -1)[1]", "{a}.unbind(0)[1]"),
        *("{a}.narrow(-1, 1, 2)", "{a}.detach()", "{a}.double()", "{a}.expand(2, *{a}.shape)"),
        *("{a}.split([1, 3], -1)[1]", "{a}.ravel()", "{a}.select(-1, 2)", "{a}.movedim(0, -1)"),
    ],
    "copy": [
        *("{a}.clone()", "{a}.sin()", "torch.cat([{a}, {b}], -1)", "{a}.flip(0)"),
        *("torch.zeros(3, 4, dtype=torch.float64)", "torch.ones_like({a})", "{a}.new_zeros(4)"),
    ],
    "edit": [
        *("{a}.add_({b}, alpha=2)", "{a}.relu_()", "{a}.clamp_(-0.9, 0.9)", "{a}.copy_({b})"),
        *("{a}.zero_()", "{a}.fill_(0.3)", "{a}.masked_fill_({b} > 0, 0.1)", "{a}.neg_().tanh_()"),
        *("torch.nn.functional.leaky_relu({a}, 0.1, inplace=True)", "{a}.data *= 1.5"),
        *("{a}.index_add_(0, ids, {b} * 1)", "{a}.index_fill_(-1, ids, 2.0)"),
        "with torch.no_grad(): {a}.mul_(3)",
    ],
}
_NUMPY = {
    "view": [
        "{a}[::-1]",
        "{a}.ravel()",
        "np.flip({a}, -1)",
        "{a}.swapaxes(0, -1)",
        "np.split({a}, 2, -1)[1]",
    ],
    "copy": ["{a}.copy()", "{a}.flatten()", "np.sin({a})", "np.zeros_like({a})", "{a}.sum()"],
    "edit": [
        "{a}.fill(0.3)",
        "{a}[ids] += 1",
        "np.add({a}, 1, out={b})",
        "np.copyto({a}, {b})",
        "np.add.at({a}, ids, 1)",
    ],
}
_ENTRIES = ("0", "1", "-1", ":", ":", "1:", ":2", "1:3", "::2", "...")
_SHAPES = ("-1", "2, -1", "-1, 2", "3, -1", "-1, 1", "2, 2, -1")


def inputs(library):
    rng = np.random.default_rng(0)
    arrays = [
        *(rng.normal(size=shape) for shape in [(3, 4), (4, 4), (2, 3, 4)]),
        np.array([2, 0, 2]),
    ]
    return arrays if library is np else [torch.tensor(array) for array in arrays]


def function_of(statements, names):
    lines = ["def program(v0, v1, v2, ids):", *statements, f"return [{', '.join(names)}]"]
    scope = {"np": np, "torch": torch}
    exec("\n    ".join(lines), scope)
    return scope["program"]


def _overlaps(statement, statements, names, library, a, b):
    """What eager code makes of an edit that reads what it writes depends on its order of work."""
    if "{b}" not in statement or "each" in statement:
        return False
    x, y = (np.asarray(each) for each in function_of(statements, [a, b])(*inputs(library)))
    return np.shares_memory(x, y)


def _is_expanded(statements, library, name):
    (x,) = function_of(statements, [name])(*inputs(library))
    return 0 in np.asarray(x).strides


def program(seed, library, length=12):
    """Its statements, and the names of its arrays."""
    rng, own = random.Random(seed), _NUMPY if library is np else _TORCH
    statements, names = [], ["v0", "v1", "v2"]
    while len(statements) < length:
        kind = rng.choice(["view", "view", "copy", "edit", "edit"])
        template = rng.choice(_COMMON[kind] + own[kind])
        a, b = rng.choice(names[-4:] if rng.random() < 0.6 else names), rng.choice(names)
        key, key2 = (", ".join(rng.choices(_ENTRIES, k=rng.randint(1, 2))) for _ in range(2))
        text = template.format(a=a, b=b, key=key, key2=key2, shape=rng.choice(_SHAPES))
        new = [] if kind == "edit" else [f"v{len(names)}"]
        text = f"{new[0]} = {text}" if new else text
        # Few calls take an array without axes, and those on NumPy's scalars edit nothing.
        is_scalar = any(not x.ndim for x in function_of(statements, [a, b])(*inputs(library)))
        if (is_scalar and "(" in template) or "..., ..." in text:
            continue
        if not new and (
            _overlaps(template, statements, names, library, a, b)
            or any(_is_expanded(statements, library, each) for each in (a, b))
        ):
            continue
        try:
            results = function_of([*statements, text], names + new)(*inputs(library))
        except (RuntimeError, ValueError, TypeError, IndexError, AttributeError):
            continue
        if all(0 not in each.shape and each.ndim < 5 for each in results):
            statements, names = [*statements, text], names + new
    return statements, names
