"""What a jit function does in Python means what it means eagerly, or is refused."""

import array
import contextlib
import contextvars
import datetime
import itertools
import numbers
import os
import queue
import random
import time
import types

import gnnc
import numpy as np
import pytest
import torch
from support import assert_close
from torch import nn

X = torch.arange(4.0)
_COUNT, _last = np.zeros(1), None


@pytest.mark.parametrize(
    "value", [X, nn.Parameter(X), X.numpy(), X[0], 2.5, 3], ids=lambda x: type(x).__name__
)
def test_tests_of_type(value):
    kinds = (torch.Tensor, nn.Parameter, np.ndarray, float, int, numbers.Real, tuple)

    def f(x, value):
        answers = [isinstance(each, kind) for each in (value, value * 2) for kind in kinds]
        answers += [torch.is_tensor(value), np.isscalar(value), isinstance(x.shape[0], int)]
        return x * sum(answer << at for at, answer in enumerate(answers))

    x = X.numpy() if isinstance(value, np.ndarray) else X
    assert gnnc.jit(f)(x, value).tolist() == f(x, value).tolist()


def _counting():
    calls = 0

    def count():
        nonlocal calls
        calls += 1
        return calls

    return count


def _set_global():
    global _last
    _last = object()
    return 1


@pytest.mark.parametrize(
    "draw",
    [
        *(random.random, np.random.rand, np.random.default_rng(0).random, random.Random(0).random),
        *(
            lambda: random.random(),
            lambda: np.random.rand(),
            lambda: np.random.default_rng().random(),
        ),
        *(lambda: time.time(), time.perf_counter, lambda: datetime.datetime.now().second),
        *(lambda: os.urandom(1)[0], lambda held=itertools.count(): next(held)),  # noqa: B008
        *(
            _counting(),
            _set_global,
            [1.0, 2.0, 3.0].pop,
            lambda: np.add(_COUNT, 1, out=_COUNT),
        ),
    ],
)
def test_what_would_stick_at_the_first_call_is_refused(draw):
    f = gnnc.jit(lambda x: x + draw())
    with pytest.raises(TypeError, match="outside the"):
        f(X), f(X)


def test_a_counter_counts_the_calls_that_returned():
    class Stepping(nn.Module):
        calls = 0

        @gnnc.jit
        def forward(self, x):
            self.calls += 1
            return x * self.calls

    module = Stepping()
    assert_close(module(X), X)
    with pytest.raises(TypeError, match="its attribute calls at each call"):
        module(X)
    assert module.calls == 1


def test_what_is_set_up_at_the_first_call_is_kept():
    held = types.SimpleNamespace(table=None, is_first=True)

    @gnnc.jit
    def f(x):
        if held.table is None:
            held.table = np.random.default_rng(0).random(4, "f4")
        scale, held.is_first = 2 if held.is_first else 3, False
        return x * scale + held.table

    for scale in 2, 3, 3, 3:
        assert_close(f(X), X * scale + torch.tensor(held.table))


@pytest.mark.parametrize("x", [X, X.numpy()], ids=["torch", "numpy"])
def test_an_attribute_is_assigned_at_each_call(x):
    class Cell:
        state = None

        @gnnc.jit
        def __call__(self, x):
            self.state = x if self.state is None else self.state + x
            self.last = {"twice": 2 * x, "name": "x"}
            return self.state * 2

    cell = Cell()
    for calls in range(1, 6):
        assert cell(x).tolist() == (2 * calls * x).tolist()
        assert type(cell.state) is type(cell.last["twice"]) is type(x)
        if calls == 3:
            traces = [list(each) for each in Cell.__call__._traces._by_key.values()]
    assert traces == list(Cell.__call__._traces._by_key.values())


def test_state_that_is_made_at_the_first_call_keeps_each_update():
    def momentum(table, held):
        def f(x):
            table.setdefault("m", torch.zeros(4)).mul_(0.9).add_(x)
            held.total = torch.zeros(4) if held.total is None else held.total
            held.total += x
            return table["m"] + held.total

        return f

    plain, fast = (momentum({}, types.SimpleNamespace(total=None)) for _ in range(2))
    fast = gnnc.jit(fast)
    for _ in range(4):
        assert_close(fast(X), plain(X))


def test_assignments_and_caches_that_settle():
    g, module, cache = gnnc.CscGraph.from_edges(np.array([[0], [1]]), 4), nn.Module(), {}

    @gnnc.jit
    def f(g, x):
        module.g, module.x, module.shape, module.mask = g, x, x.shape, torch.ones(1)
        module.act = lambda y: y * module.mask
        if (width := int(x.shape[1])) not in cache:
            cache[width] = np.arange(width, dtype="f4")
        return module.act(module.g.dst(x)) + cache[width]

    for width in 2, 3, 4, 4, 4, 2:
        assert f(g, x := torch.ones(4, width)).tolist() == [[*range(1, width + 1)]]
        assert (module.g is g, module.x is x, module.shape) == (True, True, (4, width))


def test_the_state_behind_methods_is_that_of_each_call():
    class Switch:
        is_on = True

        def __bool__(self):
            return self.is_on

    optimizer, switch = torch.optim.SGD([nn.Parameter(X)], 1.0), Switch()
    schedule, batches = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5), iter([1])

    def f(x, takes=False):
        scale = schedule.get_last_lr()[0] * (2 if switch else 3) * (1 + torch.is_grad_enabled())
        return x * (next(batches) if takes else scale)

    compiled = gnnc.jit(f)
    for step in range(4):
        with torch.set_grad_enabled(step != 2):
            assert_close(compiled(X), f(X))
        optimizer.step(), schedule.step()
        switch.is_on = step > 0
    assert list(batches) == [1]


def test_a_step_cannot_count_in_python_or_in_a_constant():
    def run(make, advance):
        def f(xs):
            held = make()
            return gnnc.scan(lambda h, x: (h + x + advance(held), None), xs[0], xs)

        gnnc.jit(f)(X)

    with pytest.raises(TypeError, match="runs many times"):
        run(list, lambda held: held.append(1) or len(held))
    with pytest.raises(TypeError, match="runs many times"):
        run(lambda: torch.zeros(()), lambda held: held.add_(1))


def test_a_function_that_catches_the_tracers_error_is_refused():
    def f(x):
        with contextlib.suppress(TypeError):
            return x * float(x.sum())
        return x

    with pytest.raises(TypeError, match="no contents"):
        gnnc.jit(f)(X)


def test_a_queue_and_an_edit_of_a_constant_through_numpy_are_refused():
    def edit(x):
        view = (constant := torch.zeros(4)).numpy()
        y = constant + x
        view[0] = 5
        return y

    (waiting := queue.SimpleQueue()).put(2)
    for f, message in (edit, "edited in place"), (lambda x: x * waiting.get(), "from waiting"):
        with pytest.raises(TypeError, match=message):
            gnnc.jit(f)(X)
    assert waiting.qsize() == 1


def test_hooks():
    linear, seen = nn.Linear(4, 1), []
    f = gnnc.jit(lambda x: linear(x))
    f(X)
    with linear.register_forward_hook(lambda module, _, y: setattr(module, "y", y) or y * 2):
        for x in X, -X, 2 * X:
            assert_close(f(x), 2 * linear.y)
            assert_close(linear.y, x @ linear.weight.T + linear.bias)
    with nn.modules.module.register_module_forward_hook(lambda _, __, y: y + 1):
        assert_close(f(X), linear(X))
    with linear.register_forward_hook(lambda _, __, y: seen.append(y)):
        with pytest.raises(TypeError, match="contents of seen"):
            f(X)
        assert seen == []
    assert_close(f(X), linear(X))


def test_a_container_that_is_passed_cannot_be_changed_unseen():
    def replace(p):
        p["w"] = p["w"] - 1
        return p

    assert_close(gnnc.jit(replace)({"w": X})["w"], X - 1)
    with pytest.raises(TypeError, match="contents of p, an argument"):
        gnnc.jit(lambda p: replace(p)["w"])({"w": X})


def test_captured_numbers_are_those_of_each_call():
    table, weights, nested = np.ones(2000), np.ones(4, "f4"), (np.ones((3, 900)),)
    packed, context = array.array("d", [1]), contextvars.ContextVar("rate")
    rates, objects = [1.0] * 300, [types.SimpleNamespace(rate=1.0) for _ in range(300)]
    for read, change in [
        (lambda x: x * float(table[0]), lambda: table.fill(7)),
        (lambda x: x if table[1:].max() > 8 else -x, lambda: table.fill(9)),
        (lambda x: x * weights * weights[:2].item(1), lambda: weights.fill(7)),
        (lambda x: x * float(nested[0][1, 2]), lambda: nested[0].fill(7)),
        (
            lambda x: weights.fill(7) or x * weights + len(rates),
            lambda: (weights.fill(5), rates.append(1.0)),
        ),
        (lambda x: x * float(np.asarray(table)[3]), lambda: table.fill(2)),
        (lambda x: x * packed[0], lambda: packed.__setitem__(0, 7)),
        (lambda x: x * context.get(1), lambda: context.set(7)),
        (lambda x: x * rates[5], lambda: rates.__setitem__(5, 7.0)),
        (lambda x: x * objects[280].rate, lambda: setattr(objects[280], "rate", 7.0)),
    ]:
        f, x = gnnc.jit(read), X.numpy()
        before = f(x)
        change()
        assert before.tolist() != f(x).tolist() == read(x).tolist()


def test_an_array_that_only_meets_traced_values_is_not_compared():
    w = np.ones((200, 4, 4), "f4")
    f = gnnc.jit(lambda x: w[0].T @ x * w.shape[1])
    f(X.numpy())
    traces = [list(each) for each in f._traces._by_key.values()]
    w *= 2
    assert f(X.numpy()).tolist() == [48] * 4
    assert traces == list(f._traces._by_key.values())


def test_a_comparison_of_counts_serves_all_with_its_outcome(tmp_path):
    f = gnnc.jit(lambda x: x * 2 if x.shape[0] > 3 else -x)
    for rows in 5, 9, 3, 2:
        assert_close(f(x := torch.ones(rows, 2)), f.__wrapped__(x))
    assert [len(each) for each in f._traces._by_key.values()] == [2]
    f.export(tmp_path / "f.gnnc", torch.ones(5, 2))
    assert gnnc.load(tmp_path / "f.gnnc")(torch.ones(7, 2)).sum() == 28
    with pytest.raises(ValueError, match="3"):
        gnnc.load(tmp_path / "f.gnnc")(torch.ones(3, 2))
