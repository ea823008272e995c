"""Compares one recorded launch under both compilers: its results, its time and its compilation."""

import contextlib
import functools
import gc
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import triton.testing
from triton.compiler import CompiledKernel
from triton.runtime import OutOfResources

import kiln
from launches import Launch

ROUNDS = 3
ROUND_MILLISECONDS = 4
# In norm. Most float32 kernels here multiply in TF32 or keep 16-bit values on the way.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 5e-3}
NARROW_TOLERANCE = 2e-2


@dataclass
class Row:
    workload: str
    kernel: str
    key: str  # of the kernel's source
    failure: str | None = None
    error: float = 0.0  # the largest of its outputs', relative to Triton's in norm
    kiln_compile_ms: float = 0.0
    triton_compile_ms: float = 0.0
    busy_compile_ratio: float = 0.0  # Triton's time over Kiln's, while every process compiles
    kiln_us: float = 0.0
    triton_us: float = 0.0
    has_dot: bool = False
    has_own_configuration: bool = False  # Kiln was fastest with another than Triton's


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(torch.uint8).view(-1, tensor.element_size())


def relative_error(before: torch.Tensor, expected: torch.Tensor, actual: torch.Tensor) -> float:
    """Over the elements that either kernel changed, since the others may be uninitialised."""
    if torch.equal(bytes_of(expected), bytes_of(actual)):
        return 0.0
    if not expected.is_floating_point():
        return float("inf")
    changed = (bytes_of(expected) != bytes_of(before)) | (bytes_of(actual) != bytes_of(before))
    wanted, found = (it.double()[changed.any(dim=1)] for it in (expected, actual))
    finite = wanted.isfinite()
    if not torch.allclose(wanted[~finite], found[~finite], equal_nan=True):
        return float("inf")
    error = (found[finite] - wanted[finite]).norm()
    return 0.0 if error == 0 else float(error / wanted[finite].norm())


def disagreement(*storages: Sequence[torch.Tensor]) -> tuple[float, str | None]:
    """Takes a launch's inputs and two runs' outputs. Gives the largest error, and a failure."""
    largest, failure = 0.0, None
    for before, wanted, found in zip(*storages, strict=True):
        error = relative_error(before, wanted, found)
        largest = max(largest, error)
        # Written so that NaN fails.
        if not error <= TOLERANCES.get(wanted.dtype, NARROW_TOLERANCE):
            failure = f"a {wanted.dtype} output differs by {error:.2g}"
    return largest, failure


def timed_compile(launch: Launch) -> tuple[CompiledKernel, float]:
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.always_compile = True
        # As timeit does: a collection of all that this process holds takes longer than a kernel.
        gc.disable()
        try:
            start = time.perf_counter()
            kernel = launch.compile()
            return kernel, 1000 * (time.perf_counter() - start)
        finally:
            gc.enable()


def time_round(launch: Launch, kernel: CompiledKernel) -> list[float]:
    """The milliseconds of each run, from a cold L2."""
    launch.restore()
    run = functools.partial(launch.run, kernel)
    return list(triton.testing.do_bench(run, 1, ROUND_MILLISECONDS, return_mode="all"))


class Comparison:
    def __init__(self, workload: str, launch: Launch) -> None:
        self.row = Row(workload, launch.kernel.name, launch.kernel.src.fn.cache_key)
        self.row.has_dot = "tt.dot" in launch.kernel.asm["ttir"]
        self._launch = launch

    def time_compilers(self) -> None:
        """One compiler right after the other, so that both meet the same load on the machine."""
        with kiln.disable():
            self.row.triton_compile_ms = timed_compile(self._launch)[1]
        self._kilns, self.row.kiln_compile_ms = timed_compile(self._launch)

    def compile(self) -> None:
        self.time_compilers()
        self.row.busy_compile_ratio = self.row.triton_compile_ms / self.row.kiln_compile_ms
        self._rivals = []
        for rival in self._launch.rivals:
            with contextlib.suppress(OutOfResources):
                self._rivals.append((rival, rival.compile()))

    def ttir(self) -> str:
        options = self._kilns.metadata
        comment = f"// num_warps={options.num_warps} num_stages={options.num_stages}"
        return f"{comment} grid={self._launch.grid}\n{self._kilns.asm['ttir']}"

    def check(self) -> None:
        for launch, kilns in (self._launch, self._kilns), *self._rivals:
            self._check(launch, kilns)

    def _check(self, launch: Launch, kilns: CompiledKernel) -> None:
        if not launch.storages:
            raise ValueError(
                "no tensor was found among its arguments, so nothing would be compared"
            )
        expected = launch.outputs_of(launch.kernel)
        fallbacks = kiln.stats().fallbacks
        actual = launch.outputs_of(kilns)
        torch.cuda.synchronize()
        if kiln.stats().fallbacks != fallbacks:
            self.row.failure = f"it fell back: {kiln.stats().causes[self.row.kernel]}"
        error, failure = disagreement(launch.inputs, expected, actual)
        self.row.error = max(self.row.error, error)
        self.row.failure = failure or self.row.failure

    def measure(self) -> None:
        """Kiln picks its configuration in a round of its own, as Triton's tuner has."""
        candidates = [(self._launch, self._kilns), *self._rivals]
        kilns = (
            min(candidates, key=lambda it: statistics.median(time_round(*it)))
            if self._rivals
            else candidates[0]
        )
        self.row.has_own_configuration = kilns[0] is not self._launch
        contenders = kilns, (self._launch, self._launch.kernel)
        times: list[list[float]] = [[], []]
        for _ in range(ROUNDS):
            for contender, samples in zip(contenders, times, strict=True):
                samples += time_round(*contender)
        self.row.kiln_us, self.row.triton_us = (
            1000 * statistics.median(samples) for samples in times
        )
