"""`gnnc.pyg` stands in only for the code of PyG's that it knows."""

import functools

import pytest
import torch
from gnnc._pyg import digests, utilities
from gnnc.pyg import accelerate
from pyg_support import EDGES, WIDTH, X, twins
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.nn.conv import gcn_conv


def test_the_installed_pyg_is_known():
    found = [(each.name, each.digest_of(each.original)) for each in utilities.REPLACEMENTS]
    assert found == [(each.name, each.known) for each in utilities.REPLACEMENTS]


def _doubling(function):
    @functools.wraps(function)
    def doubled(*args, **kwargs):
        result = function(*args, **kwargs)
        return (result[0], 2 * result[1]) if isinstance(result, tuple) else 2 * result

    return doubled


def _ones(src, index=None, ptr=None, num_nodes=None, dim=0):
    return src * 0 + 1


@pytest.mark.parametrize(
    ("kind", "owner", "name", "patch", "blamed"),
    [
        (pyg.GCNConv, gcn_conv, "gcn_norm", _doubling, "gcn_conv.gcn_norm"),
        (pyg.GCNConv, gcn_conv, "scatter", _doubling, "gcn_conv.gcn_norm"),
        (pyg.GATConv, utils.softmax, "__code__", lambda _: _ones.__code__, "utils.softmax"),
        (pyg.GATConv, utils.softmax, "__defaults__", lambda old: (*old[:3], -2), "utils.softmax"),
        (pyg.RGCNConv, pyg.RGCNConv, "forward", _doubling, "RGCNConv.forward"),
        (pyg.RGCNConv, pyg.RGCNConv, "message", _doubling, "RGCNConv.forward"),
    ],
)
def test_a_patched_function_is_left_to_pyg(monkeypatch, kind, owner, name, patch, blamed):
    is_relational = kind is pyg.RGCNConv
    both = twins(lambda: kind(WIDTH, 4, *[2] * is_relational))
    arguments = X, EDGES, *[EDGES[0] % 2] * is_relational
    monkeypatch.setattr(owner, name, patch(getattr(owner, name)))
    both.agree(*arguments, how=f"runs in PyG, since PyG's {blamed}, or code that it calls, is")
    with pytest.raises(NotImplementedError, match="is patched or of a version"):
        accelerate(both.fast, strict=True)(X.double(), *arguments[1:])
    twins(lambda: pyg.SAGEConv(WIDTH, 4)).agree(X, EDGES)


def test_a_patch_is_noticed_after_a_call_and_so_is_its_removal(monkeypatch):
    both = twins(lambda: pyg.GCNConv(WIDTH, 4)).agree(X, EDGES)
    with monkeypatch.context() as patches:
        patches.setattr(gcn_conv, "scatter", _doubling(gcn_conv.scatter))
        both.agree(X, EDGES, how="is patched")
    both.agree(X, EDGES)


def test_a_digest_follows_the_code_and_not_its_layout(tmp_path):
    def digest_of(name, source):
        (path := tmp_path / f"{name}.py").write_text(source)
        scope = {"__name__": "torch_geometric.later", "torch": torch}
        exec(compile(source, str(path), "exec"), scope)
        return digests.digest([scope["f"]])

    helper = "def g(x):\n    return torch.relu(x)\n"
    first = digest_of("first", helper + "def f(x):\n    return g(x) + 1\n")
    tidied = (
        'def f(x: int) -> int:\n    """Adds."""\n    return (\n        g(x) + 1  # one\n    )\n'
    )
    assert digest_of("tidied", helper + tidied) == first
    assert digest_of("other", helper + tidied.replace("+ 1", "+ 2")) != first
    assert digest_of("callee", helper.replace("relu", "tanh") + tidied) != first
