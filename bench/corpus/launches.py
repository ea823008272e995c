"""Records a workload's launches on Triton, so that either compiler can repeat them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import triton
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton.compiler import CompiledKernel
from triton.runtime import Autotuner

# A launcher's first arguments are the grid, the stream, and Triton's metadata and hooks.
LEADING_ARGUMENTS = 9
OWN_TENSOR = object()


class BlockShape(tuple[int, ...]):
    """Stands for a descriptor among a trial's arguments."""


@dataclass
class Trial:
    """A tuner's launch of one configuration."""

    kernel: CompiledKernel
    grid: tuple[int, ...]
    arguments: Sequence[object]


@dataclass
class Launch:
    kernel: CompiledKernel
    grid: tuple[int, ...]
    arguments: Sequence[object]
    storages: list[torch.Tensor]  # each that the arguments lie in, as a flat tensor
    inputs: list[torch.Tensor]  # copies of those, from just before the launch
    # The same launch in each other configuration that its tuner tried.
    rivals: list["Launch"] = field(default_factory=list)

    def configured_as(self, trial: "Trial") -> "Launch":
        """With a trial's constants and grid, but its own tensors."""
        arguments = list(map(with_tensor_of, trial.arguments, self.arguments))
        return replace(self, kernel=trial.kernel, grid=trial.grid, arguments=arguments, rivals=[])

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


def without_tensors(argument: Any) -> Any:
    """What configurations may differ in: a constant, or a descriptor's block shape."""
    if hasattr(argument, "block_shape"):
        return BlockShape(argument.block_shape)
    return OWN_TENSOR if any(True for _ in tensors_in([argument])) else argument


def with_tensor_of(configured: object, own: Any) -> object:
    if isinstance(configured, BlockShape):
        return replace(own, block_shape=list(configured))
    return own if configured is OWN_TENSOR else configured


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
        # For each kernel: its first tuning, and that one's trials.
        self._trials: dict[str, tuple[object, dict[str, Trial]]] = {}
        self._tuning: object = None
        self._note_tuning(Autotuner, "_bench", lambda tuner: tuner.nargs)
        self._note_tuning(CachingAutotuner, "benchmark_all_configs", lambda tuner: tuner)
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

    def _note_tuning(
        self, tuner_type: type, method: str, identify: Callable[[Any], object]
    ) -> None:
        own_method = getattr(tuner_type, method)

        def tune(tuner: object, *arguments: object, **keywords: object) -> object:
            outer, self._tuning = self._tuning, identify(tuner)
            try:
                return own_method(tuner, *arguments, **keywords)
            finally:
                self._tuning = outer

        setattr(tuner_type, method, tune)

    def _note_trial(self, kernel: CompiledKernel, call: Sequence[Any]) -> None:
        tuning, trials = self._trials.setdefault(kernel.src.fn.cache_key, (self._tuning, {}))
        if tuning is self._tuning and kernel.hash not in trials:
            arguments = list(map(without_tensors, call[LEADING_ARGUMENTS:]))
            trials[kernel.hash] = Trial(kernel, tuple(call[:3]), arguments)

    def _rivals_of(self, launch: Launch) -> list[Launch]:
        """None unless the launch is the very call that was tuned."""
        _, trials = self._trials.get(launch.kernel.src.fn.cache_key, (None, {}))
        chosen = trials.get(launch.kernel.hash)
        arguments = list(map(without_tensors, launch.arguments))
        if not chosen or (chosen.grid, chosen.arguments) != (launch.grid, arguments):
            return []
        return [launch.configured_as(trial) for trial in trials.values() if trial is not chosen]

    def _launch(self, kernel: CompiledKernel, launcher: Callable[..., None], *call: Any) -> None:
        launches, key = self._launches, kernel.src.fn.cache_key
        if self._tuning is not None:
            self._note_trial(kernel, call)
        elif launches is not None and key not in self._seen:
            self._seen.add(key)
            # A package may have made PyTorch's copy a Triton kernel too.
            self._launches = None
            arguments = call[LEADING_ARGUMENTS:]
            storages = whole_storages(arguments)
            inputs = [storage.clone() for storage in storages]
            launches.append(Launch(kernel, call[:3], arguments, storages, inputs))
            launches[-1].rivals = self._rivals_of(launches[-1])
            self._launches = launches
        launcher(*call)
