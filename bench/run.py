"""Times Kiln and its peers in one process, on the same PyTorch tensors."""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path

import torch

from measure import Measurement, measure
from problem import Problem
from suites import SUITES

PEERS = ("copy", "cublas", "torch", "triton")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", nargs="+", action="extend", choices=SUITES, help="default: all")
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
        for suite in arguments.suite or SUITES
        for case in SUITES[suite]
        if any(fnmatchcase(case, pattern) for pattern in arguments.case or ["*"])
    ]
    if not arguments.cases:
        names = (case for suite in arguments.suite or SUITES for case in SUITES[suite])
        parser.error(f"no case matches: there are {', '.join(dict.fromkeys(names))}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    return arguments


def table_row(problem: Problem, result: Measurement) -> str:
    kiln = result.microseconds["kiln"]
    cells = [f"kiln {kiln:7.1f} us {problem.work / kiln / 1e6:6.4g} {problem.unit}"]
    for peer, time in result.microseconds.items():
        if peer != "kiln":
            cells.append(f"{peer} {time:7.1f} us {time / kiln:5.3f}x")
    if len(problem.contenders["kiln"]) > 1:
        cells.append(f"kiln chose {result.chosen['kiln']}")
    return " | ".join(cells)


def main() -> int:
    arguments = parse_arguments()
    wanted = {"kiln", *(arguments.peer or PEERS)}
    torch.manual_seed(0)
    gpu = torch.cuda.get_device_name()
    print(f"{gpu}, PyTorch {torch.__version__}. A ratio is the peer's time over Kiln's.")

    rows = []
    ratios: dict[tuple[str, str], list[float]] = defaultdict(list)
    failed = False
    for suite, case in arguments.cases:
        problem = SUITES[suite][case]()
        result = measure(problem, wanted.__contains__, arguments.rounds)
        for failure in result.failures:
            print(f"{suite} {case}: FAILED: {failure}", flush=True)
            failed = True
        if "kiln" not in result.microseconds:
            continue
        print(f"{suite} {case:<17} {table_row(problem, result)}", flush=True)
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
