"""Launches Kiln's kernels on PyTorch's tensors, through c_interface.cc."""

import ctypes
import functools
from ctypes import c_bool, c_int, c_int64, c_void_p
from pathlib import Path

import torch
from torch import Tensor

from problem import Configurations, Launch, Tiling

ROOT = Path(__file__).resolve().parent.parent
# In a bundle, and in a checkout.
LIBRARY_PATHS = (ROOT / "lib/libkiln_bench.so", ROOT / "build/lib/libkiln_bench.so")


class KilnError(Exception):
    """A status that Kiln returned."""


@functools.cache
def library() -> ctypes.CDLL:
    for path in LIBRARY_PATHS:
        if path.exists():
            return ctypes.CDLL(str(path))
    raise SystemExit(f"there is no {LIBRARY_PATHS[-1]}: build it with ./dev bundle")


def bind(name: str, *arguments: object) -> Launch:
    """Arguments are ctypes values, or tensors, which the launch keeps alive."""
    function = library()[f"kiln_bench_{name}"]
    function.restype = ctypes.c_char_p

    def call() -> None:
        values = (c_void_p(it.data_ptr()) if isinstance(it, Tensor) else it for it in arguments)
        if error := function(*values):
            raise KilnError(error.decode())

    return call


@functools.cache
def stream() -> c_void_p:
    # PyTorch makes its context current when it first uses the device on this thread.
    torch.cuda.synchronize()
    adopted = c_void_p()
    bind("adopt", c_void_p(torch.cuda.current_stream().cuda_stream), ctypes.byref(adopted))()
    return adopted


def add(x: Tensor, y: Tensor, out: Tensor) -> Configurations:
    return {"library": bind("add", stream(), x, y, out, c_int64(x.numel()))}


def softmax(x: Tensor, out: Tensor) -> Configurations:
    return {"library": bind("softmax", stream(), x, out, *map(c_int, x.shape))}


def matmul(a: Tensor, b: Tensor, c: Tensor) -> Configurations:
    """c = a @ b, where each operand is dense or the transpose of a dense matrix."""
    sizes = map(c_int, (*c.shape, a.shape[1]))
    transposed = (c_bool(not operand.is_contiguous()) for operand in (a, b))
    return {"library": bind("matmul", stream(), a, b, c, *sizes, *transposed)}


def pointer_matmul(a: Tensor, b: Tensor, c: Tensor, tiling: Tiling) -> Launch:
    """c = a @ b, where a is dense and b is the transpose of a dense matrix."""
    sizes = map(c_int, (*c.shape, a.shape[1]))
    fields = (c_int * len(tiling))(*tiling)
    return bind("pointer_matmul", stream(), a, b, c, *sizes, fields)
