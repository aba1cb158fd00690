"""The five cells, written from their formulas with dense matrices, one gate and one term at a time.

They read a cell's options and parameters, and share no code with it.
"""

import torch
from torch import sigmoid, tanh


def _power(degree, exponent):
    return torch.where(degree > 0, degree.clamp(min=1e-30) ** exponent, 0).diag()


def adjacency(cell, edges, weight, nodes):
    """A[s, t] weighs the edge from s to t."""
    loop = 1.0 if weight is None else getattr(cell, "loop_weight", 1.0)
    weight = torch.ones(edges.shape[1], dtype=torch.float64) if weight is None else weight
    eye = torch.eye(nodes, dtype=torch.float64)
    a = torch.zeros_like(eye).index_put(tuple(edges), weight, accumulate=True)
    if cell.loops == "missing":
        last = {s: w for (s, t), w in zip(edges.T.tolist(), weight, strict=True) if s == t}
        return a * (1 - eye) + sum(last.get(n, loop) * eye[n].diag() for n in range(nodes))
    return {"keep": a, "remove": a * (1 - eye), "add": a + loop * eye}[cell.loops]


def laplacian(a, operator):
    degree, eye = a.sum(1), torch.eye(len(a), dtype=a.dtype)
    if operator == "sym":
        return eye - _power(degree, -0.5) @ a @ _power(degree, -0.5)
    return eye - _power(degree, -1) @ a if operator == "rw" else degree.diag() - a


def largest_eigenvalue(a, operator):
    matrix = laplacian(a, "sym" if operator == "rw" else operator)
    return torch.linalg.eigvalsh((matrix + matrix.T) / 2)[-1]


def _rescaled_laplacian(cell, a):
    matrix, largest = laplacian(a, cell.operator), cell.lambda_max
    if largest == "exact":
        largest = largest_eigenvalue(a, cell.operator)
    elif largest == "bound":
        largest = 2 * (a.sum(1).max() if cell.operator == "unnormalized" else 1)
    return (2 * matrix / largest - torch.eye(len(a))).T


def _series(cell, matrix, x, weights):
    terms = [x, matrix @ x]
    while len(terms) < cell.K:
        product = matrix @ terms[-1]
        terms.append(2 * product - terms[-2] if cell.polynomial == "chebyshev" else product)
    return sum(term @ weight for term, weight in zip(terms, weights, strict=False))


def _columns(cell, array, gate):
    width = cell.out_channels
    return 0 if array is None else array[..., gate * width : (gate + 1) * width]


def _gru(cell, h, z, r, c):
    """`z`, `r` and `c` give each gate's sum from a state."""
    update, candidate = sigmoid(z(h)), tanh(c(sigmoid(r(h)) * h))
    kept = update if cell.blend == "state" else 1 - update
    h = kept * h + (1 - kept) * candidate
    return h, h


def _zeros(cell, x):
    return x.new_zeros(*x.shape[:-1], cell.out_channels)


def dcgru(cell, a, x, h):
    walks = [_power(a.sum(1), -1) @ a, _power(a.sum(0), -1) @ a.T]
    walks = [walk.T for walk in walks] if cell.operator == "rw_transposed" else walks

    def diffusion(stage, gate):
        weight = _columns(cell, torch.cat([stage.weight_x, stage.weight_h], 2), gate)

        def of(h):
            joined = torch.cat([x, h.expand(*x.shape[:-1], -1)], -1)
            both = sum(_series(cell, walks[way], joined, weight[:, way]) for way in (0, 1))
            return both + _columns(cell, stage.bias_x, gate)

        return of

    gates = diffusion(cell.gates, 0), diffusion(cell.gates, 1), diffusion(cell.candidate, 0)
    return _gru(cell, _zeros(cell, x) + (0 if h is None else h), *gates)


def _chebyshev_gate(cell, matrix, x, stage, gate):
    def convolved(value, weight, bias):
        total = _series(cell, matrix, value, _columns(cell, weight, gate))
        return total + _columns(cell, bias, gate)

    from_x = convolved(x, stage.weight_x, stage.bias_x)
    return lambda h: from_x + convolved(h, stage.weight_h, stage.bias_h)


def gconvgru(cell, a, x, h):
    matrix, places = _rescaled_laplacian(cell, a), ((cell.gates, 0), (cell.gates, 1))
    gates = [_chebyshev_gate(cell, matrix, x, *at) for at in (*places, (cell.candidate, 0))]
    return _gru(cell, _zeros(cell, x) + (0 if h is None else h), *gates)


def gconvlstm(cell, a, x, state):
    matrix = _rescaled_laplacian(cell, a)
    h, c = (_zeros(cell, x) + part for part in state or (0, 0))
    a_i, a_f, a_c, a_o = (
        _chebyshev_gate(cell, matrix, x, cell.gates, gate)(h) + _columns(cell, cell.bias, gate)
        for gate in range(4)
    )
    i, f = sigmoid(a_i + cell.peephole_i * c), sigmoid(a_f + cell.peephole_f * c)
    c = f * c + i * tanh(a_c + (cell.peephole_c * c if cell.candidate_peephole else 0))
    h = sigmoid(a_o + cell.peephole_o * c) * tanh(c)
    return h, (h, c)


def _normalized(cell, a):
    scale = _power(a.sum(0), -0.5)
    return scale @ a.T @ scale if cell.operator == "sym" else a.T


def tgcn(cell, a, x, h):
    matrix = _normalized(cell, a)

    def gate(module):
        c = module.convs[0](matrix @ x)
        for conv in module.convs[1:]:
            c = conv(matrix @ c.relu())
        return lambda h: module.linear(torch.cat([c, h], -1))

    h = _zeros(cell, x) + (0 if h is None else h)
    return _gru(cell, h, gate(cell.update), gate(cell.reset), gate(cell.candidate))


def evolvegcno(cell, a, x, state):
    evolve = cell.evolve
    if cell.evolution == "gru":
        state = weight = evolve(*[cell.weight if state is None else state] * 2)
    else:
        zeros = torch.zeros_like(cell.weight)
        w, h, c = (part.flatten() for part in state or (cell.weight, zeros, zeros))
        sums = (
            w @ evolve.weight_x + h @ evolve.weight_h + (0 if evolve.bias is None else evolve.bias)
        )
        i, f, candidate, o = sums.chunk(4)
        c = sigmoid(f) * c + sigmoid(i) * tanh(candidate)
        weight = (sigmoid(o) * tanh(c)).view_as(zeros)
        state = weight, weight, c.view_as(zeros)
    return _normalized(cell, a) @ x @ weight + (0 if cell.bias is None else cell.bias), state


def step(cell, edges, x, state=None, weight=None):
    formula = globals()[type(cell).__name__.lower()]
    return formula(cell, adjacency(cell, edges, weight, x.shape[-2]), x, state)


def loop(step, cell, edges, xs, state=None, weight=None):
    """Takes what GNNRecurrence does, with edge lists for graphs."""
    ys = []
    for t, x in enumerate(xs.unbind(-3)):
        varies = isinstance(weight, list) or (weight is not None and weight.ndim == 2)
        now = edges[t] if isinstance(edges, list) else edges
        y, state = step(cell, now, x, state, weight[t] if varies else weight)
        ys.append(y)
    return torch.stack(ys, -3), state
