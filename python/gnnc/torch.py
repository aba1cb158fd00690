"""gnnc in PyTorch's compiler. Importing this registers the operators that a saved `torch.export`
program needs."""

from ._base.public_names import publish as _publish
from ._dynamo.report import explain
from ._search import euclidean_operator as _euclidean_operator  # noqa: F401
from ._torch import backend as _backend  # noqa: F401

__all__ = ["explain"]

_publish(__name__, __all__)
