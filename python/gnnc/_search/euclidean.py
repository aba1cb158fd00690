"""The runtime's exact search for the neighbours of points."""

from .._arrays.library import Array
from .._errors import OutOfBoundsError
from .._runtime.backend import backend_of
from .arrays import like

# In the order of `PointFault`, in runtime/graph/points/Search.h.
_FAULTS = (
    (OutOfBoundsError, "batch[{at}] is {member}, but must not be negative"),
    (OutOfBoundsError, "batch[{at}] is {member}, but cell has shape {shape}"),
    (ValueError, "{cell} holds NaN or infinity"),
    (ValueError, "{cell} is singular: the rows of its periodic axes must be linearly independent"),
    (
        ValueError,
        "{cell} is nearly singular, or too small for r = {r}, which spans too many images",
    ),
    (ValueError, "row {at} of x holds NaN or infinity"),
    (ValueError, "row {at} of x is more than 10^9 cells from the origin"),
)


def join_points(
    x: Array,
    batch: Array,
    r: float | None,
    most: int | None,
    loop: bool,
    cell: Array,
    periodic_axes: int,
    periodic_by_cell: Array,
) -> list[Array]:
    """Offsets, sources, and with a cell the shifts. `PointSearch` describes the arguments."""
    backend = backend_of(x)
    if len(x) == 0:
        shifts = [] if cell is None else [backend.empty((0, 3), "int32")]
        return [like([0], "int64", x), backend.empty((0,), "int64"), *shifts]
    x, batch, cell = (a if a is None else backend.contiguous(a) for a in (x, batch, cell))
    periodic = periodic_axes if periodic_by_cell is None else periodic_by_cell
    fault, at, arrays = backend.host.join_points(x, batch, r, most, loop, cell, periodic)
    if fault:
        error, message = _FAULTS[fault - 1]
        shape = () if cell is None else tuple(cell.shape)
        member = int(batch[at]) if error is OutOfBoundsError else None
        name = f"cell[{at}]" if len(shape) == 3 else "cell"
        raise error(message.format(at=at, member=member, cell=name, shape=shape, r=r))
    return arrays
