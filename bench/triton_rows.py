"""The Triton kernels of the rows suite, and their configurations."""

import functools

import triton
import triton.language as tl
from torch import Tensor

from problem import Configurations, Launch

# Wider rows than this spill from the registers of one program.
WIDEST_ONE_TILE_ROW = 32768


@triton.jit
def add_kernel(
    x: tl.tensor, y: tl.tensor, out: tl.tensor, count: tl.tensor, block: tl.constexpr
) -> None:
    at = tl.program_id(0) * block + tl.arange(0, block)
    inside = at < count
    tl.store(out + at, tl.load(x + at, inside) + tl.load(y + at, inside), inside)


def add(x: Tensor, y: Tensor, out: Tensor) -> Configurations:
    def launch(block: int) -> Launch:
        kernel = add_kernel[(triton.cdiv(x.numel(), block),)]
        return functools.partial(kernel, x, y, out, x.numel(), block)

    return {f"blocks of {block}": launch(block) for block in (1024, 2048)}


@triton.jit
def one_tile_softmax_kernel(
    x: tl.tensor, out: tl.tensor, width: tl.tensor, block: tl.constexpr
) -> None:
    columns = tl.arange(0, block)
    at = tl.program_id(0).to(tl.int64) * width + columns
    row = tl.load(x + at, columns < width, float("-inf")).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, weights / tl.sum(weights, 0), columns < width)


@triton.jit
def largest_and_total(row: tl.tensor, width: tl.tensor, block: tl.constexpr) -> tl.tensor:
    top = tl.full((), float("-inf"), tl.float32)
    total = tl.zeros((), tl.float32)
    for start in range(0, width, block):
        columns = start + tl.arange(0, block)
        part = tl.load(row + columns, columns < width, float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(part, 0))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(part - new_top), 0)
        top = new_top
    return top, total


@triton.jit
def looping_softmax_kernel(
    x: tl.tensor, out: tl.tensor, width: tl.tensor, block: tl.constexpr
) -> None:
    row_start = tl.program_id(0).to(tl.int64) * width
    top, total = largest_and_total(x + row_start, width, block)
    for start in range(0, width, block):
        columns = start + tl.arange(0, block)
        part = tl.load(x + row_start + columns, columns < width).to(tl.float32)
        tl.store(out + row_start + columns, tl.exp(part - top) / total, columns < width)


@triton.jit
def one_tile_rms_norm_kernel(
    x: tl.tensor, weight: tl.tensor, out: tl.tensor, width: tl.tensor, block: tl.constexpr
) -> None:
    columns = tl.arange(0, block)
    at = tl.program_id(0).to(tl.int64) * width + columns
    row = tl.load(x + at, columns < width, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row, 0) / width + 1e-6)
    tl.store(out + at, row * scale * tl.load(weight + columns, columns < width), columns < width)


@triton.jit
def looping_rms_norm_kernel(
    x: tl.tensor, weight: tl.tensor, out: tl.tensor, width: tl.tensor, block: tl.constexpr
) -> None:
    row_start = tl.program_id(0).to(tl.int64) * width
    squares = tl.zeros((block,), tl.float32)
    for start in range(0, width, block):
        columns = start + tl.arange(0, block)
        part = tl.load(x + row_start + columns, columns < width, 0.0).to(tl.float32)
        squares += part * part
    scale = tl.rsqrt(tl.sum(squares, 0) / width + 1e-6)
    for start in range(0, width, block):
        columns = start + tl.arange(0, block)
        part = tl.load(x + row_start + columns, columns < width).to(tl.float32)
        part *= scale * tl.load(weight + columns, columns < width)
        tl.store(out + row_start + columns, part, columns < width)


@triton.jit
def cross_entropy_kernel(
    x: tl.tensor, targets: tl.tensor, loss: tl.tensor, width: tl.tensor, block: tl.constexpr
) -> None:
    row = x + tl.program_id(0).to(tl.int64) * width
    chosen = tl.load(row + tl.load(targets + tl.program_id(0)))
    top, total = largest_and_total(row, width, block)
    tl.store(loss + tl.program_id(0), top + tl.log(total) - chosen)


def by_rows(
    one_tile: triton.JITFunction, looping: triton.JITFunction, *arrays: Tensor
) -> Configurations:
    rows, width = arrays[0].shape
    looping_choices = [(looping, 8192, 16), (looping, 16384, 32), (looping, 32768, 32)]
    warp_counts = (16, 32) if width > 8192 else (2, 4, 8)
    choices = [(one_tile, triton.next_power_of_2(width), warps) for warps in warp_counts]
    if width > WIDEST_ONE_TILE_ROW:
        choices = looping_choices
    return {
        f"blocks of {block}, {warps} warps": functools.partial(
            kernel[(rows,)], *arrays, width, block, num_warps=warps
        )
        for kernel, block, warps in choices
    }


softmax = functools.partial(by_rows, one_tile_softmax_kernel, looping_softmax_kernel)
rms_norm = functools.partial(by_rows, one_tile_rms_norm_kernel, looping_rms_norm_kernel)
cross_entropy = functools.partial(by_rows, cross_entropy_kernel, cross_entropy_kernel)
