"""What `functions-v1.pickle` holds, as a model might. Run as a script, it writes a missing file."""

import operator
import pickle
from pathlib import Path

import gnnc
from gnnc import cagra

PATH = Path(__file__).parent / "functions-v1.pickle"

VALUES = {
    "relu": gnnc.relu,
    "scan": gnnc.scan,
    "agg_simple": gnnc.agg_simple,
    "jit": gnnc.jit(operator.mul),
    "grad": gnnc.grad(gnnc.sum),
    "value_and_grad": gnnc.value_and_grad(gnnc.sum),
    "cuda_function": gnnc.cuda_function("__device__ float twice(float x) { return 2 * x; }"),
    "stats": gnnc.Stats(3, 4),
    "params": cagra.IndexParams(graph_degree=16),
}

if __name__ == "__main__" and not PATH.exists():
    PATH.write_bytes(pickle.dumps(VALUES))
