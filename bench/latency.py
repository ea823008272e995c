"""The suites that time the host: compiling a kernel, and launching one."""

import ctypes
import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import kiln_kernels
import triton_attention
import triton_kernels
import triton_rows
from problem import Launch

Sample = Callable[[], float]
"""Measures once, in microseconds."""

# As in launch_time.cc.
BATCH = 200
SIDE = 32
BATCHES_PER_ROUND = 10


def microseconds_of(action: Launch) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e6


def medians(samples: Mapping[str, Sample], rounds: int) -> dict[str, float]:
    """The contenders take turns. A first round, which loads and warms them, does not count."""
    taken = [{name: sample() for name, sample in samples.items()} for _ in range(rounds + 1)]
    return {name: statistics.median(turn[name] for turn in taken[1:]) for name in samples}


class TritonTwin(NamedTuple):
    """Of a kernel in compile_time.cc. Its constant arguments come after the others."""

    kernel: Any
    types: tuple[str, ...]
    constants: tuple[object, ...]
    warps: int


def blocks(rows: int, columns: int) -> str:
    return f"tensordesc<bf16[{rows},{columns}]>"


ARRAY = "*bf16"
SIZES = ("i32",) * 3
TWINS = {
    "add": TritonTwin(triton_rows.add_kernel, (ARRAY, ARRAY, ARRAY, "i32"), (1024,), 4),
    "softmax": TritonTwin(triton_rows.one_tile_softmax_kernel, (ARRAY, ARRAY, "i32"), (4096,), 4),
    "matmul_pointers": TritonTwin(
        triton_kernels.pointer_matmul_kernel, (ARRAY, ARRAY, ARRAY, *SIZES), (128, 256, 64), 8
    ),
    "matmul_descriptors": TritonTwin(
        triton_kernels.descriptor_matmul_kernel,
        (blocks(128, 64), blocks(128, 64), blocks(128, 128), *SIZES),
        (128, 128, 64, False, True),
        4,
    ),
    "causal_attention": TritonTwin(
        triton_attention.attention_kernel,
        (blocks(128, 128), blocks(64, 128), blocks(64, 128), blocks(128, 128), "i32", "fp32"),
        (128, 128, 64, True),
        8,
    ),
}


def triton_compile(twin: TritonTwin, assembles: bool) -> float:
    """Triton cannot stop at PTX, so its own figure for the last stage is taken off."""
    names = twin.kernel.arg_names
    constants = dict(zip(names[len(twin.types) :], twin.constants, strict=True))
    signature = dict(zip(names, twin.types + ("constexpr",) * len(constants), strict=True))
    aligned = {
        (index,): [["tt.divisibility", 16]]
        for index, kind in enumerate(twin.types)
        if kind in (ARRAY, "i32")
    }
    source = ASTSource(twin.kernel, signature, constants, aligned)
    options = {"num_warps": twin.warps, "num_stages": 3}
    stages: dict[str, int] = {}
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        triton.knobs.compilation.listener = lambda times, **_: stages.update(times.lowering_stages)
        whole = microseconds_of(partial(triton.compile, source, GPUTarget("cuda", 90, 32), options))
    return whole if assembles else whole - stages["cubin"]


def compile_case(name: str, assembles: bool) -> Mapping[str, Sample]:
    kiln = kiln_kernels.bind("compile", name.encode(), b"sm90", ctypes.c_bool(assembles))
    return {
        "kiln": partial(microseconds_of, kiln),
        "triton": partial(triton_compile, TWINS[name], assembles),
    }


@triton.jit
def descriptor_add_kernel(
    x: tl.tensor_descriptor, y: tl.tensor_descriptor, out: tl.tensor_descriptor
) -> None:
    out.store([0, 0], x.load([0, 0]) + y.load([0, 0]))


def launch_case(with_descriptors: bool) -> Mapping[str, Sample]:
    x, out = torch.ones((2, SIDE, SIDE), device="cuda")
    result = ctypes.c_double()

    def batch_in_cxx(name: str, *options: object) -> float:
        kiln_kernels.bind(name, kiln_kernels.stream(), x, out, *options, ctypes.byref(result))()
        return result.value

    if with_descriptors:
        descriptors = (triton_kernels.describe(matrix, SIDE, SIDE) for matrix in (x, x, out))
        launch = partial(descriptor_add_kernel[(1,)], *descriptors)
    else:
        launch = partial(triton_rows.add_kernel[(1,)], x, x, out, x.numel(), x.numel())

    def batch_in_triton() -> float:
        torch.cuda.synchronize()
        return microseconds_of(lambda: [launch() for _ in range(BATCH)]) / BATCH

    def median_of_batches(batch: Sample) -> Sample:
        return lambda: statistics.median(batch() for _ in range(BATCHES_PER_ROUND))

    batches: dict[str, Sample] = {
        "kiln": partial(batch_in_cxx, "time_launch", ctypes.c_bool(with_descriptors)),
        "driver": partial(batch_in_cxx, "time_bare_launch"),
        "triton": batch_in_triton,
    }
    return {name: median_of_batches(batch) for name, batch in batches.items()}


HOST_SUITES: Mapping[str, Mapping[str, Callable[[], Mapping[str, Sample]]]] = {
    "compile_ptx": {name: partial(compile_case, name, False) for name in TWINS},
    "compile": {name: partial(compile_case, name, True) for name in TWINS},
    "launch": {"pointers": partial(launch_case, False), "descriptors": partial(launch_case, True)},
}
