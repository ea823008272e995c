"""Suite `corpus`: the Triton kernels of other projects, under Triton and under Kiln."""

import argparse
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path

import torch

import kiln
from comparison import Comparison, Row
from launches import Recorder
from workloads import WORKLOADS, cost_of

TTIR_FOLDER = Path(__file__).resolve().parents[2] / "build" / "corpus"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--workload", nargs="+", default=["*"], metavar="PATTERN", help="such as 'liger.*'"
    )
    parser.add_argument("--jobs", type=int, default=4, help="processes; default: %(default)s")
    parser.add_argument(
        "--configs", type=int, default=8, help="the most that a tuner tries; default: %(default)s"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write every row")
    parser.add_argument(
        "--save-ttir",
        type=Path,
        nargs="?",
        const=TTIR_FOLDER,
        metavar="FOLDER",
        help="keep each kernel's TTIR, by default in build/corpus",
    )
    arguments = parser.parse_args()
    arguments.names = [
        name for name in WORKLOADS if any(fnmatchcase(name, it) for it in arguments.workload)
    ]
    if not arguments.names:
        parser.error(f"no workload matches: there are {', '.join(WORKLOADS)}")
    if min(arguments.jobs, arguments.configs) < 1:
        parser.error("--jobs and --configs must be at least 1")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    return arguments


def share_out(names: Sequence[str], jobs: int) -> list[list[str]]:
    """In runs of neighbours, so that a process imports few of the packages."""
    total, done = sum(map(cost_of, names)), 0.0
    shares = defaultdict(list)
    for name in names:
        shares[int((done + cost_of(name) / 2) / total * jobs)].append(name)
        done += cost_of(name)
    return list(shares.values())


def attempt(row: Row, step: Callable[[], object]) -> None:
    """One kernel's failure does not end the run."""
    if row.failure:
        return
    try:
        step()
    except Exception as error:
        row.failure = f"{type(error).__name__}: {error}"


def record(names: Sequence[str], configurations: int) -> tuple[list[Comparison], list[Row]]:
    """A comparison for each kernel, and a row for each workload that failed under Triton."""
    recorder = Recorder(configurations)
    comparisons, failures = [], []
    for name in names:
        torch.manual_seed(0)
        try:
            launches = recorder.record(WORKLOADS[name]())
        except Exception as error:
            failures.append(Row(name, "", name, f"under Triton, {type(error).__name__}: {error}"))
        else:
            comparisons += [Comparison(name, launch) for launch in launches]
    recorder.stop()
    return comparisons, failures


# Those of this process, from `check_share` to `time_compilers`.
COMPARISONS: list[Comparison] = []


def check_share(names: Sequence[str], arguments: argparse.Namespace) -> list[Row]:
    """Gives a row for each workload that failed under Triton."""
    # FlagGems keeps its tuner's choices in a database that several processes cannot share.
    os.environ["FLAGGEMS_CACHE_DIR"] = f"{os.environ['TRITON_CACHE_DIR']}-gems-{os.getpid()}"
    COMPARISONS[:], failures = record(names, arguments.configs)
    kiln.enable()
    # Triton has started up while it recorded, so Kiln's start is not timed either.
    for comparison in COMPARISONS[:1]:
        attempt(comparison.row, comparison.compile)
    for comparison in COMPARISONS:
        row = comparison.row
        attempt(row, comparison.compile)
        if arguments.save_ttir and not row.failure:
            path = arguments.save_ttir / f"{row.workload}-{row.kernel[:80]}-{row.key[:6]}.ttir"
            path.write_text(comparison.ttir())
        attempt(row, comparison.check)
    return failures


def measure_share() -> None:
    for comparison in COMPARISONS:
        attempt(comparison.row, comparison.measure)


def time_compilers() -> list[Row]:
    for comparison in COMPARISONS:
        attempt(comparison.row, comparison.time_compilers)
    return [comparison.row for comparison in COMPARISONS]


def run_shares(arguments: argparse.Namespace) -> list[Row]:
    """Each has a pool of its own, so that a compiler's crash ends no other."""
    shares = share_out(arguments.names, arguments.jobs)
    context = multiprocessing.get_context("spawn")
    rows: list[Row] = []
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in shares]
        checks = [
            pool.submit(check_share, share, arguments)
            for pool, share in zip(pools, shares, strict=True)
        ]
        # Nothing else runs on the GPU while one process times its kernels.
        wait(checks)
        # The compilers are timed again with cores to spare, as a program meets them at a launch.
        turns = stack.enter_context(ThreadPoolExecutor(max(len(os.sched_getaffinity(0)) // 2, 1)))
        timings: list[Future[list[Row]]] = []
        for pool in pools:
            with suppress(BrokenProcessPool):
                pool.submit(measure_share).result()
            timings.append(turns.submit(lambda it: it.submit(time_compilers).result(), pool))
        for share, check, timing in zip(shares, checks, timings, strict=True):
            try:
                rows += check.result() + timing.result()
            except BrokenProcessPool:
                rows += [Row(name, "", name, "its process crashed") for name in share]
    # Several processes may have met one kernel. A failure in any of them counts.
    return list({row.key: row for row in sorted(rows, key=lambda it: bool(it.failure))}.values())


def summarise(group: str, rows: Sequence[Row]) -> None:
    speeds = [row.triton_us / row.kiln_us for row in rows]
    speed = statistics.geometric_mean(speeds)
    compiling = statistics.geometric_mean(it.triton_compile_ms / it.kiln_compile_ms for it in rows)
    busy = statistics.geometric_mean(row.busy_compile_ratio for row in rows)
    print(
        f"{group}: {len(rows)} kernels run at {speed:.3f}x Triton ({min(speeds):.2f} at worst), "
        f"and compile at {compiling:.2f}x ({busy:.2f}x on a busy machine)"
    )


def main() -> int:
    arguments = parse_arguments()
    if arguments.save_ttir:
        arguments.save_ttir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        # Inductor's static launcher would hide launches from a Recorder, and its workers sources.
        os.environ.update(
            TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER="0",
            TORCHINDUCTOR_COMPILE_THREADS="1",
            TORCHINDUCTOR_CACHE_DIR=f"{cache}/inductor",
            TRITON_CACHE_DIR=f"{cache}/triton",
            KILN_CACHE_DIR=f"{cache}/kiln",
            FLASH_SPARSE_ATTENTION_LAUNCH_CONFIG_DIR=f"{cache}/fsa",
        )
        rows = run_shares(arguments)

    gpu = torch.cuda.get_device_name()
    print(f"{gpu}, PyTorch {torch.__version__}. A ratio is Triton's time over Kiln's.")
    groups = defaultdict(list)
    for row in rows:
        label = f"{row.workload:<28} {row.kernel[:50]:<50}"
        if row.failure:
            print(f"{label} FAILED: {row.failure}")
            continue
        print(
            f"{label} {row.kiln_us:8.1f} us {row.triton_us / row.kiln_us:5.2f}x | compiles in "
            f"{row.kiln_compile_ms:6.0f} ms {row.triton_compile_ms / row.kiln_compile_ms:5.2f}x"
        )
        groups[row.workload.partition(".")[0]].append(row)
        groups["with a dot" if row.has_dot else "without a dot"].append(row)
    for group, members in sorted(groups.items()):
        summarise(group, members)
    if groups:
        summarise("corpus", [row for row in rows if not row.failure])
    if arguments.json:
        text = json.dumps({"gpu": gpu, "rows": [asdict(row) for row in rows]}, indent=1)
        arguments.json.write_text(text + "\n")
    return 1 if any(row.failure for row in rows) else 0


if __name__ == "__main__":
    sys.exit(main())
