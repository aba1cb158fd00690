"""Finds the schedules with which a program runs fastest, by timing it on one call's arguments."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from .. import _native
from . import programs as _program
from .programs import Executable

# Options of --gnn-schedule, with the values to try. 0 leaves the choice to the cost model.
_ON_GPU = {
    "repeats": (1, 2, 4),
    "lanes": (4, 8, 16, 32),
    "tile": (1, 2, 4, 64),
    "unroll": (1, 2, 4, 8, 16),
    "blocks": (1, 4, 6, 8, 12),
}
_ON_CPU = {"repeats": (1, 2, 4, 8)}
# A schedule must be this much faster to be taken, so that noise seldom decides.
_LEAST_GAIN = 0.02
_ROUNDS, _ROUND_SECONDS, _MOST_REPEATS = 3, 0.002, 200

Choices = dict[str, tuple[int, ...]]  # for each option, its value in each walk
Repeat = Callable[[Executable, int], None]  # runs a program so many times, and waits for it


def _text(choices: Choices) -> str:
    used = {option: values for option, values in choices.items() if any(values)}
    return " ".join(f"{option}={','.join(map(str, values))}" for option, values in used.items())


def _seconds(repeat: Repeat, program: Executable, count: int) -> float:
    start = time.perf_counter()
    repeat(program, count)
    return (time.perf_counter() - start) / count


def _fastest(repeat: Repeat, programs: Sequence[Executable]) -> int:
    """The first has the benefit of the doubt. They take turns, so that a drift affects all."""
    for program in programs:
        repeat(program, 3)
    count = min(int(_ROUND_SECONDS / _seconds(repeat, programs[0], 1)) + 1, _MOST_REPEATS)
    rounds = [[_seconds(repeat, program, count) for program in programs] for _ in range(_ROUNDS)]
    times = [min(each) for each in zip(*rounds, strict=True)]
    times[0] *= 1 - _LEAST_GAIN
    return times.index(min(times))


def _variations(
    choices: Choices, option: str, walk: int, values: Sequence[int]
) -> Iterator[Choices]:
    for value in values:
        yield choices | {option: (*choices[option][:walk], value, *choices[option][walk + 1 :])}


def _search(program: Executable, source: str, repeat: Repeat) -> str:
    """One option of one walk at a time."""
    options = _ON_CPU if program.target == "cpu" else _ON_GPU
    walks = sum("walk by" in step for step in program.steps)
    choices = dict.fromkeys(options, (0,) * walks)

    # Past the caches, since nearly all are run only here.
    def compiled(choices: Choices) -> bytes:
        return _native.Request(source, program.target, "", _text(choices)).compile()

    def loaded(artifact: bytes) -> Executable:
        return Executable("", artifact, program.name, program.target, program.allows_tf32)

    best = compiled(choices) if walks else b""
    with ThreadPoolExecutor(_native.get_num_threads()) as pool:
        for walk in range(walks):
            for option, values in options.items():
                tried = list(_variations(choices, option, walk, values))
                distinct = {best: choices}
                for artifact, each in zip(pool.map(compiled, tried), tried, strict=True):
                    distinct.setdefault(artifact, each)
                if len(distinct) > 1:
                    winner = _fastest(repeat, list(map(loaded, distinct)))
                    best, choices = list(distinct.items())[winner]
    return _text(choices)


def tuned(program: Executable, source: str, sizes: Sequence[int], repeat: Repeat) -> Executable:
    """What is remembered serves sizes of the same powers of two."""
    key = f"schedule of {program.handle} for {[size.bit_length() for size in sizes]}"
    if (schedule := _native.cache_load(key)) is None:
        schedule = _search(program, source, repeat).encode()
        _native.cache_store(key, schedule)
    return _program.load(
        source, program.target, program.name, program.allows_tf32, schedule.decode()
    )
