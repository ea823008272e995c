"""Records a workload's launches on Triton, so that either compiler can repeat them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton
from triton.compiler import CompiledKernel
from triton.runtime import Autotuner

# A launcher's first arguments are the grid, the stream, and Triton's metadata and hooks.
LEADING_ARGUMENTS = 9


@dataclass
class Launch:
    kernel: CompiledKernel
    grid: tuple[int, ...]
    arguments: Sequence[object]
    storages: list[torch.Tensor]  # each that the arguments lie in, as a flat tensor
    inputs: list[torch.Tensor]  # copies of those, from just before the launch

    def run(self, kernel: CompiledKernel) -> None:
        kernel[self.grid](*self.arguments)

    def restore(self) -> None:
        for storage, saved in zip(self.storages, self.inputs, strict=True):
            storage.copy_(saved)

    def outputs_of(self, kernel: CompiledKernel) -> list[torch.Tensor]:
        self.restore()
        self.run(kernel)
        return [storage.clone() for storage in self.storages]

    def compile(self) -> CompiledKernel:
        """With whichever compiler is in use, and the options that Triton's tuner chose."""
        stored = self.kernel.metadata._asdict().items()
        options = {name: tuple(it) if isinstance(it, list) else it for name, it in stored}
        return triton.compile(self.kernel.src, options=options)


def tensors_in(arguments: Sequence[Any]) -> Iterator[torch.Tensor]:
    for argument in arguments:
        if isinstance(argument, torch.Tensor):
            yield argument
        elif isinstance(argument, tuple):
            yield from tensors_in(argument)
        else:
            # Triton's descriptors and FlagGems' views each wrap a tensor.
            yield from tensors_in(
                [getattr(argument, name) for name in ("base", "_base") if hasattr(argument, name)]
            )


def whole_storages(arguments: Sequence[object]) -> list[torch.Tensor]:
    found = {it.untyped_storage().data_ptr(): it for it in tensors_in(arguments)}
    return [it.new_empty(0).set_(it.untyped_storage()) for it in found.values()]


def limit_tuners(most_configurations: int) -> None:
    """Each then tries so many of its configurations, evenly spread."""
    own_prune = Autotuner.prune_configs

    def prune(tuner: Autotuner, keywords: dict[str, object]) -> list[triton.Config]:
        configurations = list(own_prune(tuner, keywords))
        step = triton.cdiv(len(configurations), most_configurations)
        return configurations[step // 2 :: step]

    Autotuner.prune_configs = prune


class Recorder:
    """Keeps the first launch of each kernel. There is one for a process."""

    def __init__(self, most_configurations: int) -> None:
        self._seen: set[str] = set()
        self._launches: list[Launch] | None = None
        own_run = CompiledKernel.run.fget

        def run(kernel: CompiledKernel) -> Callable[..., None]:
            return functools.partial(self._launch, kernel, own_run(kernel))

        CompiledKernel.run = property(run)
        limit_tuners(most_configurations)
        self.stop = functools.partial(setattr, CompiledKernel, "run", property(own_run))

    def record(self, workload: Callable[[], object]) -> list[Launch]:
        # The first run tunes, and so launches configurations that will not be used.
        workload()
        launches: list[Launch] = []
        self._launches = launches
        try:
            workload()
        finally:
            self._launches = None
        return launches

    def _launch(self, kernel: CompiledKernel, launcher: Callable[..., None], *call: Any) -> None:
        launches, key = self._launches, kernel.src.fn.cache_key
        if launches is not None and key not in self._seen:
            self._seen.add(key)
            # A package may have made PyTorch's copy a Triton kernel too.
            self._launches = None
            arguments = call[LEADING_ARGUMENTS:]
            storages = whole_storages(arguments)
            inputs = [storage.clone() for storage in storages]
            launches.append(Launch(kernel, call[:3], arguments, storages, inputs))
            self._launches = launches
        launcher(*call)
