"""What the workloads share: random tensors, and a call with its backward pass."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Call = Callable[[], object]
Workload = Callable[[], Call]

DEVICE = "cuda"
SMALL_VARIABLE = "KILN_CORPUS_SMALL"


def are_small() -> bool:
    """Whether the workloads are for the simulators."""
    return bool(os.environ.get(SMALL_VARIABLE))


def size(usual: int, small: int) -> int:
    return small if are_small() else usual


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device=DEVICE, requires_grad=True)


def derived(make: Callable[[Tensor], Tensor], *shape: int) -> Tensor:
    """A leaf whose values are a function of normal ones."""
    return make(normal(*shape).detach()).requires_grad_()


def integers(limit: int, *shape: int) -> Tensor:
    return torch.randint(limit, shape, device=DEVICE)


def training(function: Callable[..., Any], *arguments: object, **keywords: object) -> Call:
    """Calls `function`, then differentiates whatever it gives that can be."""

    def call() -> None:
        result = function(*arguments, **keywords)
        results = result if isinstance(result, tuple | list) else [result]
        outputs = [it for it in results if isinstance(it, Tensor) and it.requires_grad]
        if outputs:
            torch.autograd.backward(outputs, [torch.randn_like(it) for it in outputs])

    return call
