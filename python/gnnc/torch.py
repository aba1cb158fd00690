"""gnnc in PyTorch's compiler. Importing this registers the operators that a saved `torch.export`
program needs."""

from ._search import euclidean_operator as _euclidean_operator  # noqa: F401
from ._torch import backend as _backend  # noqa: F401

__all__: list[str] = []
