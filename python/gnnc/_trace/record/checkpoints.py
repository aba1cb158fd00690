"""Finds the checkpointed blocks that are being traced."""

from types import FrameType

from ..._base.locations import traced_frames

_CALLERS_OF_BLOCKS = {
    ("gnnc._ops.checkpoint", "_run_block"),
    ("torch.utils.checkpoint", "checkpoint"),
}


def open_blocks() -> list[FrameType]:
    """The calls of a checkpoint that are under way in the traced function, from the outermost in.

    torch's gives no other sign of itself, since it acts only on real tensors.
    """
    return [
        frame
        for frame in traced_frames()
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) in _CALLERS_OF_BLOCKS
    ][::-1]
