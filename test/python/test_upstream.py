"""Programs that mix gnn ops with upstream's, checked against NumPy and torch."""

import re

import numpy as np
import pytest
import torch
from mlir_support import compiled, edges_and_graph, optimised, refusal, summed


def random(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def function(signature, body, name="f"):
    """`gnn.tf32 = false` changes nothing, but makes a program of a function without gnn ops."""
    return f"func.func @{name}{signature} attributes {{gnn.tf32 = false}} {{ {body} }}"


@pytest.fixture
def call(tmp_path, device):
    def call(source, *arguments, name=None):
        program = compiled(source, tmp_path)
        placed = [torch.tensor(x).to(device) if isinstance(x, np.ndarray) else x for x in arguments]
        results = (program[name] if name else program)(*placed)
        is_one = isinstance(results, torch.Tensor)
        return results.cpu().numpy() if is_one else [y.cpu().numpy() for y in results]

    return call


def close(actual, expected, tolerance=2e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


LAYER = """
!g = !gnn.graph<i64, mapped>
!x = tensor<?x3xf32>
!h = tensor<?x2xf32>
func.func private @dense(%x: !x) -> !h {
  %w = arith.constant dense<[[1.0, -2.0], [0.5, 3.0], [-1.0, 0.25]]> : tensor<3x2xf32>
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : !x
  %empty = tensor.empty(%n) : !h
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !h) -> !h
  %h = linalg.matmul ins(%x, %w : !x, tensor<3x2xf32>) outs(%zeros : !h) -> !h
  return %h : !h
}
func.func private @spread(%g: !g, %h: !h) -> !h {
  %messages = gnn.gather src %g, %h : !g, !h -> !h
  %squares = arith.mulf %messages, %messages fastmath<fast> : !h
  %sums = gnn.reduce sum dst %g, %squares : !g, !h -> !h
  %y = math.tanh %sums : !h
  return %y : !h
}
func.func @layer(%g: !g, %x: !x MARK) -> !h {
  %h = func.call @dense(%x) : (!x) -> !h
  %once = func.call @spread(%g, %h) : (!g, !h) -> !h
  %twice = func.call @spread(%g, %once) : (!g, !h) -> !h
  return %twice : !h
}
func.func @unrelated(%a: i16, %b: memref<i16>) {
  memref.store %a, %b[] : memref<i16>
  "other.op"() : () -> ()
  return
}
"""


def layer(edges, x):
    h = x @ torch.tensor([[1.0, -2.0], [0.5, 3.0], [-1.0, 0.25]])
    for _ in range(2):
        h = summed(edges, h[edges[0]] ** 2, len(x)).tanh()
    return h


def test_calls_constants_and_products_join_a_program(call, device):
    (edges, g), x = edges_and_graph(device), 0.2 * random(9, 3)
    close(call(LAYER.replace("MARK", ""), g, x), layer(edges, torch.tensor(x)))
    fused = optimised(LAYER.replace("MARK", ""), "--gnn-fuse", "--allow-unregistered-dialect")
    assert fused.count("gnn.aggregate") <= 3
    assert re.findall(r"func.func.* @(\w+)", fused) == ["layer", "unrelated"]


def test_gradients_pass_through_upstream_ops(tmp_path):
    (edges, g), x = edges_and_graph("cpu"), torch.tensor(0.2 * random(9, 3))
    program = compiled(LAYER.replace("MARK", "{gnn.differentiable}"), tmp_path)
    saved = program["layer_forward"](g, x)
    gradient = program["layer_backward"](g, x, *saved, torch.ones(9, 2))
    close(gradient, torch.func.grad(lambda x: layer(edges, x).sum())(x))


def generic(maps, kinds, inputs, output, body, element="f32"):
    """A function of one `linalg.generic`, whose last argument is its initial result."""
    dims = ", ".join("abcd"[: len(kinds)])
    types = [f"tensor<{shape}{element}>" for shape in (*inputs, output)]
    names = [f"%t{at}" for at in range(len(types))]
    iterators = [{"p": '"parallel"', "r": '"reduction"'}[kind] for kind in kinds]
    return function(
        f"({', '.join(map(': '.join, zip(names, types, strict=True)))}) -> {types[-1]}",
        f"""%all = linalg.generic {{
          indexing_maps = [{", ".join(f"affine_map<({dims}) -> ({each})>" for each in maps)}],
          iterator_types = [{", ".join(iterators)}]}}
          ins({", ".join(names[:-1])} : {", ".join(types[:-1])}) outs({names[-1]} : {types[-1]}) {{
        ^bb0({", ".join(f"%{name}: {element}" for name in "xyz"[: len(inputs)] + "o")}):
          {body.replace(";", f" : {element}{chr(10)}")}
          linalg.yield %r : {element}
        }} -> {types[-1]}
        return %all : {types[-1]}""",
    )


PRODUCT = "%p = arith.mulf %x, %y; %r = arith.addf %o, %p;"
SIZES = {"a": 5, "b": 3, "c": 4, "d": 2}


@pytest.mark.parametrize(
    ("formula", "dynamic", "op"),
    [
        ("ac,cb->ab", "a", "gnn.linear"),
        ("bc,ac->ba", "a", "gnn.linear"),
        ("adc,cb->bad", "a", "gnn.linear"),
        ("ab,ac->cb", "a", "gnn.outer_sum"),
        ("adb,dac->bc", "a", "gnn.outer_sum"),
        ("ac,cb->ab", "abc", "gnn.collapse"),
        ("abc,acd->abd", "a", "gnn.collapse"),
        ("ab,b->a", "a", "gnn.collapse"),
        ("ab,ab->", "ab", "gnn.collapse"),
    ],
)
def test_contractions(call, formula, dynamic, op):
    parts = re.split(",|->", formula)
    shapes = ["".join("?x" if dim in dynamic else f"{SIZES[dim]}x" for dim in p) for p in parts]
    kinds = ["p" if dim in parts[-1] else "r" for dim in sorted(set("".join(parts)))]
    source = generic([", ".join(part) for part in parts], kinds, shapes[:-1], shapes[-1], PRODUCT)
    x, y, start = (random(*(SIZES[dim] for dim in part)) for part in parts)
    close(call(source, x, y, start), start + np.einsum(formula, x, y))
    assert op in optimised(source, "--convert-upstream-to-gnn")


@pytest.mark.parametrize("rows", [0, 4])
@pytest.mark.parametrize(
    ("combiner", "ufunc"),
    [("maximumf", np.maximum), ("minimumf", np.minimum), ("maxnumf", np.fmax), ("addf", np.add)],
)
def test_a_reduction_starts_from_its_output(call, combiner, ufunc, rows):
    source = generic(["a, b", "0, b"], "rp", ["?x4x"], "1x4x", f"%r = arith.{combiner} %x, %o;")
    x, start = -np.abs(random(rows, 4)), np.float32([[-np.inf, 5, -9, np.nan]])
    x[:1, 2] = x[:, 3] = np.nan
    close(call(source, x, start), ufunc.reduce(np.concatenate([start, x]), keepdims=True))


def test_a_generic_transposes_stretches_and_reads_its_output(call):
    body = "%s = arith.subf %x, %y; %r = math.fma %s, %o, %x;"
    source = generic(["b, a", "a, 0", "a, b"], "pp", ["3x?x", "?x1x"], "?x3x", body)
    x, y, start = random(3, 5), random(5, 1), random(5, 3)
    close(call(source, x, y, start), (x.T - y) * start + x.T)


def test_a_product_may_have_more_terms_than_a_tensor_has_elements():
    x, w = "tensor<100000x256xf32>", "tensor<256x256xf32>"
    body = f"%y = linalg.matmul ins(%x, %w : {x}, {w}) outs(%x : {x}) -> {x}  return %y : {x}"
    source = function(f"(%x: {x}, %w: {w}) -> {x}", body)
    assert "gnn.linear" in optimised(source, "--convert-upstream-to-gnn")


@pytest.mark.parametrize(("op", "ufunc"), [("maxnumf", np.fmax), ("minnumf", np.fmin)])
def test_nan_loses_to_a_number_in_half_precision(call, op, ufunc):
    x, y, v = np.float16([1, np.nan, 3, 7]), np.float16([2, 5, np.nan, 4]), "tensor<?xf16>"
    source = function(f"(%x: {v}, %y: {v}) -> {v}", f"%z = arith.{op} %x, %y : {v} return %z : {v}")
    np.testing.assert_array_equal(call(source, x, y), ufunc(x, y))


def test_half_precision_is_computed_in_float32(call):
    source = function(
        "(%x: tensor<?x64xf16>, %w: tensor<64x8xf16>, %y: tensor<?x8xf32>) -> tensor<?x8xf16>",
        """%p = linalg.matmul ins(%x, %w : tensor<?x64xf16>, tensor<64x8xf16>)
            outs(%y : tensor<?x8xf32>) -> tensor<?x8xf32>
        %r = arith.truncf %p : tensor<?x8xf32> to tensor<?x8xf16>
        return %r : tensor<?x8xf16>""",
    )
    x, w, y = random(5, 64, dtype=np.float16), random(64, 8, dtype=np.float16), random(5, 8)
    close(call(source, x, w, y), x.astype(float) @ w.astype(float) + y, 1e-3)


X = np.float32([1.5, -2.25, np.nan, 7, -7, 0.5, 3, 9])
Y = np.float32([0.5, np.nan, 2, -2, 2, 0.5, 1e-3, 4])
SCALAR_OPS = {
    "arith.maxnumf %x, %y": np.fmax(X, Y),
    "arith.minnumf %x, %y": np.fmin(X, Y),
    "arith.remf %x, %y": np.fmod(X, Y),
    "math.atan2 %x, %y": np.arctan2(X, Y),
    "math.fma %x, %y, %x": X * Y + X,
    "math.exp2 %x": np.exp2(X),
    "math.tan %x": np.tan(X),
}


def test_scalar_ops(call):
    names = [f"%r{at}" for at in range(len(SCALAR_OPS))]
    types = ", ".join(["!v"] * len(names))
    lines = [f"{name} = {op} : !v" for name, op in zip(names, SCALAR_OPS, strict=True)]
    body = " ".join([*lines, f"return {', '.join(names)} : {types}"])
    source = "!v = tensor<?xf32> " + function(f"(%x: !v, %y: !v) -> ({types})", body)
    close(call(source, X, Y), list(SCALAR_OPS.values()))


def test_gradients_of_scalar_ops(tmp_path):
    source = """!v = tensor<?xf32>
    func.func @f(%x: !v {gnn.differentiable}, %y: !v {gnn.differentiable}) -> !v {
      %most = arith.maxnumf %x, %y : !v
      %least = arith.minnumf %x, %y : !v
      %r = math.fma %most, %least, %most : !v
      return %r : !v
    }"""
    x, y = (torch.tensor(np.delete(each, 5)) for each in (X, Y))
    program = compiled(source, tmp_path)
    saved = program["f_forward"](x, y)
    saved = saved if isinstance(saved, tuple) else [saved]
    expected = torch.func.grad(lambda x, y: (x.fmax(y) * (x.fmin(y) + 1)).sum(), (0, 1))(x, y)
    close(program["f_backward"](x, y, *saved, torch.ones(7)), expected)


def test_integer_division_never_traps(call):
    source = "!v = tensor<?xi32> " + function(
        "(%x: !v, %y: !v) -> (!v, !v)",
        "%q = arith.divsi %x, %y : !v %r = arith.remsi %x, %y : !v return %q, %r : !v, !v",
    )
    quotients, rests = call(source, np.int32([7, -7, 7, -(2**31), 1]), np.int32([2, 2, -1, -1, 0]))
    assert quotients[:4].tolist() == [3, -3, -7, -(2**31)]
    assert rests[:4].tolist() == [1, -1, 0, 0]


def test_views_and_constants_of_each_kind(call):
    source = function(
        "(%x: tensor<?x6xf32>) -> (tensor<?x5xf32>, tensor<3xi64>)",
        """%c0 = arith.constant 0 : index
        %n = tensor.dim %x, %c0 : tensor<?x6xf32>
        %heads = tensor.expand_shape %x [[0], [1, 2]] output_shape [%n, 2, 3]
            : tensor<?x6xf32> into tensor<?x2x3xf32>
        %second = tensor.extract_slice %heads[0, 1, 0] [%n, 1, 3] [1, 1, 1]
            : tensor<?x2x3xf32> to tensor<?x3xf32>
        %half = arith.constant 0.5 : f32
        %halves = tensor.splat %half[%n] : tensor<?x2xf32>
        %y = tensor.concat dim(1) %second, %halves
            : (tensor<?x3xf32>, tensor<?x2xf32>) -> tensor<?x5xf32>
        %mask = arith.constant dense<[true, false, true]> : tensor<3xi1>
        %kept = arith.constant dense_resource<numbers> : tensor<3xi64>
        %nines = arith.constant dense<9> : tensor<3xi64>
        %z = arith.select %mask, %kept, %nines : tensor<3xi1>, tensor<3xi64>
        return %y, %z : tensor<?x5xf32>, tensor<3xi64>""",
    )
    blob = "08000000" + np.int64([4, 5, -6]).tobytes().hex()
    source += f'{{-# dialect_resources: {{ builtin: {{ numbers: "0x{blob}" }} }} #-}}'
    x = random(4, 6)
    y, z = call(source, x)
    close(y, np.concatenate([x[:, 3:], np.full((4, 2), 0.5)], 1))
    assert z.tolist() == [4, 9, -6]


RECURRENCE = """
!g = !gnn.graph<i64, mapped>
!h = tensor<?x2xf32>
!all = tensor<STEPSx?x2xf32>
func.func @f(%g: !g, %xs: !all, %h0: !h) -> (!all, !h) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c7 = arith.constant 7 : index
  %c3 = arith.constant 3 : index
  %steps = tensor.dim %xs, %c0 : !all
  %n = tensor.dim %h0, %c0 : !h
  %hs, %last = scf.for %t = %c0 to %steps step %c1 iter_args(%stack = %xs, %h = %h0) -> (!all, !h) {
    %x = tensor.extract_slice %xs[%t, 0, 0] [1, %n, 2] [1, 1, 1] : !all to !h
    %spread = scf.for %hop = %c1 to %c7 step %c3 iter_args(%near = %h) -> !h {
      %messages = gnn.gather src %g, %near : !g, !h -> !h
      %sums = gnn.reduce sum dst %g, %messages : !g, !h -> !h
      scf.yield %sums : !h
    }
    %sum = arith.addf %spread, %x : !h
    %next = math.tanh %sum : !h
    %more = tensor.insert_slice %next into %stack[%t, 0, 0] [1, %n, 2] [1, 1, 1] : !h into !all
    scf.yield %more, %next : !all, !h
  }
  return %hs, %last : !all, !h
}"""


@pytest.mark.parametrize(("written", "steps"), [("?", 3), ("?", 0), ("4", 4)])
def test_counted_loops_become_scans(call, device, written, steps):
    (edges, g), xs, h = edges_and_graph(device), random(steps, 9, 2), 0.1 * random(9, 2)
    states, last = call(RECURRENCE.replace("STEPS", written), g, xs, h)
    assert states.shape == xs.shape
    h = torch.tensor(h)
    for x, state in zip(xs, states, strict=True):
        for _ in range(2):
            h = summed(edges, h[edges[0]], 9)
        h = (h + torch.tensor(x)).tanh()
        close(state, h, 1e-4)
    close(last, h, 1e-4)


def test_a_gradient_in_a_callee_varies_only_its_argument(call):
    source = """!v = tensor<?xf32>
    func.func private @slope(%x: !v, %y: !v) -> !v {
      %p = arith.mulf %x, %y : !v
      %d = gnn.gradient of(%p) seeds(%y) wrt(%x) : (!v, !v, !v) -> !v
      return %d : !v
    }
    func.func @f(%x: !v) -> !v {
      %d = func.call @slope(%x, %x) : (!v, !v) -> !v
      return %d : !v
    }"""
    x = random(5)
    close(call(source, x), x * x)


HOST = """
!g = !gnn.graph<i64, mapped>
!x = tensor<?x2xf32>
func.func @model(%g: !g, %x: !x, %flag: i1) -> (!x, index) {
  %c0 = arith.constant 0 : index
  %scale = arith.constant dense<[2.0, 3.0]> : tensor<2xf32>
  %first = "stablehlo.cbrt"(%x) : (!x) -> !x
  %messages = gnn.gather src %g, %first : !g, !x -> !x
  %aside = "stablehlo.sign"(%x) : (!x) -> !x
  %sums = gnn.reduce sum dst %g, %messages : !g, !x -> !x
  %n = tensor.dim %sums, %c0 : !x
  %empty = tensor.empty(%n) : !x
  %scales = linalg.broadcast ins(%scale : tensor<2xf32>) outs(%empty : !x) dimensions = [0]
  %scaled = arith.mulf %sums, %scales : !x
  %second = "stablehlo.add"(%scaled, %aside) : (!x, !x) -> !x
  %y = scf.if %flag -> !x {
    %again = gnn.gather dst %g, %second : !g, !x -> !x
    %most = gnn.reduce max src %g, %again : !g, !x -> !x
    scf.yield %most : !x
  } else {
    scf.yield %second : !x
  }
  return %y, %n : !x, index
}"""


def test_outlined_parts_compile_and_the_host_keeps_the_rest(call, device):
    assert re.search(r"cbrt' op cannot be compiled(.|\n)*--gnn-outline", refusal(HOST))
    outlined = optimised(HOST, "--gnn-outline", "--allow-unregistered-dialect")
    host = outlined[outlined.index("@model(") :]
    assert re.findall(r"stablehlo\.\w+|@model_\w+|\bgnn\.(?!graph)\w+|linalg", host) == [
        *("stablehlo.cbrt", "stablehlo.sign", "@model_gnn0", "stablehlo.add", "@model_gnn1")
    ]
    (edges, g), x = edges_and_graph(device), random(9, 2)
    sums = summed(edges, torch.tensor(x)[edges[0]], 9).numpy()
    close(call(outlined, g, x, name="model_gnn0"), [sums, sums * [2, 3]])


def with_gnn_op(body, extra=""):
    return f"""!v = tensor<4x4xf32> {extra}
    func.func @f(%x: !v, %i: tensor<4x4xi32>) -> !v {{
      %s = gnn.stop_gradient %x : !v -> !v
      {body}
      return %y : !v
    }}"""


def doubling(levels, last):
    """Functions that each call the next one twice."""
    callees = [*range(1, levels), last]
    return " ".join(
        f"""func.func private @g{at}(%x: !v) -> !v {{
          %a = func.call @g{callee}(%x) : (!v) -> !v
          %b = func.call @g{callee}(%a) : (!v) -> !v
          return %b : !v }}"""
        for at, callee in enumerate(callees)
    )


CALL = "%y = func.call @g0(%s) : (!v) -> !v"
LEAF = "func.func private @g40(%x: !v) -> !v { return %x : !v }"
REFUSED = {
    "recursion": (with_gnn_op(CALL, doubling(2, 0)), "no recursion"),
    "growth": (with_gnn_op(CALL, doubling(40, 40) + LEAF), "at most 100,000 ops"),
    "declaration": (with_gnn_op(CALL, "func.func private @g0(!v) -> !v"), "must be one block"),
    "scalar op": (with_gnn_op("%y = math.cbrt %s : !v"), "math.cbrt' op cannot be compiled"),
    "strides": (
        with_gnn_op(
            """%c = tensor.extract_slice %s[0, 0] [2, 4] [2, 1] : !v to tensor<2x4xf32>
            %y = tensor.concat dim(0) %c, %c : (tensor<2x4xf32>, tensor<2x4xf32>) -> !v"""
        ),
        "extract_slice' op cannot be compiled",
    ),
    "diagonal": (
        generic(["a, a", "a"], "p", ["4x4x"], "4x", "%r = arith.negf %x;"),
        "generic' op cannot be compiled",
    ),
    "product": (
        generic(["a, b", "a"], "pr", ["4x4x"], "4x", "%r = arith.mulf %x, %o;"),
        "generic' op cannot be compiled",
    ),
    "counter": (
        RECURRENCE.replace("STEPS", "?").replace("%t = %c0", "%t = %c1"),
        "scf.for' op cannot be compiled",
    ),
    "sizes": (
        function(
            '(%x: tensor<?xf32, ["a"]>, %y: tensor<?xf32, ["b"]>) -> tensor<?xf32, ["a"]>',
            """%r = linalg.copy ins(%y : tensor<?xf32, ["b"]>) outs(%x : tensor<?xf32, ["a"]>)
                -> tensor<?xf32, ["a"]>
            return %r : tensor<?xf32, ["a"]>""",
        ),
        'needs the sizes "." and "." to be equal',
    ),
    "no program": ("func.func @f() { return }", "no function with a gnn op"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_compiled_is_named(case):
    source, words = REFUSED[case]
    assert re.search(words, refusal(source))


def test_differentiable_false_is_false(tmp_path):
    program = compiled(LAYER.replace("MARK", "{gnn.differentiable = false}"), tmp_path)
    assert program.functions == ("layer",)
