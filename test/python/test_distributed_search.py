"""`ShardedIndex` against one index and brute force."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from distributed_support import (
    FOUR,
    ON_ONE_GPU,
    SMALL_INDEX,
    TWO,
    assert_equal,
    for_each,
    on_each_rank,
    own_block,
    run_on,
)
from gnnc import cagra
from gnnc.distributed import ShardedIndex, all_sum
from search_support import clustered, recall

pytestmark = pytest.mark.usefixtures("lasting_ranks")


def sharded_search(device, rows, queries):
    own_rows, own_queries = (
        own_block(torch.tensor(each, device=device)) for each in (rows, queries)
    )
    index = ShardedIndex.build(SMALL_INDEX, own_rows)
    results = index.search(cagra.SearchParams(), own_queries, 10)
    assert_equal(index.search(cagra.SearchParams(), own_queries, 10), results)
    assert results[0].device == own_queries.device
    return [each.cpu().numpy() for each in results]


@for_each(TWO, FOUR, *ON_ONE_GPU)
def test_sharded_search_has_the_recall_of_one_index(setup):
    rows, queries = clustered(3000, 16, queries=100)
    single = cagra.search(cagra.SearchParams(), cagra.build(SMALL_INDEX, rows), queries, 10)
    pieces = run_on(setup, sharded_search, device=setup.device, rows=rows, queries=queries)
    merged = [np.concatenate(each) for each in zip(*pieces, strict=True)]
    assert (
        recall("sqeuclidean", queries, rows, merged)
        >= recall("sqeuclidean", queries, rows, single)
        > 0.95
    )


@on_each_rank(TWO, ON_ONE_GPU[2])
def test_shards_merge_ties_filters_and_unfilled_places(setup):
    rng, rank = np.random.default_rng(0), dist.get_rank()
    rows, queries = (rng.integers(-1, 2, (n, 4)).astype("float32") for n in (60, 6))
    ids, allowed = rng.permutation(60) * 3, rng.random((6, 180)) < 0.15
    params = cagra.IndexParams(metric="inner_product", graph_degree=16, traversal="exact")
    own = torch.tensor(rows[rank::2], device=setup.device)
    index = ShardedIndex(cagra.build(params, own, ids[rank::2]))
    mask = torch.tensor(allowed, device=setup.device)
    distances, found = index.search(cagra.SearchParams(), queries[3 * rank :][:3], 10, filter=mask)

    assert isinstance(found, np.ndarray)
    for at, query in enumerate(range(3 * rank, 3 * rank + 3)):
        pairs = [
            (-(row @ queries[query]), i)
            for row, i in zip(rows, ids, strict=True)
            if allowed[query, i]
        ]
        expected = [*sorted(pairs), *[(np.inf, -1)] * 10][:10]
        assert list(zip(-distances[at], found[at], strict=True)) == expected
    assert all_sum(torch.tensor((found == -1).sum())) > 0


@on_each_rank(TWO)
def test_shards_are_checked_and_may_be_updated(setup):
    rank, search = dist.get_rank(), cagra.SearchParams()
    rows, queries = clustered(100, 16)
    own, params = rows[50 * rank :][:40], SMALL_INDEX
    with pytest.raises(ValueError, match=r"id \d is in several shards"):
        ShardedIndex(cagra.build(params, own))
    with pytest.raises(ValueError, match=r"disagree.*15 dimensions"):
        ShardedIndex.build(params, own[:, rank:])
    with pytest.raises(ValueError, match="row 0 of dataset holds NaN"):
        ShardedIndex.build(params, own * np.float32(np.nan if rank else 1))
    with pytest.raises(TypeError, match=r"must be a cagra\.Index"):
        ShardedIndex(None if rank else cagra.build(params, own))

    index = ShardedIndex.build(params, own)
    with pytest.raises(ValueError, match=r"disagree.*11 neighbours"):
        index.search(search, queries, 10 + rank)
    with pytest.raises(ValueError, match=r"shape \[queries, 16\]"):
        index.search(search, queries[:, rank:], 10)
    with pytest.raises(TypeError, match="filter must be"):
        index.search(search, queries, 10, filter="all" if rank else None)
    assert index.search(search, queries[:0], 10)[1].shape == (0, 10)

    if rank == 0:
        cagra.extend(cagra.ExtendParams(), index.local, rows[40:41])
    with pytest.raises(ValueError, match="id 40 is in several shards"):
        index.search(search, queries, 10)
    if rank == 1:
        cagra.remove(index.local, [40])
    assert index.search(search, rows[40:41], 10)[1][0, 0] == 40
