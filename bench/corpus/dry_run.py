"""Collects the corpus's kernels for a chip with no GPU, by running its workloads without launches.

The tensors are the CPU's, no kernel writes them, and each tuner takes its middle configuration.
"""

import argparse
import contextlib
import ctypes
import importlib
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch._inductor.config
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from triton.compiler import CompiledKernel

import inputs
import kiln
import workloads
from launches import limit_tuners

M_PERTURB = -6  # glibc fills what it allocates with this option's complement
HEAVY_OPS = [
    *(product + form for product in ("mm", "addmm", "bmm", "baddbmm") for form in ("", ".out")),
    "convolution",
    "convolution_backward",
    "_scaled_dot_product_flash_attention_for_cpu",
    "_scaled_dot_product_flash_attention_for_cpu_backward",
]


def pretend_to_have(target: str) -> None:
    """The packages choose their kernels by what PyTorch says of the GPU."""
    number = int(target[2:]) if target.startswith("sm") else 90
    major, minor = divmod(number, 10)
    properties = SimpleNamespace(
        name=target,
        major=major,
        minor=minor,
        multi_processor_count=132,
        warp_size=32,
        L2_cache_size=50 << 20,
        shared_memory_per_block=99 << 10,
        shared_memory_per_multiprocessor=100 << 10,
        max_threads_per_multi_processor=2048,
    )
    answers = {
        "current_device": 0,
        "device_count": 1,
        "get_device_capability": (major, minor),
        "get_device_name": target,
        "get_device_properties": properties,
        "is_current_stream_capturing": False,
        "set_device": None,
        "synchronize": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer, **__: answer)
    state = torch.zeros(16, dtype=torch.uint8)
    torch.cuda.default_generators = (SimpleNamespace(get_state=state.clone, set_state=state.copy_),)
    torch.cuda.device = type("device", (contextlib.nullcontext,), {})
    os.environ["GEMS_VENDOR"] = "nvidia"
    inputs.DEVICE = "cpu"


class OnTheHost(TorchFunctionMode):
    """For a package that names the GPU itself when it makes a tensor."""

    def __torch_function__(
        self, function: Any, types: object, arguments: Any = (), keywords: Any = None
    ) -> object:
        if keywords and "cuda" in str(keywords.get("device")):
            keywords = {**keywords, "device": "cpu"}
        return function(*arguments, **keywords or {})


def skip_heavy_ops() -> torch.library.Library:
    """On a CPU, PyTorch's own products of this size can take an hour. Only their shapes matter.

    The stand-ins last as long as the result.
    """

    def shapes_only(op: Callable[..., object], *arguments: object, **keywords: object) -> object:
        if "out" in keywords:
            return keywords["out"]
        on_meta = tree_map_only(torch.Tensor, lambda x: x.to("meta"), (arguments, keywords))
        return tree_map_only(
            torch.Tensor,
            lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype),
            op(*on_meta[0], **on_meta[1]),
        )

    library = torch.library.Library("aten", "IMPL")
    for name in HEAVY_OPS:
        packet, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, packet), overload or "default")
        library.impl(name, partial(shapes_only, op), "CPU")
    return library


def prepare_for(name: str) -> None:
    """Inductor's workloads come first, and need tensors that know where they are."""
    if not name.startswith("inductor."):
        torch.Tensor.is_cuda = True
        torch.compiler.set_stance("force_eager")
    if name.startswith("gems."):
        device = importlib.import_module("flag_gems.runtime").device
        device.name, device.dispatch_key = "cpu", "CPU"


def run_on_host(name: str) -> None:
    prepare_for(name)
    with OnTheHost() if name.startswith("gemlite.") else contextlib.nullcontext():
        workloads.WORKLOADS[name]()()


def take_one_configuration() -> None:
    """Each tuner's middle one, and the first of each of Inductor's templates."""
    limit_tuners(1)
    torch._inductor.config.force_disable_caches = True
    torch._inductor.config.test_configs.max_mm_configs = 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target")
    parser.add_argument("folder", type=Path, help="which gets a .ttir file for each kernel")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.environ["KILN_DEVICE"] = f"sim:{arguments.target}"
    kiln.enable()
    pretend_to_have(arguments.target)
    # PyTorch's own ops take what a kernel would have written for indices, so new memory is zeroed.
    ctypes.CDLL(None).mallopt(M_PERTURB, 0xFF)
    take_one_configuration()
    found: dict[str, CompiledKernel] = {}
    CompiledKernel.run = property(lambda it: lambda *_: found.update({it.src.fn.cache_key: it}))

    written: set[str] = set()
    for name in workloads.WORKLOADS:
        # FlagGems replaces those ops itself.
        stand_ins = None if name.startswith("gems.") else skip_heavy_ops()
        try:
            run_on_host(name)
        except Exception as error:
            print(f"{name} ended early: {type(error).__name__}: {error!s:.200}", file=sys.stderr)
        del stand_ins
        for key in found.keys() - written:
            kernel, options = found[key], found[key].metadata
            comment = f"// num_warps={options.num_warps} num_stages={options.num_stages}"
            path = arguments.folder / f"{name}-{kernel.name[:80]}-{key[:6]}.ttir"
            path.write_text(f"{comment}\n{kernel.asm['ttir']}")
        written |= found.keys()
    print(f"{len(written)} kernels are in {arguments.folder}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
