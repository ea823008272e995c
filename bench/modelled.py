"""Holds the machine model to an H100: the library's times, as predicted and as measured.

A prediction is the call's multiply-adds at the matrix unit's rate, over the share of the main loop
in which the kernel's report has that unit busy. It leaves out prologues, epilogues and idle
multiprocessors. The clock's rate follows the power, so it is measured with the time.
"""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Barrier

import torch
import triton
import triton.language as tl

import attention_suites
import kiln_kernels
from measure import FLUSH_BYTES
from problem import Launch, normal

OPERATIONS_PER_CYCLE = 2 * 2048  # of a multiprocessor
BYTES_PER_MICROSECOND = 3.35e6
BLOCK_QUERIES = 128
RUNS = 9


@dataclass(frozen=True)
class Call:
    kernel: str  # the main one
    launch: Launch
    operations: float
    other_bytes: int = 0  # that kernels besides the main one move


def matmul(m: int, n: int, k: int) -> Call:
    (launch,) = kiln_kernels.matmul(normal(m, k), normal(n, k).T, normal(m, n)).values()
    return Call("matmul", launch, 2 * m * n * k)


def attention(features: int, length: int, causal: bool, is_backward: bool) -> Call:
    qkv = attention_suites.inputs(features, length)
    out = normal(*qkv.shape[1:])
    # The blocks on the diagonal are multiplied whole.
    operations = 4 * out.numel() * ((length + BLOCK_QUERIES) / 2 if causal else length)
    if not is_backward:
        return Call("attention", kiln_kernels.attention(qkv, out, None, causal), operations)
    launch = kiln_kernels.attention_backward(qkv, out, torch.empty_like(qkv), causal)
    # The result and its gradient are read, and sums in float32 are cleared, read and narrowed.
    return Call("attention_backward", launch, 2.5 * operations, 7 * out.nbytes)


def list_cases() -> dict[str, Callable[[], Call]]:
    cases: dict[str, Callable[[], Call]] = {}
    for m, n, k in (4096, 4096, 4096), (8192, 8192, 8192), (4096, 14336, 4096):
        cases[f"gemm {m}x{n}x{k}"] = partial(matmul, m, n, k)
    for shape in (*attention_suites.CASES, (96, 4096, False), (256, 4096, False)):
        name = attention_suites.name_of(*shape)
        cases[f"attention {name}"] = partial(attention, *shape, False)
        cases[f"attention_backward {name}"] = partial(attention, *shape, True)
    return cases


@triton.jit
def read_clocks(clocks: tl.tensor) -> None:
    unit = tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, False, 1)
    cycles = tl.inline_asm_elementwise("mov.u64 $0, %clock64;", "=l", [], tl.int64, False, 1)
    time = tl.inline_asm_elementwise("mov.u64 $0, %globaltimer;", "=l", [], tl.int64, False, 1)
    tl.store(clocks + 2 * unit, cycles)
    tl.store(clocks + 2 * unit + 1, time)


def measure(launch: Launch, multiprocessors: int) -> tuple[float, float]:
    """The cycles and the microseconds of a run from a cold L2."""
    flushed = torch.empty(FLUSH_BYTES, device="cuda", dtype=torch.int8)
    clocks = torch.zeros((RUNS, 2, multiprocessors, 2), device="cuda", dtype=torch.int64)
    for before, after in clocks:
        flushed.zero_()
        read_clocks[(multiprocessors,)](before)
        launch()
        read_clocks[(multiprocessors,)](after)
    were_read = (clocks[..., 0] != 0).all(1)
    cycles, nanoseconds = (clocks[:, 1] - clocks[:, 0])[were_read].median(0).values.tolist()
    return cycles, nanoseconds / 1000


def modelled_share(dump: Path, kernel: str) -> float:
    (report,) = dump.glob(f"{kernel}-*/report.txt")
    return max(map(int, re.findall(r"\d+% +(\d+)%$", report.read_text(), re.MULTILINE))) / 100


def compare(all_ready: Barrier, gpu: AbstractContextManager[object], name: str) -> float:
    multiprocessors: int = torch.cuda.get_device_properties().multi_processor_count
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(KILN_DUMP=f"{folder}/dump", KILN_CACHE_DIR=f"{folder}/cache")
        call = list_cases()[name]()
        measure(call.launch, multiprocessors)
        share = modelled_share(Path(folder, "dump"), call.kernel)
    all_ready.wait()
    with gpu:
        cycles, measured = measure(call.launch, multiprocessors)
    main_cycles = call.operations / (OPERATIONS_PER_CYCLE * multiprocessors * share)
    predicted = main_cycles * measured / cycles + call.other_bytes / BYTES_PER_MICROSECOND
    print(f"{name:36} {share:4.0%} {predicted:8.0f} {measured:8.0f} {predicted / measured:5.2f}")
    return predicted / measured


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("The matrix unit's modelled share, microseconds predicted and measured, and their ratio")
    names = list(list_cases())
    # A process compiles a kernel only once, so each case needs its own to get a report.
    with (
        multiprocessing.Manager() as manager,
        ProcessPoolExecutor(len(names), max_tasks_per_child=1) as pool,
    ):
        all_ready = manager.Barrier(len(names), timeout=300)
        ratios = list(pool.map(partial(compare, all_ready, manager.Lock()), names))
    print(f"from {min(ratios):.2f} to {max(ratios):.2f}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
