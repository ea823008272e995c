"""Random tensors for the workloads."""

from collections.abc import Callable

import torch
from torch import Tensor

Call = Callable[[], object]
Workload = Callable[[], Call]

DEVICE = "cuda"


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device=DEVICE, requires_grad=True)


def derived(make: Callable[[Tensor], Tensor], *shape: int) -> Tensor:
    """A leaf whose values are a function of normal ones."""
    return make(normal(*shape).detach()).requires_grad_()


def integers(limit: int, *shape: int) -> Tensor:
    return torch.randint(limit, shape, device=DEVICE)
