"""Exports a model that calls gnnc, and packages it with AOTInductor for deploy.cpp."""

import argparse

import gnnc
import torch
from torch.export import Dim


class Model(torch.nn.Module):
    """Two scores for each node, from four features of it and of its neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = torch.nn.Linear(4, 16)
        self.score = torch.nn.Linear(16, 2)

    @gnnc.jit
    def convolve(self, g: gnnc.CscGraph, x: torch.Tensor) -> torch.Tensor:
        g = g.add_self_loops(replace=True)
        return g.mean(g.src(self.embed(x))).relu()

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        g = gnnc.CscGraph.from_edges(edge_index, x.shape[0])
        return self.score(self.convolve(g, x))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", help="the .pt2 file to write")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = Model().to(options.device).eval()
    example = torch.randn(10, 4).to(options.device), torch.randint(10, (2, 30)).to(options.device)
    sizes = {0: Dim("nodes")}, {1: Dim("edges")}
    with torch.no_grad():  # or the calls would also compute what a gradient needs
        program = torch.export.export(model, example, dynamic_shapes=sizes)
    torch._inductor.aoti_compile_and_package(program, package_path=options.package)


if __name__ == "__main__":
    main()
