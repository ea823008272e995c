"""Kiln beside Triton for each kernel of the corpus, from their machine code. It needs no GPU."""

import argparse
import math
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import triton
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget, Language
from triton.compiler import IRSource, make_backend

from machine_code import UNITS, Counts, hottest_part

ROOT = Path(__file__).resolve().parent.parent
KILN = ROOT / "build/bin/kiln"
TOLERATED_SPILL = 64


@dataclass(frozen=True)
class Code:
    registers: int
    spilled_bytes: int
    shared_bytes: int
    warps: int
    programs: int  # in a block
    hottest: Counts

    def __str__(self) -> str:
        units = " ".join(f"{self.hottest.units[unit]:4}" for unit in UNITS)
        memory = f"{self.registers:3} {self.spilled_bytes:5} {self.shared_bytes >> 10:3}"
        return f"{memory} {self.warps:2} |{units}"


@dataclass(frozen=True)
class Multiprocessor:
    """For AMD, what one block's shared memory belongs to: a compute unit or a pair of them."""

    registers: int  # for each lane of one of its four schedulers
    register_step: int
    warps: int
    shared_kibibytes: int

    def resident_warps(self, code: Code) -> int:
        each = math.ceil(max(code.registers, 1) / self.register_step) * self.register_step
        blocks = min(4 * (self.registers // each), self.warps) // code.warps
        return code.warps * min(blocks, (self.shared_kibibytes << 10) // max(code.shared_bytes, 1))


# From the CUDA C++ Programming Guide, and LLVM's AMDGPUBaseInfo.
CHIPS = {
    "sm75": Multiprocessor(512, 8, 32, 64),
    "sm80": Multiprocessor(512, 8, 64, 163),
    "sm89": Multiprocessor(512, 8, 48, 99),
    "sm90": Multiprocessor(512, 8, 64, 227),
    "sm100": Multiprocessor(512, 8, 64, 227),
    "sm120": Multiprocessor(512, 8, 48, 99),
    "gfx942": Multiprocessor(512, 8, 32, 64),
    "gfx950": Multiprocessor(512, 8, 32, 160),
    "gfx1100": Multiprocessor(1536, 24, 64, 128),
    "gfx1201": Multiprocessor(1536, 24, 64, 128),
    "gfx1250": Multiprocessor(1024, 16, 64, 320),
}


def run(*command: object) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if result.returncode != 0:
        raise RuntimeError(result.stderr.strip().splitlines()[-1])
    return result.stdout


def number_after(pattern: str, text: str) -> int:
    return int(re.findall(pattern + r"\s*(\d+)", text)[0])


def read_code(target: str, code: Path, shared_bytes: int, warps: int, programs: int = 1) -> Code:
    """`code` is a cubin, or AMD's assembly."""
    if target.startswith("sm"):
        usage = run(triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", code)
        registers, stack = number_after("REG:", usage), number_after("STACK:", usage)
        assembly = run(triton.knobs.nvidia.nvdisasm.path, "--print-code", code)
    else:
        assembly = code.read_text()
        registers = number_after(r"\.vgpr_count:", assembly)
        stack = number_after(r"\.private_segment_fixed_size:", assembly)
    return Code(
        registers,
        stack,
        shared_bytes,
        warps,
        programs,
        hottest_part(assembly, target.startswith("sm")),
    )


def lanes_of(target: str) -> int:
    return 64 if target.startswith("gfx9") else 32


def options_of(ttir: Path) -> dict[str, int]:
    comment = ttir.read_text().partition("\n")[0]
    return {name: number_after(f"{name}=", comment) for name in ("num_warps", "num_stages")}


def flags_of(ttir: Path) -> list[str]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options_of(ttir).items()]
    if "tt.pointer_range = 32" in ttir.read_text():
        flags.append("--near")
    return flags


def by_kiln(target: str, ttir: Path, scratch: Path) -> Code:
    options = [*flags_of(ttir), "--emit", "binary" if target.startswith("sm") else "asm"]
    ir = run(KILN, "compile", ttir, "--target", target, *options, "-o", scratch, "--ir", "-")
    attributes = dict(re.findall(r"(\w+)=(\d+)", re.findall(r"\) <(.*)>", ir)[0]))
    programs = int(attributes.get("programs_per_block", 1))
    warps = int(attributes.get("num_warps", 4))
    if partitions := re.search(r"partitions <warps=\[(.*?)\](?:.*teams=(\d+))?", ir):
        consumers, *others = map(int, partitions[1].split(","))
        warps = consumers * int(partitions[2] or 1) + sum(others)
    return read_code(
        target, scratch, int(attributes.get("shared_bytes", 0)), warps * programs, programs
    )


def by_triton(target: str, ttir: Path, scratch: Path) -> Code:
    is_nvidia = target.startswith("sm")
    chip = (
        GPUTarget("cuda", int(target[2:]), 32)
        if is_nvidia
        else GPUTarget("hip", target, lanes_of(target))
    )
    # Triton takes a file to be past its first stage, which depends on the chip.
    backend, stages = make_backend(chip), dict[str, Any]()
    backend.add_stages(stages, backend.parse_options(options_of(ttir)), Language.TRITON)
    context = ir.context()
    source = IRSource(str(ttir), context, backend)
    source.module.context = context
    lowered = scratch.with_suffix(".ttir")
    lowered.write_text(str(stages["ttir"](source.module, {})))
    kernel = triton.compile(str(lowered), target=chip, options=options_of(ttir))
    scratch.write_bytes(kernel.asm["cubin"] if is_nvidia else kernel.asm["amdgcn"].encode())
    return read_code(target, scratch, kernel.metadata.shared, kernel.metadata.num_warps)


def compile_both(target: str, patience: float, ttir: Path) -> list[Code | str]:
    results: list[Code | str] = []
    for compiler, seconds in (by_kiln, None), (by_triton, patience):
        try:
            with tempfile.TemporaryDirectory() as folder, multiprocessing.Pool(1) as process:
                code = process.apply_async(compiler, (target, ttir, Path(folder, "code")))
                results.append(code.get(seconds))
        except Exception as error:
            results.append(f"{type(error).__name__}: {error!s:.200}")
    return results


def issue_ratio(kilns: Code, tritons: Code) -> float | None:
    """Triton's instructions over Kiln's, for the same work. None if that cannot be told."""
    ours, theirs = kilns.hottest, tritons.hottest
    ratio = theirs.units.total() / ours.units.total()
    if not ours.is_loop and not theirs.is_loop:
        return ratio * tritons.warps / (kilns.warps / kilns.programs)
    work = "multiply_adds" if ours.multiply_adds or theirs.multiply_adds else "lane_bytes"
    if ours.is_loop != theirs.is_loop or not getattr(ours, work) or not getattr(theirs, work):
        return None
    return float(ratio * getattr(ours, work) / getattr(theirs, work))


def summarise(chip: Multiprocessor, pairs: list[tuple[Code, Code]]) -> None:
    spilling = sum(
        ours.spilled_bytes > theirs.spilled_bytes + TOLERATED_SPILL for ours, theirs in pairs
    )
    print(f"{len(pairs)} compared; Kiln spills over {TOLERATED_SPILL} bytes more in {spilling}")
    resident = [tuple(map(chip.resident_warps, pair)) for pair in pairs]
    mean = statistics.geometric_mean(ours / theirs for ours, theirs in resident if ours and theirs)
    print(f"resident warps, Kiln's over Triton's: {mean:.3f}")
    for title, kinds in ("with a dot", {True}), ("without", {False}), ("in all", {True, False}):
        ratios = [
            issue_ratio(*pair) for pair in pairs if bool(pair[1].hottest.multiply_adds) in kinds
        ]
        if known := [ratio for ratio in ratios if ratio]:
            mean = statistics.geometric_mean(known)
            print(
                f"instructions, Triton's over Kiln's, for {len(known)} kernels {title}: {mean:.3f}"
            )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=CHIPS)
    parser.add_argument(
        "--ttir",
        type=Path,
        metavar="FOLDER",
        help="by default build/corpus/TARGET, which is filled if it does not exist",
    )
    parser.add_argument("--kernel", default="*", metavar="PATTERN", help="such as 'fla.*'")
    parser.add_argument(
        "--patience",
        type=float,
        default=60,
        metavar="SECONDS",
        help="after which Triton gives up a kernel; default: 60",
    )
    arguments = parser.parse_args()
    folder = arguments.ttir or ROOT / "build/corpus" / arguments.target
    if not arguments.ttir and not folder.exists():
        subprocess.run(
            [sys.executable, ROOT / "bench/corpus/dry_run.py", arguments.target, folder], check=True
        )
    files = sorted(folder.glob(f"{arguments.kernel}.ttir"))
    if not files:
        parser.error(f"{folder} has no {arguments.kernel}.ttir")

    print(f"Kiln, then Triton: registers, spilled bytes, KiB shared, warps | {', '.join(UNITS)}")
    pairs, failed = [], False
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(partial(compile_both, arguments.target, arguments.patience), files)
        for file, (ours, theirs) in zip(files, results, strict=True):
            failed |= isinstance(ours, str)
            ratio = None
            if isinstance(ours, Code) and isinstance(theirs, Code):
                pairs.append((ours, theirs))
                ratio = issue_ratio(ours, theirs)
            print(
                f"{file.stem[-48:]:48} {ours} || {theirs} || {f'{ratio:.2f}x' if ratio else '-'}",
                flush=True,
            )
    if pairs:
        summarise(CHIPS[arguments.target], pairs)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
