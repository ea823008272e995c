"""Times Kiln and its peers in one process, on the same PyTorch tensors."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

import torch

from drawn_suites import DRAWS, HIGHEST_RATIO, draw_suites
from latency import HOST_SUITES, medians
from measure import Measurement, measure
from problem import Problem
from suites import SUITES

PEERS = (
    "copy",
    "cublas",
    "cudnn",
    "driver",
    "flex",
    "fourth",
    "limit",
    "second",
    "third",
    "torch",
    "triton",
    "unedited",
    "unfused",
)
NAMES = (*SUITES, *DRAWS, *HOST_SUITES)
NEED_NO_GPU = {"compile_ptx", "compile"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", nargs="+", action="extend", choices=NAMES, help="default: all")
    parser.add_argument(
        "--case", nargs="+", action="extend", metavar="PATTERN", help="names or globs; default: all"
    )
    parser.add_argument(
        "--peer", nargs="+", action="extend", choices=(*PEERS, "none"), help="default: all"
    )
    parser.add_argument("--rounds", type=int, default=6, help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write the medians")
    parser.add_argument(
        "--seed", type=int, default=0, help="draws the shapes of the suites `*_any`"
    )
    arguments = parser.parse_args()
    arguments.problems = {**SUITES, **draw_suites(arguments.seed)}
    cases = {**arguments.problems, **HOST_SUITES}
    arguments.cases = [
        (suite, case)
        for suite in arguments.suite or NAMES
        for case in cases[suite]
        if any(fnmatchcase(case, pattern) for pattern in arguments.case or ["*"])
    ]
    if not arguments.cases:
        names = (case for suite in arguments.suite or NAMES for case in cases[suite])
        parser.error(f"no case matches: there are {', '.join(dict.fromkeys(names))}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not torch.cuda.is_available() and not NEED_NO_GPU.issuperset(arguments.suite or NAMES):
        parser.error("PyTorch finds no GPU")
    return arguments


def run_host_case(suite: str, case: str, wanted: set[str], rounds: int) -> Measurement:
    samples = {name: it for name, it in HOST_SUITES[suite][case]().items() if name in wanted}
    return Measurement(medians(samples, rounds))


def run_case(make: Callable[[], Problem], wanted: set[str], rounds: int) -> tuple[Measurement, str]:
    """The times, and what else the table says of Kiln."""
    problem = make()
    result = measure(problem, wanted.__contains__, rounds)
    if "kiln" not in result.microseconds:
        return result, ""
    note = f" {problem.work / result.microseconds['kiln'] / 1e6:6.4g} {problem.unit}"
    if len(problem.contenders["kiln"]) > 1:
        note += f" ({result.chosen['kiln']})"
    if "cudnn" in result.errors:
        note += f", error {result.errors['kiln']:.2e} to cuDNN's {result.errors['cudnn']:.2e}"
    return result, note


def table_row(result: Measurement, note: str) -> str:
    kiln = result.microseconds["kiln"]
    cells = [f"kiln {kiln:8.2f} us{note}"]
    for peer, time in result.microseconds.items():
        if peer != "kiln":
            cells.append(f"{peer} {time:8.2f} us {time / kiln:5.3f}x")
    return " | ".join(cells)


def main() -> int:
    arguments = parse_arguments()
    wanted = {"kiln", *(arguments.peer or PEERS)}
    torch.manual_seed(0)
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    print(f"{gpu}, PyTorch {torch.__version__}. A ratio is the peer's time over Kiln's.")

    rows = []
    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    failed = False
    for suite, case in arguments.cases:
        if suite in HOST_SUITES:
            result, note = run_host_case(suite, case, wanted, arguments.rounds), ""
        else:
            result, note = run_case(arguments.problems[suite][case], wanted, arguments.rounds)
        for failure in result.failures:
            print(f"{suite} {case}: FAILED: {failure}", flush=True)
            failed = True
        if "kiln" not in result.microseconds:
            continue
        print(f"{suite} {case:<17} {table_row(result, note)}", flush=True)
        peers = {name: round(time, 2) for name, time in result.microseconds.items()}
        kiln = peers.pop("kiln")
        for peer, time in peers.items():
            ratios[suite, peer].append(time / kiln)
        rows.append({"suite": suite, "case": case, "kiln": kiln, "peers": peers})
        # After every case, so that a run that is cut short leaves what it measured.
        if arguments.json:
            arguments.json.write_text(json.dumps({"gpu": gpu, "rows": rows}, indent=1) + "\n")

    for (suite, peer), values in ratios.items():
        capped = [min(value, HIGHEST_RATIO) for value in values] if suite in DRAWS else values
        mean = f"{statistics.geometric_mean(capped):.3f}x {peer}, the geometric mean"
        print(f"{suite}: {mean} of {len(values)} cases; the least is {min(values):.3f}x")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
