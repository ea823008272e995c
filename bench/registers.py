"""Holds the passes' estimate of registers to the assembler's count. It needs no GPU."""

import argparse
import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from static import KILN, ROOT, flags_of, number_after, run

TOLERANCE = 0.15


@dataclass(frozen=True)
class Registers:
    estimated: int
    given: int
    has_dot: bool

    @property
    def error(self) -> float:
        return abs(self.estimated - self.given) / self.given


def read_report(target: str, ttir: Path) -> Registers:
    report = run(KILN, "report", ttir, "--target", target, *flags_of(ttir))
    return Registers(
        estimated=number_after("the passes reckoned with", report),
        given=number_after("Registers", report),
        has_dot="Dots: none" not in report,
    )


def summarise(title: str, kernels: list[Registers]) -> None:
    errors = [kernel.error for kernel in kernels]
    close = sum(error <= TOLERANCE for error in errors) / len(errors)
    print(
        f"{title}: {close:.0%} of {len(errors)} are within {TOLERANCE:.0%}; "
        f"the median error is {statistics.median(errors):.0%}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument(
        "--ttir",
        type=Path,
        metavar="FOLDER",
        help="by default build/corpus/TARGET, which static.py fills",
    )
    arguments = parser.parse_args()
    folder = arguments.ttir or ROOT / "build/corpus" / arguments.target
    files = sorted(folder.glob("*.ttir"))
    if not files:
        parser.error(f"{folder} has no .ttir file")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        kernels = list(pool.map(partial(read_report, arguments.target), files))
    print("estimated, given")
    for file, kernel in zip(files, kernels, strict=True):
        print(f"{kernel.estimated:3} {kernel.given:3} {file.stem}")
    if with_dots := [kernel for kernel in kernels if kernel.has_dot]:
        summarise("with a dot", with_dots)
    summarise("in all", kernels)
    return 0


if __name__ == "__main__":
    sys.exit(main())
