"""The collectives of one process group, made safe against ranks that fail or disagree.

A collective that its peers do not match hangs, aborts the process or moves the wrong bytes. So
before any data moves, the ranks *meet*: each says, in a message of one fixed size, what it is about
to do or that it has failed. A failure can therefore take the place of whatever was to come next.
"""

import contextlib
import hashlib
import math
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.utils.checkpoint import _StopRecomputationError

Tensor = Any

_HOST = torch.device("cpu")
# What a rank raises for another's error. A meeting carries the position here, counted from 1.
_ERRORS = (ValueError, TypeError, RuntimeError)
_NEEDS_NO_SHARING = "_gnnc_needs_no_sharing"
# How many each group has completed, which is the same on all its ranks.
_trades: "weakref.WeakKeyDictionary[Any, int]" = weakref.WeakKeyDictionary()


def digest(data: Any) -> int:
    """Of a buffer. It fits an int64."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=7).digest())


def as_bytes(tensor: Tensor) -> Tensor:
    """Every backend moves bytes, but not every type. `tensor` is contiguous."""
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)


@contextlib.contextmanager
def _ending_the_call_for_all() -> Iterator[None]:
    """An error in here is known to every rank, or else there is no way left to tell them."""
    try:
        yield
    except Exception as error:
        setattr(error, _NEEDS_NO_SHARING, True)
        raise


class Traffic(NamedTuple):
    """How many rows this rank sends to each rank and receives from each. `name` is the same on all
    ranks, and tells their pattern from others."""

    sent: Sequence[int]
    received: Sequence[int]
    name: int = 0

    def reversed(self) -> "Traffic":
        return Traffic(self.received, self.sent, self.name)


class Team:
    def __init__(self, group: Any) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            raise RuntimeError(
                "torch.distributed is not initialised; start the program with torchrun, and call "
                "torch.distributed.init_process_group first"
            )
        if group == dist.GroupMember.NON_GROUP_MEMBER:
            raise ValueError("this process is not a member of the group")
        if not (group is None or isinstance(group, dist.ProcessGroup)):
            raise TypeError(f"group must be a process group or None, not {type(group).__name__}")
        self.group = dist.group.WORLD if group is None else group
        self.rank: int = dist.get_rank(self.group)
        self.size: int = dist.get_world_size(self.group)
        pairs = dist.get_backend_config(self.group).split(",")
        self._backends = dict(pair.split(":") for pair in pairs)

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """An error on any rank in here is raised on all, and leaves the group fit for use."""
        try:
            yield
        except _StopRecomputationError:
            # A checkpoint has all that it needs. Other ranks may need more, after this call.
            self.agree("has finished")
            raise
        except Exception as error:
            if not hasattr(error, _NEEDS_NO_SHARING):
                kind = next((k for k in _ERRORS if isinstance(error, k)), RuntimeError)
                text = str(error) if type(error) is kind else f"{type(error).__name__}: {error}"
                # If the others are gone, this rank's own error is still the one to report.
                with contextlib.suppress(RuntimeError):
                    self._meet(text, failure=_ERRORS.index(kind) + 1)
                setattr(error, _NEEDS_NO_SHARING, True)
            raise
        self.agree("has finished")

    def numbered(self, action: str) -> str:
        """Two exchanges of one shape must not be taken for each other, least of all in backward."""
        return f"{action} (step {_trades.get(self.group, 0)})"

    def agree(self, action: str, number: int = 0) -> list[int]:
        """Checks that every rank is at `action`, and returns each one's `number`."""
        with _ending_the_call_for_all():
            failures, numbers, texts = self._meet(action, number=number)
            for rank, failure in enumerate(failures):
                if failure:
                    raise _ERRORS[failure - 1](f"rank {rank} failed: {texts[rank]}")
            for rank, text in enumerate(texts):
                if text != texts[0]:
                    raise ValueError(
                        f"the ranks disagree: rank 0 {texts[0]}, but rank {rank} {text}"
                    )
        return numbers

    def _meet(
        self, text: str, failure: int = 0, number: int = 0
    ) -> tuple[list[int], list[int], list[str]]:
        """Each rank's `failure` and `number`, and its `text` unless all is well."""
        encoded = text.encode(errors="backslashreplace")
        own = torch.tensor([digest(encoded), len(encoded), failure, number], device=_HOST)
        digests, lengths, failures, numbers = self._stack(own).T.tolist()
        if len(set(digests)) == 1 and not any(failures):
            return failures, numbers, []
        padded = torch.tensor([*encoded.ljust(max(lengths) + 1)], dtype=torch.uint8, device=_HOST)
        texts = [
            bytes(row[:n]) for row, n in zip(self._stack(padded).tolist(), lengths, strict=True)
        ]
        return failures, numbers, [text.decode() for text in texts]

    def describe(self, rows: Tensor) -> str:
        """What the ranks' tensors must have in common if rows are to pass between them."""
        shape = ", ".join(["rows", *map(str, rows.shape[1:])])
        backend = self._backends[self._carrier(rows.device).type]
        return f"{str(rows.dtype).removeprefix('torch.')}[{shape}] by {backend}"

    def _carrier(self, device: Any) -> Any:
        """The device from which data on `device` is sent. gloo sends from the host in any case."""
        if self._backends.get(device.type, "gloo") != "gloo":
            return device
        if "cpu" in self._backends:
            return _HOST
        return self.group.bound_device_id or torch.device("cuda", torch.cuda.current_device())

    def _stack(self, own: Tensor) -> Tensor:
        outgoing = own.to(self._carrier(own.device)).contiguous()
        stacked = outgoing.new_empty(self.size, *own.shape)
        with _ending_the_call_for_all():
            dist.all_gather_into_tensor(as_bytes(stacked), as_bytes(outgoing), self.group)
        return stacked.to(own.device)

    def stack(self, action: str, own: Tensor) -> Tensor:
        """Each rank's `own`, which has the same shape on all."""
        self.agree(f"{action}: {len(own)} of {self.describe(own)}")
        return self._stack(own)

    def concatenate(self, action: str, own: Tensor) -> tuple[Tensor, list[int]]:
        """The rows of all ranks in the ranks' order, and how many each gave."""
        counts = self.agree(f"{action}: {self.describe(own)}", len(own))
        whole = own.new_empty(sum(counts), *own.shape[1:], device=self._carrier(own.device))
        pieces = whole.split(counts)
        pieces[self.rank].copy_(own)
        self.agree(action)
        with _ending_the_call_for_all():
            for rank, piece in enumerate(pieces):
                if piece.numel():
                    dist.broadcast(as_bytes(piece), group=self.group, group_src=rank)
        return whole.to(own.device), counts

    def plan(self, action: str, sent: Sequence[int]) -> Traffic:
        matrix = self.stack(action, torch.tensor(sent, dtype=torch.int64, device=_HOST))
        return Traffic(sent, matrix[:, self.rank].tolist(), digest(matrix.numpy().tobytes()))

    def trade(self, action: str, outgoing: Tensor, traffic: Traffic, into: Tensor = None) -> Tensor:
        """Sends each rank its run of `outgoing`, and returns the runs that they send, in the ranks'
        order. `into` is a contiguous tensor to put those in."""
        carrier, row = self._carrier(outgoing.device), outgoing.shape[1:]
        if into is None:
            into = outgoing.new_empty(sum(traffic.received), *row)
        incoming = into if into.device == carrier else torch.empty_like(into, device=carrier)
        carried = outgoing.to(carrier).resolve_conj().resolve_neg().contiguous()
        self.agree(f"{action}: {self.describe(outgoing)}")
        row_bytes = math.prod(row) * outgoing.element_size()
        with _ending_the_call_for_all():
            dist.all_to_all_single(
                as_bytes(incoming),
                as_bytes(carried),
                [count * row_bytes for count in traffic.received],
                [count * row_bytes for count in traffic.sent],
                self.group,
            )
        _trades[self.group] = _trades.get(self.group, 0) + 1
        return into if incoming is into else into.copy_(incoming)
