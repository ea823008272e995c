"""What a pointer argument may be: a PyTorch tensor, an address, or any object with a data_ptr."""

import sys
from typing import Any

from triton.runtime.jit import TensorWrapper


def tensor_type() -> type | None:
    return getattr(sys.modules.get("torch"), "Tensor", None)


def _tensor_of(argument: Any) -> Any:
    """The PyTorch tensor that an argument is or wraps, or None."""
    # isinstance would ask an object for its class, which wakes the lazy ones of a whole process.
    if issubclass(type(argument), TensorWrapper):
        argument = argument.base
    return argument if issubclass(type(argument), tensor_type() or ()) else None


def tensors_held_by(argument: Any) -> list[Any]:
    """A package's own kind of view has a data_ptr, and keeps its tensor among its attributes."""
    if _tensor_of(argument) is not None or not hasattr(argument, "data_ptr"):
        return [argument]
    return list(getattr(argument, "__dict__", {}).values())


def storage(argument: Any) -> tuple[int, int]:
    """The start and size of the memory that the argument is a view of, or zeros if not known."""
    tensor = _tensor_of(argument)
    if tensor is None:
        return 0, 0
    whole = tensor.untyped_storage()
    return whole.data_ptr(), whole.nbytes()


def has_host_memory(candidate: object) -> bool:
    """Whether any object at all is a tensor whose elements lie in the CPU's memory."""
    tensor = _tensor_of(candidate)
    if tensor is None:
        return False
    torch = sys.modules["torch"]
    # The tensors that PyTorch traces with have no memory, whatever device they claim.
    with torch._C.DisableTorchFunction():
        is_plain = type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        is_functional = torch._is_functional_tensor(tensor)
        return is_plain and not is_functional and tensor.is_cpu and torch._C._has_storage(tensor)


def _address(argument: Any, position: int) -> int:
    if argument is None or isinstance(argument, int):
        return argument or 0
    if not hasattr(argument, "data_ptr"):
        raise TypeError(f"Pointer argument (at {position}) must be an integer or have data_ptr")
    return int(argument.data_ptr())


def gpu_address(argument: Any, position: int) -> int:
    tensor = _tensor_of(argument)
    if tensor is not None and not (tensor.is_cuda or tensor.is_pinned()) and tensor.data_ptr():
        # In Triton's words, which callers look for.
        raise ValueError(
            f"Pointer argument (at {position}) cannot be accessed from Triton (cpu tensor?)"
        )
    return _address(argument, position)


def host_address(argument: Any, position: int) -> int:
    tensor = _tensor_of(argument)
    if tensor is not None and not tensor.is_cpu:
        raise ValueError(
            f"Pointer argument (at {position}) is on {tensor.device}, but `cpu` and the "
            "simulators take CPU tensors"
        )
    return _address(argument, position)
