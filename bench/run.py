"""Times Kiln and its peers in one process, on the same PyTorch tensors."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import torch

from latency import HOST_SUITES, medians
from measure import Measurement, measure
from suites import SUITES

PEERS = ("copy", "cublas", "cudnn", "driver", "flex", "torch", "triton", "unfused")
CASES = {suite: list(cases) for suites in (SUITES, HOST_SUITES) for suite, cases in suites.items()}
NEED_NO_GPU = {"compile_ptx", "compile"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", nargs="+", action="extend", choices=CASES, help="default: all")
    parser.add_argument(
        "--case", nargs="+", action="extend", metavar="PATTERN", help="names or globs; default: all"
    )
    parser.add_argument(
        "--peer", nargs="+", action="extend", choices=(*PEERS, "none"), help="default: all"
    )
    parser.add_argument("--rounds", type=int, default=6, help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write the medians")
    arguments = parser.parse_args()
    arguments.cases = [
        (suite, case)
        for suite in arguments.suite or CASES
        for case in CASES[suite]
        if any(fnmatchcase(case, pattern) for pattern in arguments.case or ["*"])
    ]
    if not arguments.cases:
        names = (case for suite in arguments.suite or CASES for case in CASES[suite])
        parser.error(f"no case matches: there are {', '.join(dict.fromkeys(names))}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not torch.cuda.is_available() and not NEED_NO_GPU.issuperset(arguments.suite or CASES):
        parser.error("PyTorch finds no GPU")
    return arguments


def run_case(suite: str, case: str, wanted: set[str], rounds: int) -> tuple[Measurement, str]:
    """The times, and what else the table says of Kiln."""
    if suite in HOST_SUITES:
        samples = {name: it for name, it in HOST_SUITES[suite][case]().items() if name in wanted}
        return Measurement(medians(samples, rounds)), ""
    problem = SUITES[suite][case]()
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
        result, note = run_case(suite, case, wanted, arguments.rounds)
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
        mean = statistics.geometric_mean(values)
        print(f"{suite}: {mean:.3f}x {peer}, the geometric mean of {len(values)} cases")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
