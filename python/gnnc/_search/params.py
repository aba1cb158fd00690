"""The parameters of `gnnc.cagra`, under cuVS's names."""

import numbers
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from .._trace.arrays.search import Plan
from .metrics import Metric, checked_metric

MOST_LISTED = 1024
TRAVERSALS = ("auto", "exact", "float16", "int8", "bits")
_BUILDERS = ("auto", "nn_descent", "brute_force", "ivf_pq", "iterative_cagra_search", "ace")
_TEAMS = {"auto": "auto", "single_cta": "warp", "multi_cta": "block", "multi_kernel": "block"}


def checked_int(value: Any, name: str, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    if not least <= int(value) <= most:
        raise ValueError(f"{name} is {value}, but must be from {least} to {most}")
    return int(value)


def _check_ints(params: object, **limits: tuple[int, int]) -> None:
    for name, (least, most) in limits.items():
        object.__setattr__(params, name, checked_int(getattr(params, name), name, least, most))


def _check_choice(value: Any, name: str, choices: Any) -> None:
    if not any(value == choice for choice in choices):
        raise ValueError(f"{name} is {value!r}; use one of {', '.join(map(repr, choices))}")


@dataclass(frozen=True, kw_only=True)
class CompressionParams:
    """Stores each row as a centre and `pq_dim` bytes. 0 chooses a byte for each four dimensions,
    and as many centres as the root of the number of rows. A byte takes 2^`pq_bits` values.

    The fractions are the shares of the rows that train the centres (vq) and the codes (pq); 0
    chooses a sample by their number.
    """

    pq_bits: int = 8
    pq_dim: int = 0
    vq_n_centers: int = 0
    kmeans_n_iters: int = 25
    vq_kmeans_trainset_fraction: float = 0.0
    pq_kmeans_trainset_fraction: float = 0.0

    def __post_init__(self) -> None:
        _check_ints(self, pq_bits=(4, 8), pq_dim=(0, 1 << 20))
        _check_ints(self, vq_n_centers=(0, 1 << 20), kmeans_n_iters=(1, 1000))
        for name in ("vq_kmeans_trainset_fraction", "pq_kmeans_trainset_fraction"):
            if not isinstance(share := getattr(self, name), numbers.Real):
                raise TypeError(f"{name} must be a number, not {type(share).__name__}")
            if not 0 <= float(share) <= 1:
                raise ValueError(f"{name} is {share}, but must be from 0 to 1")


def as_compression(params: Any) -> CompressionParams:
    """From any object that has its fields, as cuVS's classes do."""
    names = [field.name for field in fields(CompressionParams)]
    if not all(hasattr(params, name) for name in names):
        raise TypeError(f"compression must be a CompressionParams, not {type(params).__name__}")
    return CompressionParams(**{name: getattr(params, name) for name in names})


def check_compressible(metric: Metric, traversal: str) -> None:
    if metric != "sqeuclidean" or traversal != "auto":
        raise ValueError('compression needs metric="sqeuclidean", and takes no traversal')


@dataclass(frozen=True, kw_only=True)
class AceParams:
    """Tunes cuVS's build in partitions. gnnc builds in one piece, in the memory of the rows'
    device, so it refuses `use_disk`, and the rest have no effect."""

    npartitions: int = 0
    ef_construction: int = 120
    build_dir: str = "/tmp/ace_build"
    use_disk: bool = False
    max_host_memory_gb: float = 0
    max_gpu_memory_gb: float = 0


@dataclass(frozen=True, kw_only=True)
class IndexParams:
    """`metric` is a name, a function of a query and a row that gives their distance, or a
    `gnnc.cuda_function` of an element of each, whose results are summed.
    `traversal` is the type of the copy that walks read; "auto" takes the narrower of "int8" and
    "float16" that ranks a sample of the rows correctly. "bits" suits hundreds of dimensions.

    The last three fields tune builders that only cuVS has, so giving one draws a warning.
    """

    metric: str | Callable[[Any, Any], Any] = "sqeuclidean"
    intermediate_graph_degree: int = 128
    graph_degree: int = 64
    build_algo: str = "auto"
    nn_descent_niter: int = 20
    compression: CompressionParams | None = None
    refinement_rate: float = 1.0
    traversal: str = "auto"
    ivf_pq_build_params: Any = None
    ivf_pq_search_params: Any = None
    ace_params: AceParams | None = None

    def __post_init__(self) -> None:
        metric: Metric = checked_metric(self.metric)
        object.__setattr__(self, "metric", metric)
        degrees = (1, MOST_LISTED - 1)
        _check_ints(self, intermediate_graph_degree=degrees, graph_degree=degrees)
        _check_ints(self, nn_descent_niter=(1, 1000))
        _check_choice(self.build_algo, "build_algo", _BUILDERS)
        _check_choice(self.traversal, "traversal", TRAVERSALS)
        if self.compression is not None:
            object.__setattr__(self, "compression", as_compression(self.compression))
            check_compressible(metric, self.traversal)
        if getattr(self.ace_params, "use_disk", False):
            raise ValueError("use_disk is not supported: gnnc builds in memory; use cagra.save")
        for name in ("ivf_pq_build_params", "ivf_pq_search_params", "ace_params"):
            if getattr(self, name) is not None:
                message = f"{name} has no effect, since gnnc builds its graph in another way"
                warnings.warn(message, stacklevel=3)


@dataclass(frozen=True, kw_only=True)
class ExtendParams:
    """New rows are added this many at a time; 0 or None adds all at once."""

    max_chunk_size: int | None = 0

    def __post_init__(self) -> None:
        if self.max_chunk_size is None:
            object.__setattr__(self, "max_chunk_size", 0)
        _check_ints(self, max_chunk_size=(0, 2**32 - 1))


@dataclass(frozen=True, kw_only=True)
class SearchParams:
    """A walk keeps the best `itopk_size` rows, and expands `search_width` of them in each round.
    `rerank_size` of them are ranked again if it read a narrow copy; 0 chooses from k and the list.

    The fields after that tune cuVS's kernels. They are accepted, and have no effect.
    """

    itopk_size: int = 64
    search_width: int = 1
    max_iterations: int = 0
    algo: str = "auto"
    team_size: int = 0
    rerank_size: int = 0

    max_queries: int = 0
    min_iterations: int = 0
    thread_block_size: int = 0
    hashmap_mode: str = "auto"
    hashmap_min_bitlen: int = 0
    hashmap_max_fill_rate: float = 0.5
    num_random_samplings: int = 1
    rand_xor_mask: int = 0x128394
    persistent: bool = False
    persistent_lifetime: float = 2.0
    persistent_device_usage: float = 1.0

    def __post_init__(self) -> None:
        _check_ints(self, itopk_size=(1, MOST_LISTED), rerank_size=(0, MOST_LISTED))
        _check_ints(self, search_width=(1, 32), max_iterations=(0, 2**31 - 1), team_size=(0, 32))
        _check_choice(self.team_size, "team_size", [0, 1, 2, 4, 8, 16, 32])
        _check_choice(self.algo, "algo", _TEAMS)


LEAST_ENTRIES = 64
"""So many rows start every walk, which therefore finds at least that many."""


def reranked_for(k: int) -> int:
    return min(k + max(k // 2, 6), MOST_LISTED)


def plan_for(params: SearchParams, k: int, traversal: str, is_filtered: bool) -> Plan:
    # A longer list is how one asks for more recall, so it has to make up for a coarse copy too.
    usual = max(reranked_for(k), params.itopk_size // (1 if traversal == "bits" else 4))
    rerank = k if traversal in ("exact", "vpq") else max(params.rerank_size or usual, k)
    size = max(params.itopk_size, rerank)
    lists, quorum = [size], k if k > LEAST_ENTRIES else 0
    if is_filtered:
        # A walk can be trusted as far down its list as it could without a filter.
        size = min(max(size, 2 * k), MOST_LISTED)
        lists = sorted({size, min(8 * size, MOST_LISTED)})
        quorum = max(k, min(2 * k, size // 4))
    return Plan(
        k,
        tuple(lists),
        params.search_width,
        params.max_iterations or None,
        rerank,
        quorum,
        params.team_size or None,
        _TEAMS[params.algo],
        careful=traversal in ("int8", "float16"),
    )
