"""The Triton matmuls that Kiln is measured against."""

import functools

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from problem import Launch, Tiling


@triton.jit
def pointer_matmul_kernel(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    tiles_across = tl.cdiv(n, tile_n)
    program = tl.program_id(0)
    tile_row, tile_column = tl.swizzle2d(
        program // tiles_across, program % tiles_across, tl.cdiv(m, tile_m), tiles_across, 8
    )
    rows = tile_row * tile_m + tl.arange(0, tile_m)
    columns = tile_column * tile_n + tl.arange(0, tile_n)
    depths = tl.arange(0, tile_k)
    # Rows and columns past the edge wrap round, so that only the depth needs a mask.
    left = a + (rows % m)[:, None] * k + depths[None, :]
    right = b + (columns % n)[None, :] * k + depths[:, None]
    total = tl.zeros((tile_m, tile_n), tl.float32)
    for done in range(0, k, tile_k):
        left_tile = tl.load(left, depths[None, :] < k - done, 0.0)
        right_tile = tl.load(right, depths[:, None] < k - done, 0.0)
        total = tl.dot(left_tile, right_tile, total)
        left += tile_k
        right += tile_k
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c + rows[:, None] * n + columns[None, :], total, inside)


def tile_count(c: Tensor, tiling: Tiling) -> int:
    return int(triton.cdiv(c.shape[0], tiling.m) * triton.cdiv(c.shape[1], tiling.n))


def pointer_matmul(a: Tensor, b: Tensor, c: Tensor, tiling: Tiling) -> Launch:
    """c = a @ b, where a is dense and b is the transpose of a dense matrix."""
    kernel = pointer_matmul_kernel[(tile_count(c, tiling),)]
    arguments = (a, b, c, *c.shape, a.shape[1], tiling.m, tiling.n, tiling.k)
    return functools.partial(kernel, *arguments, num_warps=tiling.warps, num_stages=tiling.stages)


@triton.jit
def load_tile(
    matrix: tl.tensor_descriptor, row: tl.tensor, column: tl.tensor, transposed: tl.constexpr
) -> tl.tensor:
    if transposed:
        return matrix.load([column, row]).T
    else:
        return matrix.load([row, column])


@triton.jit
def descriptor_matmul_kernel(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
    a_transposed: tl.constexpr,
    b_transposed: tl.constexpr,
) -> None:
    tiles_down = tl.cdiv(m, tile_m)
    tiles_across = tl.cdiv(n, tile_n)
    for tile in tl.range(
        tl.program_id(0), tiles_down * tiles_across, tl.num_programs(0), flatten=True
    ):
        tile_row, tile_column = tl.swizzle2d(
            tile // tiles_across, tile % tiles_across, tiles_down, tiles_across, 8
        )
        total = tl.zeros((tile_m, tile_n), tl.float32)
        for step in range(tl.cdiv(k, tile_k)):
            left_tile = load_tile(a, tile_row * tile_m, step * tile_k, a_transposed)
            right_tile = load_tile(b, step * tile_k, tile_column * tile_n, b_transposed)
            total = tl.dot(left_tile, right_tile, total)
        c.store([tile_row * tile_m, tile_column * tile_n], total.to(tl.bfloat16))


def describe(matrix: Tensor, rows: int, columns: int) -> TensorDescriptor:
    if matrix.is_contiguous():
        return TensorDescriptor.from_tensor(matrix, [rows, columns])
    return TensorDescriptor.from_tensor(matrix.T, [columns, rows])


def descriptor_matmul(a: Tensor, b: Tensor, c: Tensor, tiling: Tiling) -> Launch:
    """Persistent programs. Each operand is dense or the transpose of a dense matrix."""
    multiprocessors = torch.cuda.get_device_properties(c.device).multi_processor_count
    return functools.partial(
        descriptor_matmul_kernel[(min(multiprocessors, tile_count(c, tiling)),)],
        describe(a, tiling.m, tiling.k),
        describe(b, tiling.k, tiling.n),
        describe(c, tiling.m, tiling.n),
        *c.shape,
        a.shape[1],
        tiling.m,
        tiling.n,
        tiling.k,
        not a.is_contiguous(),
        not b.is_contiguous(),
        num_warps=tiling.warps,
        num_stages=tiling.stages,
    )
