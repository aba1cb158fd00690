"""A seeded generator of message programs, as Python source.

Programs are well conditioned, so that any difference between targets is a fault:

- Values stay near 1: sums are rescaled, and long products are squashed.
- Inputs are continuous, so two values tie only if they are the same function of the inputs, and
  then the gradient does not depend on which wins. Deliberate ties are between exact values.
- Kinks and comparisons of rounded values appear only in float64, where none is hit by chance.

`python random_programs.py SEED TARGET` prints the smallest part of a program that still fails.
"""

import dataclasses
import math
import multiprocessing
import re
import sys
import textwrap
from typing import NamedTuple

import gnnc
import numpy as np
import torch
from support import (
    LAYOUTS,
    assert_close,
    awkward_edges,
    results_and_gradients,
    sorted_graph,
    tf32_allowed,
)

TOLERANCE = {"float64": 1e-9, "float32": 1e-4, "tf32": 2e-2, "float16": 2e-2}
PRECISIONS = ("float64", "float32", "float64", "tf32", "float64", "float32", "float16", "tf32")
WIDTHS = (1, 2, 3, 4, 5, 8, 12, 16, 19, 32, 40, 64, 100, 128)
TABLE_ROWS = 6


class Link(NamedTuple):
    """A graph's expression, and the names of what its sources, destinations and edges count."""

    code: str
    src: str
    dst: str
    edges: str


LINKS = (
    *[Link("g", "nodes", "nodes", "edges")] * 5,
    Link("g.reverse()", "nodes", "nodes", "edges"),
    Link("g.add_self_loops(replace=True)", "nodes", "nodes", "looped edges"),
    Link("other", "nodes", "nodes", "other edges"),
    Link("block", "nodes", "block nodes", "block edges"),
)
SMOOTH = (
    "gnnc.tanh({})",
    "gnnc.sigmoid({})",
    "gnnc.silu({})",
    "gnnc.softplus({})",
    "gnnc.sin({})",
    "gnnc.cos({})",
    "gnnc.exp(-{} ** 2)",
    "gnnc.log(1 + {} ** 2)",
    "gnnc.sqrt(1 + {} ** 2)",
    "0.5 - {}",
    "scale * {}",
)
KINKED = ("gnnc.relu({})", "gnnc.leaky_relu({}, 0.2)", "abs({})", "gnnc.clip({}, -0.61, 0.83)")


@dataclasses.dataclass(frozen=True)
class Value:
    """`rows` names what the first axis counts, if anything. An input has no `code`."""

    name: str
    rows: str | None
    shape: tuple[int, ...]
    code: str | None = None
    kind: str = "normal"
    order: float = 1  # roughly, its degree as a polynomial in values near 1

    def __str__(self):
        return self.name

    @property
    def is_continuous(self):
        return self.kind in ("normal", "weight")

    @property
    def operands(self):
        return set(re.findall(r"\bv\d+\b", self.code or ""))


def structure(seed):
    """The graphs, and the count of each kind of row."""
    rng = np.random.default_rng([seed, 0])
    nodes, hub = (150, 1200) if seed % 3 == 0 else (37, 0)

    def graph(destinations, count, hub=0):
        edges = (
            awkward_edges(rng, nodes, destinations, count, hub)
            if count
            else torch.zeros(2, 0).long()
        )
        edges = edges.int() if rng.random() < 0.4 else edges
        if rng.random() < 0.4:
            return sorted_graph(edges, nodes, destinations)
        return gnnc.CscGraph.from_edges(edges, (nodes, destinations))

    graphs = {
        "g": graph(nodes, 3 * nodes, hub),
        "other": graph(nodes, 0 if seed % 5 == 0 else 90),
        "block": graph(11, 70, hub),
        # The fourth of its five graphs has no nodes.
        "pool": gnnc.CscGraph.from_batch(torch.tensor(np.sort(rng.choice([0, 1, 2, 4], nodes))), 5),
    }
    counts = {
        "nodes": nodes,
        "edges": graphs["g"].num_edges,
        "looped edges": graphs["g"].add_self_loops(replace=True).num_edges,
        "other edges": graphs["other"].num_edges,
        "block nodes": 11,
        "block edges": graphs["block"].num_edges,
        "graphs": 5,
        "picks": 23,
    }
    return graphs, counts


@dataclasses.dataclass(frozen=True)
class Program:
    seed: int
    precision: str
    values: tuple[Value, ...]
    results: tuple[str, ...]
    inner_gradient: bool

    @property
    def inputs(self):
        return [value for value in self.values if value.code is None]

    def source(self):
        body = "".join(f"{v} = {v.code}\n" for v in self.values if v.code)
        varied = [v.name for v in self.inputs if v.is_continuous][:2]
        if self.inner_gradient and varied:
            names, positions = ", ".join(varied), tuple(range(len(varied)))
            body += "return " + " + ".join(f"gnnc.sin({r}).sum()" for r in self.results)
            body = f"def inner({names}):\n{textwrap.indent(body, '    ')}\n"
            body += f"return gnnc.grad(inner, argnums={positions})({names})"
        else:
            body += f"return {', '.join(self.results)},"
        names = ", ".join(["g, other, block, pool, key, scale", *map(str, self.inputs)])
        notes = "".join(f"# {v}: {v.kind}, {v.rows} x {v.shape}\n" for v in self.inputs)
        return f"def program({names}):\n{textwrap.indent(notes + body, '    ')}\n"

    def _array(self, value, counts):
        rng = np.random.default_rng([self.seed, 1, int(value.name[1:])])
        shape = (counts[value.rows], *value.shape) if value.rows else value.shape
        if value.kind == "mask":
            return torch.tensor(rng.random(shape) < 0.6)
        if value.kind.endswith("ids"):
            top = counts["nodes"] if value.kind == "node ids" else TABLE_ROWS
            return torch.tensor(rng.integers(0, top - 1, shape))
        data = rng.integers(-2, 3, shape) / 4 if value.kind == "tied" else rng.normal(size=shape)
        if value.kind == "weight":
            data = data / math.sqrt(shape[-2])
        dtype = getattr(torch, self.precision.replace("tf32", "float32"))
        # Inputs without gradients leave parts of the backward pass out.
        return torch.tensor(data, dtype=dtype, requires_grad=bool(rng.random() < 0.85))

    def _function_and_arguments(self):
        scope = {"gnnc": gnnc}
        exec(self.source(), scope)
        graphs, counts = structure(self.seed)
        arrays = [self._array(value, counts) for value in self.inputs]
        return scope["program"], [*graphs.values(), torch.tensor([self.seed, 7]), 0.75, *arrays]

    def check(self, target):
        """Compares results and gradients with the reference's."""
        function, arguments = self._function_and_arguments()
        layout = LAYOUTS[self.seed % 7] if self.seed % 7 < len(LAYOUTS) else "contiguous"
        expected = results_and_gradients(function, "reference", arguments, torch.float64)
        with tf32_allowed(self.precision == "tf32"):
            actual = results_and_gradients(function, target, arguments, layout=layout)
        for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
            assert wanted.isfinite().all(), f"the reference's array {position} is not finite"
            assert_close(got, wanted, TOLERANCE[self.precision])

    @property
    def is_smooth(self):
        return self.precision != "float64" and "stop_gradient" not in self.source()

    def check_slope(self, step=1e-6):
        """Compares the reference's gradient with a central difference in one random direction."""
        function, arguments = dataclasses.replace(
            self, precision="float64"
        )._function_and_arguments()
        compiled, rng = gnnc.jit(function, target="reference"), np.random.default_rng(self.seed)
        fixed, arrays = arguments[: -len(self.inputs)], arguments[-len(self.inputs) :]
        directions = [
            torch.tensor(rng.normal(size=x.shape)) if value.is_continuous else None
            for value, x in zip(self.inputs, arrays, strict=True)
        ]

        def along(distance):
            pairs = zip(arrays, directions, strict=True)
            results = compiled(*fixed, *(x if d is None else x + distance * d for x, d in pairs))
            return torch.cat([result.flatten() for result in results])

        distance = torch.zeros((), dtype=torch.float64, requires_grad=True)
        results = along(distance)
        weights = torch.tensor(rng.normal(size=results.shape))
        (slope,) = torch.autograd.grad(results, distance, weights)
        terms = weights * (along(distance + step) - along(distance - step)) / (2 * step)
        assert abs(slope - terms.sum()) <= 1e-6 * (1 + terms.norm())

    def returning(self, *results):
        needed = set(results)
        for value in reversed(self.values):
            if value.name in needed:
                needed |= value.operands
        kept = tuple(value for value in self.values if value.name in needed)
        return dataclasses.replace(self, values=kept, results=results)

    def smaller(self):
        """Programs with fewer results, or with an input in place of a computed value."""
        computed = [value for value in self.values if value.code]
        if self.inner_gradient:
            yield dataclasses.replace(self, inner_gradient=False)
        yield from (self.returning(v.name) for v in computed if (v.name,) != self.results)
        for result in self.results if len(self.results) > 2 else ():
            yield self.returning(*(other for other in self.results if other != result))
        for cut in reversed(computed):
            values = tuple(
                dataclasses.replace(v, code=None) if v is cut else v for v in self.values
            )
            yield dataclasses.replace(self, values=values).returning(*self.results)


class Generator:
    """Each step takes a value, and returns a new one, or None if it does not apply."""

    def __init__(self, seed):
        self.seed = seed
        self.rng = np.random.default_rng([seed, 2])
        self.precision = PRECISIONS[seed % len(PRECISIONS)]
        self.has_kinks = self.precision == "float64"
        # In these precisions, products that are not thin run on tensor cores.
        self.is_rounded = self.precision in ("tf32", "float16")
        self.widths = WIDTHS[6:-1] if self.is_rounded and self.chance(0.8) else WIDTHS
        self.values = []
        self.pool = []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return self.rng.random() < probability

    def add(self, rows, shape, code=None, **more):
        self.values.append(Value(f"v{len(self.values)}", rows, tuple(shape), code, **more))
        return self.values[-1]

    def like(self, x, code, **more):
        return self.add(x.rows, x.shape, code, **({"order": x.order} | more))

    def reshaped(self, x, shape, code):
        return self.add(x.rows, shape, code, order=x.order)

    def moved(self, x, rows, code):
        return self.add(rows, x.shape, code, order=x.order)

    def link(self, **ends):
        fitting = [k for k in LINKS if all(getattr(k, end) == r for end, r in ends.items())]
        return self.pick(fitting) if fitting else None

    def thinned(self, shape):
        return tuple(1 if self.chance(0.3) else size for size in shape)

    def partner(self, rows, shape):
        """A value of this shape: an earlier one, one gathered from nodes, or a new input."""
        link = self.link(edges=rows)
        options = [(v, None) for v in self.pool if (v.rows, v.shape) == (rows, shape)]
        for end in ("src", "dst") if link else ():
            options += [
                (v, end) for v in self.pool if (v.rows, v.shape) == (getattr(link, end), shape)
            ]
        if not options or self.chance(0.2):
            end = self.pick([None, "src", "dst"]) if link else None
            options = [(self.add(getattr(link, end) if end else rows, shape), end)]
        value, end = self.pick(options)
        return self.moved(value, rows, f"{link.code}.{end}({value})") if end else value

    def mask(self, x):
        if self.has_kinks and self.chance(0.4):
            return f"{self.partner(x.rows, x.shape)} > 0.137"
        return self.add(x.rows, self.thinned(x.shape), kind="mask").name

    def maybe_masked(self, x):
        return f", where={self.mask(x)}" if self.chance(0.25) else ""

    def gather(self, x):
        end = self.pick(["src", "src", "dst"])
        if link := self.link(**{end: x.rows}):
            return self.moved(x, link.edges, f"{link.code}.{end}({x})")

    def reduce(self, x):
        if not (link := self.link(edges=x.rows)):
            return None
        name = self.pick(["sum", "sum", "mean", *(["max", "min", "std"] * self.has_kinks)])
        if name == "std":
            # Equal messages would put it at the root's kink.
            x = self.like(x, f"{x} + {self.add(x.rows, x.shape)}")
        ties = ', ties="share"' if name in ("max", "min") and self.chance(0.5) else ""
        code = f"{link.code}.{name}({x}{ties}{self.maybe_masked(x)})"
        if name == "sum":
            code += f" / ({link.code}.in_degree() + 1)[:{', None' * len(x.shape)}]"
        return self.moved(x, link.dst, code)

    def as_scores(self, x):
        """A term that all of a node's scores share has a gradient of 0, but only by cancelling."""
        return self.like(x, f"{x} * {self.add(x.rows, x.shape)}") if self.is_rounded else x

    def softmax(self, x):
        if link := self.link(edges=x.rows):
            x = self.as_scores(x)
            return self.like(x, f"{link.code}.softmax({x}{self.maybe_masked(x)})", order=0)

    def attend(self, x):
        if not x.shape or not (link := self.link(edges=x.rows)):
            return None
        shape = (*x.shape[:-1], 1)
        code = f"({x} * {self.partner(x.rows, x.shape)}).mean(-1, keepdims=True)"
        score = self.as_scores(self.add(x.rows, shape, code))
        alpha = self.like(score, f"{link.code}.softmax({score}{self.maybe_masked(score)})")
        if self.chance(0.3):
            alpha = self.dropout(alpha)
        messages = x if self.chance(0.5) else self.partner(x.rows, x.shape)
        return self.moved(messages, link.dst, f"{link.code}.sum({alpha} * {messages})")

    def tie(self, x):
        if not (link := self.link(dst=x.rows)):
            return None
        sources, edges = (self.add(r, x.shape, kind="tied") for r in (link.src, link.edges))
        messages = f"{link.code}.src({sources}){self.pick(['', f' + {edges}', f' * {edges}'])}"
        name, ties = self.pick(["max", "min"]), self.pick(["first", "share"])
        return self.like(x, f'{x} + {link.code}.{name}({messages}, ties="{ties}")')

    def activate(self, x):
        code = self.pick(KINKED if self.has_kinks and self.chance(0.4) else SMOOTH)
        return self.like(x, code.format(x))

    def combine(self, x):
        if self.chance(0.25):
            y = self.add(None, self.thinned(x.shape)[self.rng.integers(len(x.shape) + 1) :])
        else:
            y = self.partner(x.rows, self.thinned(x.shape) if self.chance(0.3) else x.shape)
        codes = ["{} + {}", "{} - {}", "{} * {}", "{} * {}", "{} / (1 + {} ** 2)"]
        codes += ["gnnc.maximum({}, {})", "gnnc.minimum({}, {})"] * self.has_kinks
        code = self.pick(codes)
        order = x.order + y.order if " * " in code else max(x.order, y.order) + 0.25
        return self.like(x, code.format(x, y), order=order)

    def select(self, x):
        return self.like(x, f"gnnc.where({self.mask(x)}, {x}, {self.partner(x.rows, x.shape)})")

    def dropout(self, x):
        return self.like(x, f"gnnc.dropout({x}, 0.25, key=key)")

    def linear(self, x):
        if not x.shape:
            return None
        width = self.pick(self.widths)
        if self.chance(0.3):
            weight = f"{self.add(None, (width, x.shape[-1]))}.T / {math.sqrt(x.shape[-1]):.2f}"
        else:
            weight = self.add(None, (x.shape[-1], width), kind="weight")
        bias = f" + {self.add(None, (width,))}" if self.chance(0.4) else ""
        return self.reshaped(x, (*x.shape[:-1], width), f"{x} @ {weight}{bias}")

    def network(self, x):
        if hidden := self.linear(self.concat(x) or x):
            return self.linear(self.activate(hidden))

    def edge_product(self, x):
        """A product that cannot move to the nodes."""
        if len(x.shape) != 1:
            return self.reshape(x)
        if x := x if self.link(edges=x.rows) else self.gather(x):
            link = self.link(edges=x.rows)
            other = f"{link.code}.dst({self.add(link.dst, x.shape)})"
            return self.linear(self.activate(self.like(x, f"{x} + {other}")))

    def typed_linear(self, x):
        if len(x.shape) != 1:
            return None
        width, ids = self.pick(WIDTHS[:7]), self.add(x.rows, (), kind="ids")
        weight = self.add(None, (TABLE_ROWS, x.shape[0], width), kind="weight")
        return self.reshaped(x, (width,), f'gnnc.einsum("ri,rio->ro", {x}, {weight}[{ids}])')

    def contract_heads(self, x):
        if len(x.shape) != 2:
            return None
        width = self.pick(WIDTHS[:6])
        weight = self.add(None, (*x.shape, width), kind="weight")
        return self.reshaped(x, (x.shape[0], width), f'gnnc.einsum("rhi,hio->rho", {x}, {weight})')

    def outer(self, x):
        if len(x.shape) == 1 and x.shape[0] <= 8:
            y = self.partner(x.rows, (self.pick(WIDTHS[:7]),))
            code = f"{x}[:, :, None] * {y}[:, None]"
            return self.add(x.rows, x.shape + y.shape, code, order=x.order + y.order)

    def reshape(self, x):
        size = math.prod(x.shape)
        heads = self.pick([h for h in range(1, 9) if size % h == 0])
        shape = (size,) if len(x.shape) != 1 else (heads, size // heads)
        return self.reshaped(x, shape, f"{x}.reshape({self.pick([-1, f'{x}.shape[0]'])}, *{shape})")

    def slice(self, x):
        if not x.shape:
            return None
        axis = int(self.rng.integers(len(x.shape)))
        start = int(self.rng.integers(x.shape[axis]))
        stop = int(self.rng.integers(start, x.shape[axis])) + 1
        entry, kept = (start, ()) if self.chance(0.2) else (f"{start}:{stop}", (stop - start,))
        shape = (*x.shape[:axis], *kept, *x.shape[axis + 1 :])
        return self.reshaped(x, shape, f"{x}[{':, ' * (axis + 1)}{entry}]")

    def concat(self, x):
        if not x.shape or math.prod(x.shape) > 64:
            return None
        axis, parts = int(self.rng.integers(len(x.shape))), [x]
        for _ in range(self.pick([1, 1, 2])):
            size = self.pick([x.shape[axis], x.shape[axis], 1, 3])
            part = self.partner(x.rows, (*x.shape[:axis], size, *x.shape[axis + 1 :]))
            parts.insert(self.rng.integers(len(parts) + 1), part)
        shape = (*x.shape[:axis], sum(p.shape[axis] for p in parts), *x.shape[axis + 1 :])
        code = f"gnnc.concat([{', '.join(map(str, parts))}], {axis + 1})"
        return self.add(x.rows, shape, code, order=max(part.order for part in parts))

    def collapse(self, x):
        if not x.shape:
            return None
        axes = self.pick([(1,), (len(x.shape),), tuple(range(1, len(x.shape) + 1))])
        name, keep = (
            self.pick(["sum", "mean", *(["max", "min"] * self.has_kinks)]),
            self.chance(0.6),
        )
        shape = [1 if i in axes else n for i, n in enumerate(x.shape, 1) if keep or i not in axes]
        code = f"{x}.{name}({axes}, keepdims={keep})"
        if name == "sum":
            code += f" / {math.prod(x.shape[axis - 1] for axis in axes)}"
        return self.reshaped(x, shape, code)

    def normalize(self, x):
        codes = ["{0} - {0}.mean(0)", *(["{0} - {0}.max(0)"] * self.has_kinks)]
        if x.shape:
            codes += [
                f"gnnc.log_softmax({{0}}, axis={self.rng.integers(len(x.shape)) + 1})",
                "{0} * gnnc.rsqrt(1 + ({0} * {0}).mean(-1, keepdims=True))",
            ]
        return self.like(x, self.pick(codes).format(x), order=x.order + 0.5)

    def look_up(self, x):
        if x.rows == "nodes" and self.chance(0.5):
            rows = self.pick(["picks", "edges", "nodes"])
            return self.moved(x, rows, f"{x}[{self.add(rows, (), kind='node ids')}]")
        table, ids = self.add(None, (TABLE_ROWS, *x.shape)), self.add(x.rows, (), kind="ids")
        return self.like(x, f"{x} {self.pick('+*')} {table}[{ids}]", order=x.order + 1)

    def change_rows(self, x):
        """To a block's destinations, to a batch's graphs and back, or to the looped graph."""
        if x.rows == "nodes" and self.chance(0.4):
            return self.moved(x, "block nodes", f"{x}[: block.num_dst_nodes]")
        if x.rows == "nodes":
            name = self.pick(["mean", *(["max"] * self.has_kinks)])
            return self.moved(x, "graphs", f"pool.{name}(pool.src({x}))")
        if x.rows == "graphs":
            return self.moved(x, "nodes", f"pool.dst({x})")
        if x.rows == "edges":
            fill = self.pick([0.5, f"g.mean({x})"])
            code = f"g.add_self_loops(replace=True).edge_data(g.edge({x}), fill={fill})"
            return self.moved(x, "looped edges", code)

    def along_last_axis(self, x):
        if x.rows == "nodes" and len(x.shape) == 1:
            return self.like(x, f"g.mean(g.src({x}.T, axis=1), axis=1).T")

    def detach(self, x):
        # A detached value may tie with itself, and then the winner decides the gradient.
        return self.like(x, f"{x} + gnnc.stop_gradient({x} * {self.add(x.rows, x.shape)}) / 2")

    def program(self):
        frequencies = {
            self.gather: 9,
            self.reduce: 6,
            self.combine: 6,
            self.activate: 4,
            self.linear: 4,
            self.edge_product: 14 if self.is_rounded else 2,
            self.attend: 3,
            self.change_rows: 2,
            self.collapse: 2,
            self.concat: 2,
            self.network: 2,
            self.reshape: 2,
            self.slice: 2,
            self.softmax: 2,
        }
        rare = self.tie, self.select, self.dropout, self.typed_linear, self.contract_heads
        rare += self.outer, self.normalize, self.look_up, self.along_last_axis, self.detach
        steps = [*(step for step, count in frequencies.items() for _ in range(count)), *rare]

        width = self.pick(self.widths)
        self.pool = [
            self.add("nodes", (self.pick([2, 3, 4]), width) if self.chance(0.3) else (width,))
        ]
        length = self.rng.integers(5, 15)
        while len(self.pool) < length:
            x = self.pool[-1] if self.chance(0.75) else self.pick(self.pool)
            if y := self.pick(steps)(x):
                self.pool.append(y if y.order < 3 else self.like(y, f"gnnc.tanh({y} / 2)", order=1))

        used = set().union(*(value.operands for value in self.values))
        results, inner_gradient = [], self.chance(0.2)
        # A hub's sum is too large to take the sine of.
        reducer = "mean" if inner_gradient else "sum"
        for value in self.pool:
            if value.name not in used or (value.code and self.chance(0.05)):
                link = self.link(edges=value.rows)
                if link and self.chance(0.7):
                    value = self.moved(value, link.dst, f"{link.code}.{reducer}({value}) / 8")
                results.append(value.name)
        whole = Program(self.seed, self.precision, tuple(self.values), (), inner_gradient)
        return whole.returning(*results)


def generate(seed):
    return Generator(seed).program()


def _quietly_check(program, target):
    sys.stderr = None
    program.check(target)


def _fails(program, target):
    """In a process of its own, since the failure may be a crash."""
    child = multiprocessing.get_context("fork").Process(
        target=_quietly_check, args=(program, target)
    )
    child.start()
    child.join()
    return child.exitcode != 0


def shrink(program, target):
    while smaller := next((p for p in program.smaller() if _fails(p, target)), None):
        program = smaller
    return program


if __name__ == "__main__":
    smallest = shrink(generate(int(sys.argv[1])), sys.argv[2])
    print(smallest.precision, smallest.source(), sep="\n", flush=True)
    smallest.check(sys.argv[2])
