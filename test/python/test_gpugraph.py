"""Programs written by hand in the gpugraph dialect, and what the passes make of generated ones."""

import ctypes
import itertools
import os
import re
from pathlib import Path

import gnnc
import numpy as np
import pytest
import torch
from gnnc._load.bindings import Bindings
from gnnc._runtime import programs
from gnnc._runtime.backend import backend_of
from gpugraph_programs import ARITH, PORT_UNITS, RandomProgram, port
from support import awkward_edges, device_of, results_and_gradients

SEEDS = range(*map(int, os.environ.get("GNNC_TEST_SEEDS", "24").split(":")))


def machine(target):
    return "sm_80" if target == "cuda" else target


def run(source, target, inputs, **sizes):
    executable = programs.load(source, machine(target), "main", False)
    placed = [x if isinstance(x, float) else torch.tensor(x).to(device_of(target)) for x in inputs]
    backend = backend_of(torch.empty(0, device=device_of(target)))
    outputs = backend.run(executable, [sizes[name] for name in executable.size_names], placed)
    return [output.cpu().numpy() for output in outputs]


class Unrolled:
    """The steps that a printed function runs for some sizes. It shares nothing with the passes."""

    def __init__(self, text, name, size_of):
        lines = iter(text[text.index(f"func.func @{name}(") :].splitlines())
        ports = re.findall(r"(%\w+): !gpugraph.buffer", next(lines))
        self.size_of, self.workspace = size_of, 0
        self.steps = []  # each with the bit set of its ancestors, and its accesses
        self._block(self._nest(lines), {each: (each, 0, 2**62) for each in ports}, 0)

    def _nest(self, lines):
        own = itertools.takewhile(lambda line: line != "}", map(str.strip, lines))
        return [(line, self._nest(lines) if line.endswith("{") else None) for line in own]

    def _block(self, ops, values, before):
        """Returns the set of all its steps, and of `before`."""
        everything = before
        for line, body in ops:
            if found := re.match(r"(%\S+) = \w+\.(\w+)(.*)", line):
                name, kind, rest = found.groups()
                values[name] = self._op(kind, rest, body, values, before)
                if kind not in (*ARITH, "constant", "size", "stride", "arena", "view"):
                    everything |= values[name]
        return everything

    def _op(self, kind, rest, body, values, before):
        def named(pattern="(.*)"):
            found = re.search(pattern, rest)
            return [values.get(name) for name in re.findall(r"%\w+", found[1])] if found else []

        if kind in ARITH:
            return ARITH[kind](*named())
        if kind in ("constant", "size", "stride"):
            return int(rest.split()[0]) if kind == "constant" else self.size_of(rest.strip(' "'))
        if kind == "arena":
            self.workspace = named()[0]
            return "arena", 0, self.workspace
        if kind == "view":
            (root, begin, end), offset, size = named()
            assert 0 <= offset <= offset + size <= end - begin
            return root, begin + offset, begin + offset + size

        for token in named(r"after\((.*?)\)"):
            before |= token
        if kind == "loop":
            for number in range(named(r" to (\S+)")[0]):
                values[rest.split()[0]] = number
                before = self._block(body, values, before)
            return before
        operands = named()
        reads, writes = {
            "launch": (named(r"reads\((.*?)\)"), named(r"writes\((.*?)\)")),
            "matmul": (operands[:2], operands[2:4]),
            "copy": (operands[:1], operands[1:2]),
            "fill": ([], operands[:1]),
            "join": ([], []),
        }[kind]
        self.steps.append((before, reads, writes))
        return before | 1 << (len(self.steps) - 1)

    def count_unordered_pairs(self):
        """Fails if one of them touches what the other writes."""
        count = 0
        for later, (ancestors, reads, writes) in enumerate(self.steps):
            for earlier, (_, their_reads, their_writes) in enumerate(self.steps[:later]):
                if ancestors >> earlier & 1:
                    continue
                count += 1
                for a, b in itertools.chain(
                    itertools.product(writes, their_reads + their_writes),
                    itertools.product(reads, their_writes),
                ):
                    assert a[0] != b[0] or max(a[1], b[1]) >= min(a[2], b[2]), (earlier, later)
        return count


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_program_does_what_its_steps_would_one_by_one(seed, target):
    program = RandomProgram(seed, on_gpu=target != "cpu")
    planned = programs.text_after("gpugraph", program.source, machine(target))
    assert "gpugraph.alloc" not in planned
    for source, n, m in [(program.source, 1, 70), (program.source, 45, 2), (planned, 2, 5)]:
        sizes = {"n": n, "m": m}
        assert Unrolled(planned, "main", sizes.get).count_unordered_pairs() > 0
        x = np.random.default_rng(seed).integers(-99, 99, (PORT_UNITS, n), np.int32)
        for actual, expected in zip(
            run(source, target, [x], **sizes), program.expected(x, sizes), strict=True
        ):
            np.testing.assert_array_equal(actual, expected)


def test_the_check_of_unordered_steps_finds_a_missing_edge():
    planned = programs.text_after("gpugraph", RandomProgram(0, on_gpu=True).source, "simt")
    with pytest.raises(AssertionError):
        Unrolled(re.sub(r"after\(.*?\)", "", planned), "main", lambda _: 3).count_unordered_pairs()


def program(body, *ports):
    ports = ports or (port("x", "data", 0), port("y", "result", 0))
    return f"""func.func @main({", ".join(ports)}) {{
      %n = gpugraph.size "n"
      %c0 = arith.constant 0 : i64
      %c1 = arith.constant 1 : i64
      %c4 = arith.constant 4 : i64
      %bytes = arith.muli %n, %c4 : i64
      {body}
      return
    }}"""


@pytest.mark.parametrize(
    "whole", ["gpugraph.alloc %bytes", "gpugraph.view %y[%c0 for %bytes]"], ids=["alloc", "view"]
)
@pytest.mark.parametrize("offset", [4, -4])
def test_a_view_cannot_leave_its_source(whole, offset, target):
    source = program(f"""
      %whole = {whole}
      %offset = arith.constant {offset} : i64
      %part = gpugraph.view %whole[%offset for %bytes]
      gpugraph.copy %x to %part bytes %bytes""")
    with pytest.raises(ValueError, match="do not belong together"):
        run(source, target, [np.zeros(3, np.int32)], n=3)


@pytest.mark.parametrize("n", [0, 1, 5])
def test_inner_loops_count_by_the_outer_round(n, target):
    """y[i] ends as x[i - 1], the last that the inner loop copies over it."""
    source = program("""
      gpugraph.fill %y count %n with -1 : i32
      gpugraph.loop %i to %n {
        %to = arith.muli %i, %c4 : i64
        %slot = gpugraph.view %y[%to for %c4]
        gpugraph.loop %j to %i {
          %from = arith.muli %j, %c4 : i64
          %word = gpugraph.view %x[%from for %c4]
          gpugraph.copy %word to %slot bytes %c4
        }
      }""")
    x = np.arange(10, 10 + n, dtype=np.int32)
    assert run(source, target, [x], n=n)[0].tolist() == [-1, *x][:n]


@pytest.mark.parametrize("target", ["cpu", "simt"])
def test_host_calls_and_events_keep_their_places(target):
    source = program("""
      gpugraph.record "start"
      gpugraph.loop %round to %n {
        %offset = arith.muli %round, %c4 : i64
        %word = gpugraph.view %x[%offset for %c4]
        %to = gpugraph.view %y[%offset for %c4]
        gpugraph.copy %word to %to bytes %c4
        gpugraph.host_call "log" reads(%to) writes() scalars(%round : i64)
      }
      gpugraph.record "end"
      gpugraph.wait "end"
    """)
    seen, start, end = [], gnnc.dag.Event(), gnnc.dag.Event()

    def log(words):
        seen.append((words[1], ctypes.c_int32.from_address(words[0]).value))

    bindings = Bindings({"log": log, "start": start, "end": end})
    bindings.apply(programs.load(source, target, "main", False).native, -1)
    run(source, target, [np.int32([7, 8, 9])], n=3)
    assert seen == [(0, 7), (1, 8), (2, 9)]
    assert start.elapsed_time(end) > 0


def test_loops_may_nest_sixteen_deep(target):
    loops = "".join(f"gpugraph.loop %round{depth} to %c1 {{" for depth in range(16))
    source = program(loops + "gpugraph.copy %x to %y bytes %bytes" + "}" * 16)
    assert run(source, target, [np.int32([4, 2])], n=2)[0].tolist() == [4, 2]


@pytest.mark.parametrize("target", ["simt", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_example_in_the_manual(target):
    manual = (Path(__file__).parents[2] / "docs" / "gpugraph.md").read_text()
    source = re.search(r"```mlir\n(.*?)```", manual, re.DOTALL)[1]
    x = np.arange(3 * 200, dtype=np.float32).reshape(3, 200)
    np.testing.assert_array_equal(run(source, target, [x], t=3, n=200)[0], x.cumsum(0))


@pytest.mark.gpu
def test_a_gpu_runs_products_and_shared_memory():
    matrix = "tensor<8x8xf32>", 16
    source = program(
        """%c8 = arith.constant 8 : i64
        %c256 = arith.constant 256 : i64
        %square = gpugraph.alloc %c256
        %scratch = gpugraph.alloc %c256
        gpugraph.matmul %x, %x transposed into %square scratch %scratch sizes(%c8, %c8, %c8) : f32
        gpugraph.launch @gpu_kernels::@reverse blocks %c1 threads 64 reads(%square) writes(%y)""",
        port("x", "data", 0, *matrix),
        port("y", "result", 0, *matrix),
    )
    x = np.arange(64, dtype=np.float32).reshape(8, 8) % 7
    actual = run(source + REVERSE, "cuda", [x], n=0)[0]
    np.testing.assert_array_equal(actual, (x @ x.T)[::-1, ::-1])


REVERSE = """module @gpu_kernels {
  llvm.mlir.global internal @tile() {addr_space = 3 : i32} : !llvm.array<64 x f32>
  llvm.func @reverse(%x: !llvm.ptr, %y: !llvm.ptr) {
    %i = nvvm.read.ptx.sreg.tid.x : i32
    %last = arith.constant 63 : i32
    %j = arith.subi %last, %i : i32
    %tile = llvm.mlir.addressof @tile : !llvm.ptr<3>
    %from = llvm.getelementptr %x[%i] : (!llvm.ptr, i32) -> !llvm.ptr, f32
    %mine = llvm.getelementptr %tile[%i] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, f32
    %other = llvm.getelementptr %tile[%j] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, f32
    %to = llvm.getelementptr %y[%i] : (!llvm.ptr, i32) -> !llvm.ptr, f32
    %given = llvm.load %from : !llvm.ptr -> f32
    llvm.store %given, %mine : f32, !llvm.ptr<3>
    nvvm.barrier0
    %taken = llvm.load %other : !llvm.ptr<3> -> f32
    llvm.store %taken, %to : f32, !llvm.ptr
    llvm.return
  }
}"""


def test_shared_memory_reaches_ptx():
    ptx = programs.text_after("assembly", program("") + REVERSE, "sm_80")
    assert ".entry reverse" in ptx
    assert re.search(r"st\.shared.*bar\.sync.*ld\.shared", ptx, re.DOTALL)


def test_a_kernel_takes_numbers_and_may_have_helpers_and_a_stack(target):
    on_gpu = target != "cpu"
    kernels = "gpu_kernels" if on_gpu else "host_kernels"
    source = program(
        f"""%half = arith.constant 0.5 : f64
        gpugraph.launch @{kernels}::@scale blocks %c1 {"threads 32" * on_gpu}
            reads() writes(%y) scalars(%x, %half : f64, f64)""",
        port("x", "scalar", 0, "tensor<f64>", 8),
        port("y", "result", 0, "tensor<f64>", 8),
    )
    source += f"""module @{kernels} {{
      llvm.func internal @times(%a: !llvm.ptr, %b: f64) -> f64 {{
        %value = llvm.load %a : !llvm.ptr -> f64
        %product = arith.mulf %value, %b : f64
        llvm.return %product : f64
      }}
      llvm.func @scale(%y: !llvm.ptr, %a: f64, %b: f64{", %block: i64" * (not on_gpu)}) {{
        %one = arith.constant 1 : i32
        %local = llvm.alloca %one x f64 : (i32) -> !llvm.ptr
        llvm.store %a, %local : f64, !llvm.ptr
        %product = llvm.call @times(%local, %b) : (!llvm.ptr, f64) -> f64
        llvm.store %product, %y : f64, !llvm.ptr
        llvm.return
      }}
    }}"""
    assert run(source, target, [-7.0], n=0)[0] == -3.5


def test_twenty_thousand_steps_keep_only_the_edges_that_they_need():
    steps = []
    for i in range(10_000):
        steps += [
            f"%t{i} = gpugraph.alloc %bytes",
            f"gpugraph.copy %x to %t{i} bytes %bytes",
            f"gpugraph.copy %t{i} to %y bytes %bytes",
        ]
    planned = programs.text_after("gpugraph", program("\n".join(steps)), "simt")
    assert len(re.findall(r"after\(%\w+\)", planned)) == 19_999
    assert planned.count("gpugraph.view") == 1


def test_children_that_multiply_are_refused_before_they_are_inlined():
    source = program("gpugraph.child @g0 reads() writes()")
    for level in range(10):
        body = (
            f"gpugraph.child @g{level + 1} reads() writes()\n" if level < 9 else "gpugraph.join\n"
        )
        source += f"gpugraph.graph @g{level} reads() writes() {{ {body * 100} }}"
    with pytest.raises(ValueError, match="more than 65536 steps"):
        programs.text_after("gpugraph", source, "cpu")


def with_kernel(body, on_gpu=True, name="k", beside="", attributes=""):
    kernels = "gpu_kernels" if on_gpu else "host_kernels"
    grid = "blocks %c1" + " threads 64" * on_gpu
    parameters = "%y: !llvm.ptr" + ", %block: i64" * (not on_gpu)
    return program(f"gpugraph.launch @{kernels}::@{name} {grid} reads() writes(%y)") + (
        f"module @{kernels} {{ {beside} llvm.func @{name}({parameters}) {attributes} "
        f"{{ {body}\n llvm.return }} }}"
    )


SINE = """%0 = llvm.load %y : !llvm.ptr -> f64
  %1 = math.sin %0 : f64
  llvm.store %1, %y : f64, !llvm.ptr"""
COPY = "func.func @other(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }"
LINKED_SINE = SINE.replace("math.sin %0 : f64", "llvm.intr.sin(%0) : (f64) -> f64")
SHARED = "llvm.mlir.global internal @tile() {addr_space = 3 : i32} : !llvm.array<8 x f32>"
MATMUL = "gpugraph.matmul %x, %x into %y scratch %y sizes(%n, %n, %n) : f32"
ASSEMBLY = 'llvm.inline_asm has_side_effects "nop", "" : () -> ()'
REFUSED = [
    ("cpu", with_kernel(""), "GPU kernels cannot run on the target x86-64"),
    ("sm_90", with_kernel("", on_gpu=False), "host kernels cannot run on the target sm_90"),
    ("reference", program(""), "interprets only the gnn dialect"),
    ("simt", program(MATMUL), "needs cuBLASLt"),
    ("cpu", program('gpugraph.call "routine" reads() writes()'), "needs a GPU's libraries"),
    ("cpu", program("%s = arith.shli %n, %n : i64 gpugraph.loop %i to %s {}"), "is not a step"),
    ("cpu", program("", "%x: !gpugraph.buffer"), "argument 0 needs a gpugraph.port"),
    ("cpu", program("", port("x", "data", 0, "tensor<?xf32>")), "names its dynamic axes"),
    ("cpu", program("") + COPY, "can hold no other program"),
    ("sm_90", with_kernel("", name='"a.b"'), "needs a name of letters"),
    ("sm_90", with_kernel("", beside="llvm.func @outside()"), "with bodies"),
    ("sm_90", with_kernel("", beside="llvm.func @h(%a: i8) { llvm.return }"), "helper internal"),
    ("sm_90", with_kernel("llvm.call @k(%y) : (!llvm.ptr) -> ()"), "only an internal function"),
    ("sm_90", with_kernel("", attributes="attributes {nvvm.maxntid = array<i32: 32>}"), "maxntid"),
    ("cpu", with_kernel("", beside=SHARED, on_gpu=False), "globals need a GPU, not x86"),
    ("simt", with_kernel("", beside=SHARED.replace("= 3", "= 1")), "globals need a GPU, not simt"),
    ("sm_90", with_kernel("", beside=SHARED.replace("f32", "index")), "LLVM has no type for"),
    ("simt", with_kernel("nvvm.cluster.wait"), "cannot run llvm.nvvm.barrier"),
    ("cpu", with_kernel("nvvm.barrier0", on_gpu=False), "cannot run llvm.nvvm.barrier"),
    ("cpu", with_kernel(ASSEMBLY, on_gpu=False), "cannot run inline assembly"),
    ("cpu", with_kernel(LINKED_SINE, on_gpu=False), "needs the library function sin"),
    ("sm_90", with_kernel(SINE.replace("sin", "cbrt")), "math.cbrt' op needs a library"),
    ("sm_90", with_kernel(LINKED_SINE), "cannot generate these kernels for sm_90"),
    ("sm_80", with_kernel("nvvm.cluster.arrive"), "sm_80"),
]


@pytest.mark.parametrize(("machine", "source", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_what_a_target_cannot_run_is_refused(machine, source, message):
    with pytest.raises(ValueError, match=f"error: .*{message}"):
        programs.load(source, machine, "main", False)


FUNCTIONS = {
    **{name: getattr(np, name) for name in ["exp", "expm1", "exp2", "log", "log1p"]},
    **{name: getattr(np, name) for name in ["log2", "log10", "sin", "cos", "tan", "tanh"]},
    "acos": np.arccos,
    "rsqrt": lambda x: x**-0.5,
}


@pytest.mark.parametrize("element", ["f32", "f64", "vector<2xf32>"])
def test_a_written_kernel_has_the_elementary_functions(target, element):
    on_gpu, scalar = target != "cpu", element.removeprefix("vector<2x").removesuffix(">")
    x = np.array([0.3, 0.8][: 1 + (element != scalar)], f"float{scalar[1:]}")
    lines = [
        f"""%v{at} = math.{name} %v : {element}
        %p{at} = llvm.getelementptr %y[{at}] : (!llvm.ptr) -> !llvm.ptr, {element}
        llvm.store %v{at}, %p{at} : {element}, !llvm.ptr"""
        for at, name in enumerate(FUNCTIONS)
    ]
    kernels = "gpu_kernels" if on_gpu else "host_kernels"
    source = f"""
    func.func @main({port("x", "data", 0, f"tensor<{len(x)}x{scalar}>", 8)},
        {port("y", "result", 0, f"tensor<{len(FUNCTIONS)}x{len(x)}x{scalar}>", 8)}) {{
      %one = arith.constant 1 : i64
      gpugraph.launch @{kernels}::@k blocks %one {"threads 32" * on_gpu} reads(%x) writes(%y)
      return
    }}
    module @{kernels} {{
      llvm.func @k(%x: !llvm.ptr, %y: !llvm.ptr{", %block: i64" * (not on_gpu)}) {{
        %v = llvm.load %x : !llvm.ptr -> {element}
        {" ".join(lines)}
        llvm.return
      }}
    }}"""
    expected = [function(x.astype(np.float64)) for function in FUNCTIONS.values()]
    np.testing.assert_allclose(run(source, target, [x])[0], expected, 20 * np.finfo(x.dtype).eps)


def two_layers(g, x, w1, a, w2):
    h = x @ w1
    scores = g.src(h @ a) + g.dst(h @ a)
    weights = g.softmax(scores)
    h = g.sum(weights * g.src(h))
    return g.sum(g.src(gnnc.relu(h) @ w2))


def layer_arguments():
    rng = np.random.default_rng(0)
    shapes = [(37, 8), (8, 16), (16, 1), (16, 4)]
    tensors = [torch.tensor(rng.normal(size=shape)).float().requires_grad_() for shape in shapes]
    return gnnc.CscGraph.from_edges(awkward_edges(rng, hub=300), 37), *tensors


@pytest.fixture
def sources(monkeypatch):
    """Those that gnnc compiles."""
    seen, request = [], programs._request
    monkeypatch.setattr(programs, "_request", lambda s, *rest: seen.append(s) or request(s, *rest))
    return seen


def test_the_printed_stage_compiles_to_the_same_results(target, monkeypatch):
    expected = results_and_gradients(two_layers, target, layer_arguments())
    load, printed = programs.load, []

    def load_printed(source, target, *rest):
        printed.append(programs.text_after("gpugraph", source, target))
        return load(printed[-1], target, *rest)

    monkeypatch.setattr(programs, "load", load_printed)
    actual = results_and_gradients(two_layers, target, layer_arguments())
    assert printed
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_backward_overlaps_its_products_without_a_race(sources):
    results_and_gradients(two_layers, "cpu", layer_arguments())
    planned = programs.text_after("gpugraph", sources[-1], "sm_90")
    backward = Unrolled(planned, "two_layers_backward", lambda _: 100)
    assert backward.count_unordered_pairs() > 0
    assert planned.count("gpugraph.matmul") > 4
    assert 64 << 20 < backward.workspace < 65 << 20


def test_steps_name_the_line_that_they_came_from(sources):
    line = two_layers.__code__.co_firstlineno
    with torch.no_grad():
        gnnc.jit(two_layers)(*layer_arguments())
    steps = "\n".join(programs.load(sources[-1], "sm_90", "two_layers", False).steps)
    assert f"matrix product, from test_gpugraph.py:{line + 1}\n" in steps
    walks = re.findall(r"gnn_two_layers_L(\d+)_\d+_walk", steps)
    assert walks == [str(line + 4), str(line + 5)]
