"""Saves the first launch of each of the corpus's kernels, at small sizes, for simulate.py.

With no GPU the workloads run on `cpu`, where Inductor writes other kernels and has no templates.
"""

import argparse
import os
import sys
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import inputs

# The workloads take their sizes as they are imported.
os.environ[inputs.SMALL_VARIABLE] = "1"
# Inductor's static launcher would hide its launches, and its workers their sources.
os.environ.update(TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER="0", TORCHINDUCTOR_COMPILE_THREADS="1")

import torch
from triton.compiler import CompiledKernel

import dry_run
import kiln
from launches import LEADING_ARGUMENTS, tensors_in
from workloads import WORKLOADS

OPTIONS = ("num_warps", "num_stages", "num_ctas", "enable_fp_fusion")


def savable(argument: Any) -> object:
    """A view of FlagGems' becomes a tensor at its address, and what is compiled in is dropped."""
    if isinstance(argument, tuple):
        return tuple(map(savable, argument))
    if hasattr(argument, "data_ptr"):
        tensor = next(tensors_in([argument]))
        storage = tensor.untyped_storage()
        offset = (argument.data_ptr() - storage.data_ptr()) // tensor.element_size()
        return tensor.new_empty(0).set_(storage, offset, (min(tensor.numel(), 1),))
    is_passed = isinstance(argument, int | float) or hasattr(argument, "block_shape")
    return argument if is_passed else None


class Saver:
    def __init__(self, folder: Path) -> None:
        self.workload = ""
        self._folder = folder
        self._seen: set[str] = set()
        own_run = CompiledKernel.run.fget
        CompiledKernel.run = property(lambda it: partial(self._launch, it, own_run(it)))

    def _launch(self, kernel: CompiledKernel, launcher: Callable[..., None], *call: Any) -> None:
        source = kernel.src
        key = source.fn.cache_key
        if key not in self._seen:
            self._seen.add(key)
            launch = {
                "ttir": kernel.asm["ttir"],
                "options": {name: getattr(kernel.metadata, name) for name in OPTIONS},
                "signature": {source.fn.arg_names.index(k): v for k, v in source.signature.items()},
                "constants": set(source.constants),
                "grid": call[:3],
                "arguments": savable(call[LEADING_ARGUMENTS:]),
            }
            torch.save(launch, self._folder / f"{self.workload}-{kernel.name[:80]}-{key[:6]}.pt")
        launcher(*call)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="which gets a .pt file for each kernel")
    parser.add_argument("--workload", nargs="+", default=["*"], metavar="PATTERN")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    has_gpu = torch.cuda.is_available()
    kiln.enable("cuda" if has_gpu else "cpu")
    if not has_gpu:
        dry_run.pretend_to_have("sm90")
    dry_run.take_one_configuration()

    saver, failed = Saver(arguments.folder), False
    for name, workload in WORKLOADS.items():
        if not any(fnmatchcase(name, pattern) for pattern in arguments.workload):
            continue
        saver.workload = name
        torch.manual_seed(0)
        try:
            workload()() if has_gpu else dry_run.run_on_host(name)
        except Exception as error:
            print(f"{name} ended early: {type(error).__name__}: {error!s:.300}", file=sys.stderr)
            failed = True
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
