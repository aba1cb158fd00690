"""The sparse matrices that cells multiply by, and polynomials of them. All of this is traced."""

from typing import Any, NamedTuple

from .._jit.function import jit
from .._ops import functions as fn
from .._ops.formulas import Array, Graph, inverse, loop_weights
from .._torch.spectrum import refuse_second_derivative

LOOPS = ("keep", "remove", "add", "missing")
POLYNOMIALS = ("power", "chebyshev")


class Matrix(NamedTuple):
    """Entry (s, t) for each edge s → t of `g`, plus a diagonal: one number, or one for each node.

    Self loops are added and removed through these two arrays, so no other graph has to be made.
    """

    g: Graph
    entries: Array
    diagonal: Array = None

    def spread(self, x: Array, axis: int) -> Array:
        """The transpose times `x`: each node receives from its predecessors."""
        column = (..., *[None] * (x.ndim - 1 - axis))
        total = self.g.sum(self.entries[column] * self.g.src(x, axis), axis)
        if self.diagonal is not None:
            is_number = isinstance(self.diagonal, float)
            total = total + (self.diagonal if is_number else self.diagonal[column]) * x
        return total.to(x.dtype)

    def __call__(self, x: Array) -> Array:
        return self.spread(x, x.ndim - 2)

    def transposed(self) -> "Matrix":
        return self._replace(g=self.g.reverse())

    def row_sums(self) -> Array:
        return self.g.out_degree(self.entries) + self.diagonal_or_zero()

    def column_sums(self) -> Array:
        return self.g.in_degree(self.entries) + self.diagonal_or_zero()

    def diagonal_or_zero(self) -> Array:
        return 0.0 if self.diagonal is None else self.diagonal

    def scaled(self, rows: Array = None, columns: Array = None) -> "Matrix":
        entries, diagonal = self.entries, self.diagonal
        for factor, at_end in ((rows, self.g.src), (columns, self.g.dst)):
            if factor is not None:
                entries = entries * at_end(factor)
                diagonal = None if diagonal is None else diagonal * factor
        return Matrix(self.g, entries, diagonal)


def _ends(g: Graph) -> tuple[Array, Array]:
    nodes = fn.arange(g.num_dst_nodes)
    return g.src(nodes), g.dst(nodes)


def adjacency(g: Graph, weight: Array, dtype: Any, loops: str, loop_weight: float = 1.0) -> Matrix:
    """Without `weight` every edge counts 1, and so does every new loop."""
    if weight is None:
        entries, loop_weight = fn.ones(g.num_edges, dtype), 1.0
    else:
        entries = g.edge(weight).to(dtype)
    if loops in ("keep", "add"):
        return Matrix(g, entries, loop_weight if loops == "add" else None)
    source, destination = _ends(g)
    others = fn.where(source == destination, 0, entries)
    if loops == "remove":
        return Matrix(g, others)
    return Matrix(g, others, 1.0 if weight is None else loop_weights(g, entries, loop_weight))


def random_walks(a: Matrix, operator: str) -> list[Matrix]:
    """The walks along the edges, and against them."""
    along = a.scaled(rows=inverse(a.row_sums()))
    against = a.scaled(columns=inverse(a.column_sums()))
    return [along.transposed(), against] if operator == "rw" else [along, against.transposed()]


def convolution(a: Matrix, operator: str) -> Matrix:
    if operator == "unnormalized":
        return a
    scale = inverse(a.column_sums(), 0.5)
    return a.scaled(scale, scale)


def laplacian(a: Matrix, operator: str) -> Matrix:
    degree, own = a.row_sums(), 1.0
    if operator == "sym":
        a = a.scaled(*[inverse(degree, 0.5)] * 2)
    elif operator == "rw":
        a = a.scaled(rows=inverse(degree))
    else:
        own = degree
    return Matrix(a.g, -a.entries, own - a.diagonal_or_zero())


def eigenvalue_bound(a: Matrix, operator: str) -> Array:
    """Twice the Laplacian's largest entry, with a self loop as an entry apart, as PyG has it."""
    own = a.row_sums().max() if operator == "unnormalized" else 1.0
    return 2 * fn.maximum(laplacian(a, operator).entries.max(), own)


def rescaled(matrix: Matrix, largest: Array) -> Matrix:
    """Moves eigenvalues from [0, largest] to [-1, 1]. A matrix of zeros becomes minus identity."""
    factor = 2 / largest if isinstance(largest, float) else 2 * inverse(largest)
    return Matrix(matrix.g, factor * matrix.entries, factor * matrix.diagonal - 1)


@jit
def symmetric_laplacian(g: Graph, weight: Array, rows: Array, operator: str, loops: str) -> Array:
    """`rows`, [..., N], times the mean of the Laplacian and its transpose."""
    # Where the graph is undirected, "rw" is not symmetric, but has the eigenvalues of "sym".
    operator = "sym" if operator == "rw" else operator
    matrix, axis = laplacian(adjacency(g, weight, rows.dtype, loops), operator), rows.ndim - 1
    return (matrix.spread(rows, axis) + matrix.transposed().spread(rows, axis)) / 2


@jit
def eigenvalue(g: Graph, weight: Array, vector: Array, operator: str, loops: str) -> Array:
    """Of `symmetric_laplacian`. The vector is a constant, and yet the gradient is the true one."""
    refuse_second_derivative(weight)
    return (vector * symmetric_laplacian(g, weight, vector, operator, loops)).sum()


def basis(matrices: list[Matrix], x: Array, degree: int, polynomial: str) -> Array:
    """`x`, then its terms of degree 1 in each matrix, and so on, joined along the channels."""
    terms = [[x] * len(matrices)]
    for k in range(1, degree + 1):
        terms.append([matrix(last) for matrix, last in zip(matrices, terms[-1], strict=True)])
        if polynomial == "chebyshev" and k > 1:
            terms[k] = [2 * new - old for new, old in zip(terms[k], terms[k - 2], strict=True)]
    return fn.concat([x, *(term for each in terms[1:] for term in each)], -1)
