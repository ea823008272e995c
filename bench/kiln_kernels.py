"""Launches Kiln's kernels on PyTorch's tensors, through c_interface.cc."""

import ctypes
import functools
from ctypes import c_bool, c_float, c_int, c_int64, c_void_p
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


def rms_norm(x: Tensor, weight: Tensor, out: Tensor) -> Configurations:
    return {"library": bind("rms_norm", stream(), x, weight, out, *map(c_int, x.shape))}


def cross_entropy(logits: Tensor, targets: Tensor, loss: Tensor) -> Configurations:
    sizes = map(c_int, logits.shape)
    return {"library": bind("cross_entropy", stream(), logits, targets, loss, *sizes)}


def integers(*values: int) -> object:
    """A pointer to a struct of ints."""
    return (c_int * len(values))(*values)


def matmul_sizes(a: Tensor, c: Tensor) -> list[c_int]:
    return [c_int(size) for size in (*c.shape, a.shape[1])]


def matmul(a: Tensor, b: Tensor, c: Tensor, fast_accumulation: bool = False) -> Configurations:
    """c = a @ b, where each operand is dense or the transpose of a dense matrix."""
    transposes = (not a.is_contiguous(), not b.is_contiguous())
    flags = map(c_bool, (*transposes, a.itemsize == 1, fast_accumulation))
    return {"library": bind("matmul", stream(), a, b, c, *matmul_sizes(a, c), *flags)}


def stacked_matmul(
    a: Tensor,
    b: Tensor,
    c: Tensor,
    starts: Tensor | None = None,
    scales: tuple[Tensor | None, Tensor | None] = (None, None),
) -> Configurations:
    """b is by matrix, column and depth. a is a batch like it, or has groups of rows."""
    sizes = map(c_int, (len(b), *c.shape[-2:], a.shape[-1]))
    return {"library": bind("stacked_matmul", stream(), a, b, c, starts, *scales, *sizes)}


def edited_matmul(
    edit: str, a: Tensor, b: Tensor, c: Tensor, order: Tensor, rank: int = 0
) -> Launch:
    return bind(
        "edited_matmul", stream(), edit.encode(), c_int(rank), a, b, c, order, c_int(len(a))
    )


def edited_attention(edit: str, qkv: Tensor, out: Tensor, order: Tensor, rank: int = 0) -> Launch:
    sizes = map(c_int, (out.shape[:2].numel(), out.shape[2]))
    return bind("edited_attention", stream(), edit.encode(), c_int(rank), *qkv, out, order, *sizes)


def explicit_matmul(a: Tensor, b: Tensor, c: Tensor) -> Configurations:
    """c = a @ b, where a is dense and b is the transpose of a dense matrix."""
    sizes = matmul_sizes(a, c)
    return {
        f"cluster {cluster}, group {group}": bind(
            "explicit_matmul", stream(), a, b, c, *sizes, c_int(cluster), c_int(group)
        )
        for cluster in (2, 1)
        for group in (8, 4)
    }


def fused_matmul(a: Tensor, b: Tensor, bias: Tensor, c: Tensor) -> Configurations:
    return {"library": bind("fused_matmul", stream(), a, b, bias, c, *matmul_sizes(a, c))}


def quantized_matmul(a: Tensor, weights: Tensor, scales: Tensor, c: Tensor) -> Configurations:
    """`weights` has a row of bytes, 0 to 15, for each column of c."""
    words = torch.empty(weights.numel() // 8, dtype=torch.int32)
    bind("pack_weights", weights.cpu(), words, c_int64(weights.numel()))()
    arrays = (a, words.cuda(), scales, c)
    return {"library": bind("quantized_matmul", stream(), *arrays, *matmul_sizes(a, c))}


def pointer_matmul(a: Tensor, b: Tensor, c: Tensor, tiling: Tiling) -> Launch:
    """c = a @ b, where a is dense and b is the transpose of a dense matrix."""
    return bind("pointer_matmul", stream(), a, b, c, *matmul_sizes(a, c), integers(*tiling))


def attention_shape(q: Tensor) -> object:
    batch, heads, length, features = q.shape
    return integers(batch, heads, heads, length, length, features)


def attention(qkv: Tensor, out: Tensor, log_sums: Tensor | None, causal: bool) -> Launch:
    return bind("attention", stream(), attention_shape(out), *qkv, out, log_sums, c_bool(causal))


def capped_attention(qkv: Tensor, out: Tensor, cap: float, window: int) -> Launch:
    shape = attention_shape(out)
    return bind("capped_attention", stream(), shape, *qkv, out, c_float(cap), c_int(window))


def attention_backward(qkv: Tensor, given: Tensor, gradients: Tensor, causal: bool) -> Launch:
    out = torch.empty_like(given)
    log_sums = torch.empty(given.shape[:-1], device="cuda")
    attention(qkv, out, log_sums, causal)()
    arrays = (*qkv, out, log_sums, given, gradients)
    return bind("attention_backward", stream(), attention_shape(out), *arrays, c_bool(causal))


def paged_decode(q: Tensor, cache: Tensor, table: Tensor, lengths: Tensor, out: Tensor) -> Launch:
    """`cache` holds the keys and the values, each by page, position, head and feature."""
    page_size, key_heads, features = cache.shape[2:]
    shape = integers(*q.shape[:2], key_heads, features)
    sizes = map(c_int, (cache.shape[1], page_size, table.shape[1]))
    return bind("paged_decode", stream(), shape, q, *cache, table, lengths, out, *sizes)
