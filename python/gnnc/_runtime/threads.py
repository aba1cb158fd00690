"""The threads of CPU work."""

from .. import _native


def get_num_threads() -> int:
    """It starts as GNNC_NUM_THREADS or OMP_NUM_THREADS, or else as the cores that may be used."""
    return _native.get_num_threads()


def set_num_threads(threads: int, /) -> None:
    """For the whole process. Results never depend on it."""
    _native.set_num_threads(threads)
