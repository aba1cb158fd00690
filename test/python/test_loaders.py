"""gnnc's loaders, checked against sets of edges, whole graphs and the laws of chance."""

import collections
import copy
import datetime
import gc
import itertools
import math

import gnnc
import pytest
import torch
import torch.distributed as dist
from distributed_support import TWO, on_each_rank
from gnnc._graph import lookups
from gnnc.pyg import LinkNeighborLoader, NeighborLoader
from scipy import stats
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero

pytestmark = pytest.mark.usefixtures("lasting_ranks")

NODES = 300
WRITES, WRITTEN, CITES, EMPTY = RELATIONS = [
    ("author", "writes", "paper"),
    ("paper", "written", "author"),
    ("paper", "cites", "paper"),
    ("venue", "hosts", "paper"),
]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def random_edges(sources, destinations, count):
    """Unsorted, with repeats and a hub. None ends at the last node."""
    ends = torch.stack(
        [torch.randint(sources, (count,)), torch.randint(destinations - 1, (count,))]
    )
    ends[1, : count // 5] = 3
    return ends[:, torch.randperm(count)]


def plain(device="cpu"):
    return Data(
        x=torch.randn(NODES, 5),
        y=torch.arange(NODES),
        edge_index=random_edges(NODES, NODES, 1500),
        edge_attr=torch.randn(1500, 2),
    ).to(device)


def relational(device="cpu"):
    data = HeteroData()
    for name, count in {"author": 40, "paper": 70, "venue": 3}.items():
        data[name].x = torch.randn(count, 5)
    data[WRITES].edge_index = random_edges(40, 70, 200)
    data[WRITTEN].edge_index = data[WRITES].edge_index.flip(0)
    data[CITES].edge_index = random_edges(70, 70, 250)
    data[EMPTY].edge_index = torch.zeros(2, 0, dtype=torch.int64)
    return data.to(device)


def assert_is_a_sample(edges, batch, sources, destinations, fan_outs, replace):
    """Each hop gives the nodes that the one before it added their due number of true edges."""
    ends = torch.stack([sources.n_id[batch.edge_index[0]], destinations.n_id[batch.edge_index[1]]])
    assert torch.equal(ends, edges[:, batch.e_id])
    degrees = collections.Counter(edges[1].tolist())
    starts = [0, *itertools.accumulate(destinations.num_sampled_nodes)]
    hops = torch.stack([batch.edge_index[1], batch.e_id], 1).split(batch.num_sampled_edges)
    for hop, (fan_out, drawn) in enumerate(zip(fan_outs, hops, strict=True)):
        expected = collections.Counter()
        for place in range(starts[hop], starts[hop + 1]):
            degree = degrees[int(destinations.n_id[place])]
            most = fan_out if replace and degree else min(degree, fan_out)
            expected[place] = degree if fan_out < 0 else most
        assert collections.Counter(drawn[:, 0].tolist()) == +expected
        assert replace or len(drawn.unique(dim=0)) == len(drawn)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("fan_outs", [[3], [4, 2, 2], [-1, 1], [200, 0]], ids=str)
@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_batches_are_samples_of_the_graph(device, dtype, fan_outs, replace):
    data, seeds = plain(device), torch.tensor([3, NODES - 1, *range(10, 31)])
    edges, data.edge_index = data.edge_index, data.edge_index.to(dtype)
    batches = list(NeighborLoader(data, fan_outs, seeds, batch_size=10, replace=replace))
    assert [batch.batch_size for batch in batches] == [10, 10, 3]
    for batch, own in zip(batches, seeds.split(10), strict=True):
        assert (
            batch.n_id[: len(own)].tolist() == own.tolist() == seeds[batch.input_id.cpu()].tolist()
        )
        assert len(batch.n_id.unique()) == batch.num_nodes == sum(batch.num_sampled_nodes)
        assert set(batch.edge_index[0].tolist()) >= set(range(len(own), batch.num_nodes))
        assert torch.equal(batch.x, data.x[batch.n_id])
        assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
        assert_is_a_sample(edges, batch, batch, batch, fan_outs, replace)


def test_each_relation_has_its_own_fan_outs(device):
    data = relational(device)
    fan_outs = {WRITES: [2, 1], WRITTEN: [5, 3], CITES: [0, -1], EMPTY: [2, 2]}
    for batch in NeighborLoader(data, fan_outs, "paper", batch_size=32, shuffle=True):
        assert batch["venue"].num_nodes == 0
        for name, counts in fan_outs.items():
            ends = batch[name[0]], batch[name[2]]
            assert_is_a_sample(data[name].edge_index, batch[name], *ends, counts, False)


def test_all_neighbours_give_the_whole_graphs_results(device):
    data, model = plain(device), GraphSAGE(5, 8, 2).to(device)
    seeds = torch.tensor([7, 7, NODES - 1, 3, 7, 20, 21])
    expected = model(data.x, data.edge_index)[seeds]
    gnnc.pyg.accelerate(model, strict=True)
    loader = NeighborLoader(data, [-1, -1], seeds, batch_size=5)
    actual = [model(batch.x, batch.edge_index)[: batch.batch_size] for batch in loader]
    torch.testing.assert_close(torch.cat(actual), expected)


def test_all_neighbours_of_all_relations_give_the_whole_graphs_results(device):
    data = relational(device)
    del data["venue"], data[EMPTY]
    model = to_hetero(GraphSAGE(5, 8, 2), data.metadata()).to(device)
    expected = model(data.x_dict, data.edge_index_dict)["author"]
    for batch in NeighborLoader(data, [-1, -1], "author", batch_size=16):
        seeds = batch["author"].n_id[: batch["author"].batch_size]
        actual = model(batch.x_dict, batch.edge_index_dict)["author"][: len(seeds)]
        torch.testing.assert_close(actual, expected[seeds])


def draws_from_a_star(device, degree, fan_out, replace, count):
    """A row of neighbours for each time that the centre is a seed."""
    edges = torch.stack([torch.arange(degree), torch.full((degree,), degree)]).to(device)
    data, seeds = Data(edge_index=edges, num_nodes=degree + 1), torch.full((count,), degree)
    loader = NeighborLoader(data, [fan_out], seeds, count // 4, replace=replace)
    return torch.cat([batch.e_id.view(-1, fan_out) for batch in loader]).cpu()


@pytest.mark.parametrize("replace", [False, True])
def test_every_choice_of_neighbours_is_equally_likely(device, replace):
    draws = draws_from_a_star(device, 6, 3, replace, 8000)
    counts = (draws if replace else draws.sort().values).unique(dim=0, return_counts=True)[1]
    assert len(counts) == (6**3 if replace else math.comb(6, 3))
    assert stats.chisquare(counts).pvalue > 0.001


def test_a_choice_of_nearly_all_neighbours_is_uniform_too(device):
    left_out = sum(range(50)) - draws_from_a_star(device, 50, 49, False, 4000).sum(1)
    assert stats.chisquare(left_out.bincount(minlength=50)).pvalue > 0.001


def test_a_seed_gives_one_sample_on_every_device(device):
    data, samples = plain(), []
    for place, seed in [("cpu", 1), (device, 1), (device, 2)]:
        torch.manual_seed(seed)
        loader = NeighborLoader(data.clone().to(place), [3, 3], batch_size=100)
        samples.append([(batch.n_id.tolist(), batch.e_id.tolist()) for batch in loader])
    assert samples[0] == samples[1] != samples[2]


def test_workers_sample_on_the_cpu():
    data = plain()
    batches = list(NeighborLoader(data, [3, 2], batch_size=200, num_workers=1))
    assert [batch.batch_size for batch in batches] == [200, 100]
    assert_is_a_sample(data.edge_index, batches[1], batches[1], batches[1], [3, 2], False)


def test_links_come_with_their_negatives(device):
    data = plain(device)
    links = data.edge_index[:, :50]
    for batch in LinkNeighborLoader(data, [3, 2], links, neg_sampling_ratio=2.0, batch_size=20):
        count = len(batch.input_id)
        assert batch.edge_label.tolist() == [1] * count + [0] * 2 * count
        assert torch.equal(batch.n_id[batch.edge_label_index[:, :count]], links[:, batch.input_id])
        assert_is_a_sample(data.edge_index, batch, batch, batch, [3, 2], False)


def test_links_between_two_types_keep_their_labels(device):
    data, labels = relational(device), torch.rand(200, device=device)
    for batch in LinkNeighborLoader(data, [2], WRITES, batch_size=64, edge_label=labels):
        own, (authors, papers) = batch[WRITES], batch[WRITES].edge_label_index
        ends = torch.stack([batch["author"].n_id[authors], batch["paper"].n_id[papers]])
        assert torch.equal(ends, data[WRITES].edge_index[:, own.input_id])
        assert torch.equal(own.edge_label, labels[own.input_id])


REFUSED = {
    "input_nodes has 300 at position 1": lambda: NeighborLoader(
        plain(), [2], torch.tensor([0, 300])
    ),
    "input_nodes has -1": lambda: NeighborLoader(plain(), [2], torch.tensor([-1])),
    "not of 300 nodes": lambda: NeighborLoader(plain(), [2], torch.ones(5, dtype=torch.bool)),
    "input_nodes must be one of": lambda: NeighborLoader(relational(), [2], "editor"),
    "has no entry for .*written": lambda: NeighborLoader(relational(), {WRITES: [2]}, "paper"),
    "names .*reads": lambda: NeighborLoader(relational(), {("a", "reads", "b"): [2]}, "paper"),
    "equally many hops": lambda: NeighborLoader(
        relational(), dict.fromkeys(RELATIONS, (2,)) | {CITES: [2, 2]}, "paper"
    ),
    "each must be -1": lambda: NeighborLoader(plain(), [-2]),
    "a list of ints": lambda: NeighborLoader(plain(), 10),
    "0 hops": lambda: NeighborLoader(plain(), []),
    "do not support disjoint": lambda: NeighborLoader(plain(), [2], disjoint=True),
    "do not support time_attr": lambda: NeighborLoader(plain(), [2], time_attr="t"),
    r"edge_label_index\[1\] has 999": lambda: LinkNeighborLoader(
        plain(), [2], torch.tensor([[0], [999]])
    ),
    "at most 2147483647": lambda: list(
        NeighborLoader(plain(), [2**31 - 1], batch_size=50, replace=True)
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_named(message):
    with pytest.raises((IndexError, ValueError, TypeError, NotImplementedError), match=message):
        REFUSED[message]()


def seeds_of(loader):
    return [seed for batch in loader for seed in batch.n_id[: batch.batch_size].tolist()]


@on_each_rank(TWO)
def test_ranks_divide_the_seeds_anew_at_each_epoch(setup):
    torch.manual_seed(0)
    loader = NeighborLoader(plain(), [2], batch_size=64, shuffle=True)
    shares, epochs = [None, None], [seeds_of(loader), seeds_of(loader)]
    dist.all_gather_object(shares, epochs[1])
    assert sorted(shares[0] + shares[1]) == list(range(NODES))
    assert set(epochs[0]) != set(epochs[1])
    assert len(seeds_of(NeighborLoader(plain(), [2], batch_size=64, distributed=False))) == NODES


@on_each_rank(TWO)
def test_seeds_that_are_divided_already_are_not_divided_again(setup):
    loader = NeighborLoader(plain(), [2], torch.arange(dist.get_rank(), 20, 2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gnnc._pyg.shares._PATIENCE", datetime.timedelta(seconds=0.2))
        with pytest.raises(RuntimeError, match="Pass distributed=False"):
            seeds_of(loader)


def test_a_pass_samples_ahead_and_ends_with_its_last_seeds(device):
    seen = []
    loader = NeighborLoader(
        plain(device), [2], batch_size=120, transform=lambda batch: seen.append(1) or batch
    )
    first, second = iter(loader), iter(loader)
    assert (len(first), next(second).n_id[0], len(seen)) == (3, 0, 1)
    assert [batch.n_id[batch.batch_size - 1] for batch in first] == [119, 239, 299]
    assert next(first, None) is None
    assert loader([4, 9]).n_id[:2].tolist() == [4, 9]


def test_a_subclass_may_assemble_its_own_batches(device):
    class Counting(NeighborLoader):
        def filter_fn(self, out):
            return super().filter_fn(out).batch_size

    assert list(Counting(plain(device), [2], batch_size=200)) == [200, 100]


@pytest.mark.gpu
@pytest.mark.parametrize("make", [plain, relational])
def test_features_in_host_memory_arrive_on_the_gpu(make):
    on_gpu = make("cuda")
    mixed = on_gpu.clone().cpu("x", "edge_attr")
    passes = []
    for data in (on_gpu, mixed):
        torch.manual_seed(1)
        seeds = "paper" if make is relational else None
        passes.append(list(NeighborLoader(data, [3, 2], seeds, batch_size=16, shuffle=True)))
    for expected, actual in zip(*passes, strict=True):
        torch.testing.assert_close(actual.to_dict(), expected.to_dict(), rtol=0, atol=0)


@pytest.mark.gpu
def test_host_features_that_a_step_writes_are_fetched_again():
    data = plain("cuda").cpu("x")
    for step, batch in enumerate(NeighborLoader(data, [3], batch_size=50)):
        assert torch.equal(batch.x.cpu(), data.x[batch.n_id.cpu()])
        data.x = data.x + 1 if step % 2 else data.x.add_(1)


@pytest.mark.gpu
def test_links_keep_their_labels_beside_those_of_all_edges_in_host_memory():
    data = plain("cuda")
    data.edge_label = torch.arange(1500.0)
    loader = LinkNeighborLoader(
        data, [1], data.edge_index, batch_size=4, edge_label=data.edge_label
    )
    assert next(iter(loader)).edge_label.tolist() == [0, 1, 2, 3]


def test_sampling_ahead_gives_the_batches_of_torchs_own_iterator():
    class Own(NeighborLoader):
        def collate_fn(self, index):
            return super().collate_fn(index)

    data, passes = plain(), []
    for kind in (NeighborLoader, Own):
        torch.manual_seed(1)
        generator = torch.Generator().manual_seed(2)
        loader = kind(data, [2], batch_size=90, shuffle=True, generator=generator)
        passes.append([batch.n_id.tolist() for batch in loader])
    assert passes[0] == passes[1]


def test_a_batch_is_given_before_the_next_ones_error():
    batches = iter(NeighborLoader(plain(), [2], batch_sampler=[[], [5], [NODES], [7]]))
    assert [next(batches).batch_size for _ in range(2)] == [0, 1]
    with pytest.raises(IndexError):
        next(batches)
    assert next(batches).n_id[0] == 7
    with pytest.raises(ValueError, match="give the loader a batch_size"):
        next(iter(NeighborLoader(plain(), [2], batch_size=None)))


def trimmed_step(model, batch):
    hops = {
        "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
        "num_sampled_edges_per_hop": batch.num_sampled_edges,
    }
    scores = model(batch.x, batch.edge_index, **hops)[: batch.batch_size]
    return scores, torch.autograd.grad(scores.square().sum(), list(model.parameters()))


@pytest.mark.gpu
def test_a_step_on_a_batch_does_not_wait_for_the_gpu():
    model = GraphSAGE(5, 8, 3).cuda()
    fast = gnnc.pyg.accelerate(copy.deepcopy(model), strict=True)
    batches = iter(NeighborLoader(plain("cuda"), [3, 3, 2], batch_size=50))
    trimmed_step(fast, next(batches))
    torch.cuda.set_sync_debug_mode("error")
    try:
        steps = [(batch, trimmed_step(fast, batch)) for batch in batches]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    for batch, actual in steps:
        torch.testing.assert_close(actual, trimmed_step(model, batch), rtol=1e-4, atol=1e-4)


def test_a_batch_that_no_longer_fits_its_edges_is_refused(device):
    model = gnnc.pyg.accelerate(GraphSAGE(5, 8, 2).to(device), strict=True)
    batch = next(iter(NeighborLoader(plain(device), [3, 3], batch_size=20)))
    with pytest.raises(IndexError, match="edge_index"):
        model(batch.x[:-1], batch.edge_index)
    batch.edge_index[0, 3] = batch.num_nodes
    with pytest.raises(IndexError, match=r"edge_index\[0, 3\]"):
        model(batch.x, batch.edge_index)


@pytest.mark.gpu
def test_large_samples_are_those_of_the_cpu():
    data, samples = Data(edge_index=random_edges(50_000, 50_000, 10**6), num_nodes=50_000), []
    for device in ("cpu", "cuda"):
        torch.manual_seed(1)
        loader = NeighborLoader(data.clone().to(device), [15, 10, 5], batch_size=2000)
        batch = next(iter(loader)).cpu()
        samples.append((batch.n_id, batch.e_id, batch.edge_index))
    torch.testing.assert_close(*samples, rtol=0, atol=0)


def test_a_jit_function_reads_its_features_from_the_whole_table(device):
    data, model = plain(device), GraphSAGE(5, 8, 2).to(device)
    table = data.pop("x")
    batch = next(iter(NeighborLoader(data.update({"num_nodes": NODES}), [3, 3], batch_size=20)))
    step = gnnc.jit(lambda table, ids, edges: model(table[ids], edges))
    given = table, batch.n_id, batch.edge_index
    torch.testing.assert_close(step(*given), model(table[batch.n_id], batch.edge_index))
    assert "_walk" in step.explain(*given).splitlines()[1]


def test_steps_leave_nothing_behind(device):
    model = gnnc.pyg.accelerate(GraphSAGE(5, 8, 3).to(device), strict=True)
    loader = NeighborLoader(plain(device), [3, 3, 2], batch_size=7, shuffle=True)
    after_epochs = []
    for _ in range(3):
        for batch in loader:
            trimmed_step(model, batch)
        gc.collect()
        tensors = sum(type(each) is torch.Tensor for each in gc.get_objects())
        after_epochs.append((gnnc.stats().compilations, tensors, len(lookups._kept)))
    assert after_epochs[1] == after_epochs[2]
