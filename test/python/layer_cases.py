"""PyG's modules in their main configurations, and inputs for them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import gnnc
import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.nn.models import schnet

WIDTH, DESTINATION_WIDTH, EDGE_WIDTH, RELATIONS = 12, 7, 5, 4
PAIR = (WIDTH, DESTINATION_WIDTH)
DEGREE_HISTOGRAM = torch.tensor([3, 5, 9, 4, 2, 1])


class Config(NamedTuple):
    """Each edge input is "weight", "type" or a width. `widths` is a pair on a bipartite graph."""

    make: Callable[[], nn.Module]
    edge_inputs: tuple = ()
    widths: int | tuple[int, int] = WIDTH
    options: dict | None = None


def _layer(module, g, x, edge_inputs, options):
    return module(x, g.edge_index, *edge_inputs, **options)


_compiled = functools.cache(lambda target: gnnc.jit(_layer, target=target))


def in_jit(module, g, x, *edge_inputs, target=None, **options):
    return _compiled(target)(module, g, x, edge_inputs, options)


def mlp(inputs, hidden, outputs, *norm):
    # Before a norm, a bias's gradient would be nothing but rounding.
    first = nn.Linear(inputs, hidden, bias=not norm)
    return nn.Sequential(first, *norm, nn.ReLU(), nn.Linear(hidden, outputs))


def cfconv(width, basis, filters):
    return schnet.InteractionBlock(width, basis, filters, cutoff=2.5).conv


def pna(aggregators, scalers, **options):
    return pyg.PNAConv(WIDTH, 8, aggregators, scalers, DEGREE_HISTOGRAM, **options)


ATTENTION = {"return_attention_weights": True}

LAYERS = {
    "gcn": Config(lambda: pyg.GCNConv(WIDTH, 8)),
    "sage": Config(lambda: pyg.SAGEConv(WIDTH, 8)),
    "graph-conv": Config(lambda: pyg.GraphConv(WIDTH, 8), ("weight",)),
    "gat": Config(lambda: pyg.GATConv(WIDTH, 4, heads=2)),
    "gatv2": Config(lambda: pyg.GATv2Conv(WIDTH, 4, heads=2)),
    "transformer": Config(lambda: pyg.TransformerConv(WIDTH, 4, heads=2)),
    "gin": Config(lambda: pyg.GINConv(mlp(WIDTH, 9, 8), eps=0.3, train_eps=True)),
    "gine": Config(lambda: pyg.GINEConv(mlp(WIDTH, 9, 8), edge_dim=EDGE_WIDTH), (EDGE_WIDTH,)),
    "edge-conv": Config(lambda: pyg.EdgeConv(mlp(2 * WIDTH, 16, 8))),
    "pna": Config(
        lambda: pna(["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"])
    ),
    "gen": Config(lambda: pyg.GENConv(WIDTH, 8)),
    "res-gated": Config(lambda: pyg.ResGatedGraphConv(WIDTH, 8)),
    "cgconv": Config(lambda: pyg.CGConv(WIDTH, EDGE_WIDTH), (EDGE_WIDTH,)),
    "rgcn": Config(lambda: pyg.FastRGCNConv(WIDTH, 8, RELATIONS), ("type",)),
    "cheb": Config(lambda: pyg.ChebConv(WIDTH, 8, K=3)),
    "appnp": Config(lambda: pyg.APPNP(K=3, alpha=0.1)),
    "sgconv": Config(lambda: pyg.SGConv(WIDTH, 8, K=2)),
    "lgconv": Config(pyg.LGConv),
    "nnconv": Config(lambda: pyg.NNConv(WIDTH, 3, mlp(EDGE_WIDTH, 6, WIDTH * 3)), (EDGE_WIDTH,)),
    "cfconv": Config(lambda: cfconv(WIDTH, EDGE_WIDTH, 8), ("weight", EDGE_WIDTH)),
}

VARIANTS = {
    "gcn-improved": Config(lambda: pyg.GCNConv(WIDTH, 20, improved=True), ("weight",)),
    "gcn-plain": Config(lambda: pyg.GCNConv(WIDTH, 3, normalize=False, bias=False), ("weight",)),
    "sage-max": Config(lambda: pyg.SAGEConv(PAIR, 8, aggr="max", normalize=True), widths=PAIR),
    "sage-project": Config(
        lambda: pyg.SAGEConv(WIDTH, 8, aggr=["sum", "var"], project=True, root_weight=False)
    ),
    "graph-conv-mean": Config(lambda: pyg.GraphConv(PAIR, 8, aggr="mean"), ("weight",), PAIR),
    "gat-edges": Config(
        lambda: pyg.GATConv(PAIR, 5, heads=3, concat=False, edge_dim=EDGE_WIDTH, residual=True),
        (EDGE_WIDTH,),
        PAIR,
        ATTENTION,
    ),
    "gat-no-loops": Config(
        lambda: pyg.GATConv(WIDTH, 6, add_self_loops=False, negative_slope=0.05), options=ATTENTION
    ),
    "gatv2-edges": Config(
        lambda: pyg.GATv2Conv(PAIR, 5, heads=3, edge_dim=1, fill_value=0.5, residual=True),
        ("weight",),
        PAIR,
        ATTENTION,
    ),
    "gatv2-shared": Config(lambda: pyg.GATv2Conv(WIDTH, 8, 2, concat=False, share_weights=True)),
    "transformer-beta": Config(
        lambda: pyg.TransformerConv(PAIR, 5, 3, concat=False, beta=True, edge_dim=EDGE_WIDTH),
        (EDGE_WIDTH,),
        PAIR,
        ATTENTION,
    ),
    "gin-batch-norm": Config(
        lambda: pyg.GINConv(mlp(WIDTH, 9, 8, nn.BatchNorm1d(9))).eval(), widths=(WIDTH, WIDTH)
    ),
    "gine-same-width": Config(lambda: pyg.GINEConv(nn.Linear(WIDTH, 8), eps=0.2), (WIDTH,)),
    "edge-conv-batch-norm": Config(
        lambda: pyg.EdgeConv(
            mlp(2 * WIDTH, 9, 8, nn.BatchNorm1d(9, track_running_stats=False)), aggr="mean"
        ),
        widths=(WIDTH, WIDTH),
    ),
    "edge-conv-running-statistics": Config(
        lambda: pyg.EdgeConv(mlp(2 * WIDTH, 9, 8, nn.BatchNorm1d(9)))
    ),
    "nnconv-running-statistics": Config(
        lambda: pyg.NNConv(WIDTH, 2, mlp(3, 6, WIDTH * 2, nn.BatchNorm1d(6))), (3,)
    ),
    "pna-towers": Config(
        lambda: pna(
            ["sum", "max"],
            ["linear", "inverse_linear"],
            edge_dim=EDGE_WIDTH,
            towers=2,
            divide_input=True,
            pre_layers=2,
            train_norm=True,
        ),
        (EDGE_WIDTH,),
    ),
    "gen-learned": Config(
        lambda: pyg.GENConv(
            PAIR, 8, learn_t=True, msg_norm=True, learn_msg_scale=True, norm="layer", edge_dim=3
        ),
        (3,),
        PAIR,
    ),
    "gen-detached": Config(lambda: pyg.GENConv(WIDTH, WIDTH, "softmax_sg", t=0.7).eval(), (WIDTH,)),
    "gen-power": Config(lambda: pyg.GENConv(WIDTH, 8, "power", p=2.0, learn_p=True, norm=None)),
    "res-gated-edges": Config(
        lambda: pyg.ResGatedGraphConv(PAIR, 8, edge_dim=EDGE_WIDTH), (EDGE_WIDTH,), PAIR
    ),
    "cgconv-batch-norm": Config(lambda: pyg.CGConv(PAIR, batch_norm=True), widths=PAIR),
    "rgcn-bases": Config(lambda: pyg.FastRGCNConv(PAIR, 8, RELATIONS, 3), ("type",), PAIR),
    "rgcn-blocks": Config(
        lambda: pyg.RGCNConv(WIDTH, 6, RELATIONS, num_blocks=3, aggr="sum"), ("type",)
    ),
    "cheb-unnormalized": Config(lambda: pyg.ChebConv(WIDTH, 8, 3, None), ("weight",)),
    "cheb-random-walk": Config(
        lambda: pyg.ChebConv(WIDTH, 8, 2, "rw"), ("weight",), options={"lambda_max": 1.7}
    ),
    "appnp-weighted": Config(lambda: pyg.APPNP(2, 0.2, add_self_loops=False), ("weight",)),
    "sgconv-weighted": Config(lambda: pyg.SGConv(WIDTH, 8), ("weight",)),
    "lgconv-weighted": Config(pyg.LGConv, ("weight",)),
    "nnconv-mean": Config(
        lambda: pyg.NNConv(PAIR, 4, nn.Linear(3, WIDTH * 4), aggr="mean"), (3,), PAIR
    ),
}


def with_edge_products(width, edge_width, hidden):
    """The layers that multiply by a matrix on each edge."""
    return {
        "edge-conv": Config(lambda: pyg.EdgeConv(mlp(2 * width, hidden, width)), (), width),
        "cgconv": Config(lambda: pyg.CGConv(width, edge_width), (edge_width,), width),
        "cfconv": Config(lambda: cfconv(width, edge_width, hidden), ("weight", edge_width), width),
        "gine": Config(
            lambda: pyg.GINEConv(nn.Linear(width, hidden), edge_dim=edge_width),
            (edge_width,),
            width,
        ),
    }


def module_of(config):
    """With nothing left at the 0 or 1 that would hide a missing term."""
    torch.manual_seed(0)
    module = config.make()
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        for name, buffer in module.named_buffers():
            if "running" in name:
                buffer += torch.rand_like(buffer)
    return module


def inputs_of(config, num_src, num_dst, num_edges):
    """The features of nodes, as a list of one or two, and the inputs for edges."""
    generator = torch.Generator().manual_seed(1)

    def edge_input(kind):
        if kind == "type":
            # The last relation has no edges.
            return torch.randint(RELATIONS - 1, (num_edges,), generator=generator)
        if kind == "weight":
            return 0.5 + torch.rand(num_edges, generator=generator)
        return torch.randn(num_edges, kind, generator=generator)

    widths = config.widths if isinstance(config.widths, tuple) else [config.widths]
    shapes = zip((num_src, num_dst), widths, strict=False)
    features = [torch.randn(shape, generator=generator) for shape in shapes]
    return features, [edge_input(kind) for kind in config.edge_inputs]
