"""What ptxas makes of block kernels. nvJitLink holds it, and needs no GPU."""

import ctypes
import re

import gnnc
import pytest
import torch
from gnnc import _native
from gnnc._runtime import programs
from support import tf32_allowed

INPUT_PTX = 2
SERIALISED = "wgmma.mma_async instructions are serialized"


def report_of(ptx):
    library, linker = ctypes.CDLL(_native.find_library("libnvJitLink.so.13")), ctypes.c_void_p()
    options = [b"-arch=sm_90a", b"-Xptxas=-v", b"-verbose", b"-no-cache"]
    listed = (ctypes.c_char_p * len(options))(*options)
    assert library.nvJitLinkCreate(ctypes.byref(linker), len(options), listed) == 0
    size = ctypes.c_size_t(len(ptx) + 1)
    assert library.nvJitLinkAddData(linker, INPUT_PTX, ptx.encode(), size, b"kernels") == 0
    assert library.nvJitLinkComplete(linker) == 0
    report = b""
    for kind in ("Info", "Error"):
        getattr(library, f"nvJitLinkGet{kind}LogSize")(linker, ctypes.byref(size))
        log = ctypes.create_string_buffer(size.value + 1)
        getattr(library, f"nvJitLinkGet{kind}Log")(linker, log)
        report += log.value
    library.nvJitLinkDestroy(ctypes.byref(linker))
    return report.decode()


def product(x, weight):
    return x @ weight


def two_layers(x, w1, w2):
    return torch.nn.functional.silu(x @ w1) @ w2


@pytest.mark.parametrize(
    ("function", "width", "dtype", "tf32"),
    [
        (product, 128, torch.float32, False),
        (two_layers, 64, torch.float32, False),
        (two_layers, 64, torch.float32, True),
        (two_layers, 128, torch.bfloat16, False),
    ],
)
def test_nothing_spills_and_no_product_is_serialised(function, width, dtype, tf32):
    rows = [300] + [width] * (function.__code__.co_argcount - 1)
    arrays = [torch.zeros(count, width, dtype=dtype, requires_grad=True) for count in rows]
    with tf32_allowed(tf32):
        source = gnnc.jit(function, target="simt").mlir(*arrays, stage="traced")
    assembly = programs.text_after("assembly", source, "sm_90a")
    assert "wgmma" in assembly
    report = "".join(map(report_of, re.split(r"(?m)^(?=\.version)", assembly)[1:]))
    assert SERIALISED not in report
    spills = re.findall(r"(\d+) bytes spill stores", report)
    assert len(spills) == assembly.count(".entry ")
    assert set(spills) == {"0"}
