"""That search as an operator, for tensors whose operations torch may be recording."""

from typing import Any

import torch

from . import euclidean


def _real(*arguments: Any) -> list[torch.Tensor]:
    plain = (a.as_subclass(torch.Tensor) if torch.is_tensor(a) else a for a in arguments)
    return euclidean.join_points(*plain)


join_points: Any = torch.library.custom_op(
    "gnnc::join_points",
    _real,
    mutates_args=(),
    schema="(Tensor x, Tensor? batch, float? r, int? most, bool loop, Tensor? cell, "
    "int periodic_axes, Tensor? periodic_by_cell) -> Tensor[]",
)


@join_points.register_fake  # type: ignore[untyped-decorator]
def _fake(x: Any, _batch: Any, _r: Any, _most: Any, _loop: Any, cell: Any, *_: Any) -> list[Any]:
    edges = torch.library.get_ctx().new_dynamic_size()
    arrays = [x.new_empty(length, dtype=torch.int64) for length in (x.shape[0] + 1, edges)]
    return arrays if cell is None else [*arrays, x.new_empty(edges, 3, dtype=torch.int32)]
