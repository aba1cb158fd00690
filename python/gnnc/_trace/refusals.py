"""What to write instead of a method or a library call that cannot be traced."""

NO_VALUE = (
    "a traced value has no contents while the function is traced. Use gnnc.where instead of a "
    "Python branch, or, if it is a number that was passed in, name it in static_argnames"
)
NO_FLOOR_DIVISION = (
    "// and % cannot be traced; use gnnc.floor(a / b), or, for an int that was passed in, name it "
    "in static_argnames"
)

_ADVICE = {
    ("item", "tolist", "numpy", "cpu", "equal", "allclose"): (
        "a traced value has no contents yet, so return it and look at it outside the function"
    ),
    ("scatter", "scatter_add", "scatter_reduce", "index_add", "index_put", "bincount", "at"): (
        "make a gnnc.CscGraph of the indices, and use a reduction such as g.sum"
    ),
    ("nonzero", "masked_select", "unique", "argwhere"): (
        "its shape would depend on the data; use gnnc.where, or where= on a reduction"
    ),
    ("sort", "argsort", "topk", "median"): "use max or argmax, or call it outside the function",
    ("values", "indices"): "write x.max(dim=...) for torch's pair of values and indices",
    ("backward", "grad", "requires_grad_"): "use gnnc.grad, or differentiate outside the function",
    ("rand_like", "randn_like", "bernoulli"): (
        "use gnnc.dropout, or draw the numbers outside the function and pass them in"
    ),
    ("take",): "use x[ids] or gnnc.take",
    ("dot",): "use @ or gnnc.einsum",
    ("data",): "use x.detach()",
    ("floor_divide", "remainder", "fmod"): "use gnnc.floor(a / b)",
}


class UnsupportedAttribute(AttributeError, TypeError):
    """An AttributeError as well, so that `hasattr` works."""


def advice_for(name: str) -> str:
    for names, advice in _ADVICE.items():
        if name in names or name.removesuffix("_") in names:
            return advice
    if name in ("__bool__", "__int__", "__float__", "__index__"):
        return NO_VALUE
    if name == "__setitem__":
        return "a traced array cannot be edited, so build a new one with gnnc.where"
    if name.endswith("_") and not name.endswith("__"):
        return f"a traced array cannot be edited, so write x = x.{name[:-1]}(...)"
    return (
        "write it with operators and gnnc's functions, or call it outside the function and pass "
        "its result in"
    )
