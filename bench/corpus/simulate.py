"""Repeats the launches that record_small.py saved on `cpu` and on simulators, and compares them."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

import kiln
from comparison import disagreement
from kiln._devices import open_device
from kiln._launch import make_launcher
from kiln._source import Source
from launches import LEADING_ARGUMENTS, whole_storages


def run_saved(path: Path, device: str | None) -> list[torch.Tensor]:
    """All that the launch's tensors hold after it, or with no device, before it."""
    with torch.serialization.safe_globals([TensorDescriptor]):
        launch = torch.load(path, map_location="cpu")
    if device:
        source = Source(launch["ttir"], {**launch["options"], "kiln_device": device})
        types = SimpleNamespace(signature=launch["signature"], constants=launch["constants"])
        leading = [*launch["grid"], 0, *[None] * (LEADING_ARGUMENTS - 4)]
        make_launcher(source, types, open_device(device))(*leading, *launch["arguments"])
    return whole_storages(launch["arguments"])


def check(targets: list[str], path: Path) -> list[str]:
    """What went wrong, if anything."""
    try:
        before, expected = run_saved(path, None), run_saved(path, "cpu")
    except kiln.Error as error:
        return [f"cpu: {error}"]
    failures = []
    for target in targets:
        try:
            actual = run_saved(path, f"sim:{target}")
            failure = disagreement(before, expected, actual)[1]
        except kiln.Error as error:
            failure = str(error)
        if failure:
            failures.append(f"{target}: {failure}")
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("targets", nargs="+", metavar="target", help="such as gfx942")
    parser.add_argument("--kernel", default="*", metavar="PATTERN", help="such as 'fla.*'")
    arguments = parser.parse_args()
    files = sorted(arguments.folder.glob(f"{arguments.kernel}.pt"))
    if not files:
        parser.error(f"{arguments.folder} has no {arguments.kernel}.pt")

    agreeing = 0
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = pool.map(partial(check, arguments.targets), files)
        for file, failures in zip(files, results, strict=True):
            print(file.stem, "; ".join(failures) or "agrees", flush=True)
            agreeing += not failures
    print(f"{agreeing} of {len(files)} kernels agree with cpu on {', '.join(arguments.targets)}")
    return 0 if agreeing == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
