"""The Triton attention that Kiln is measured against, and its configurations."""

import functools
import math

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from problem import Configurations, Launch

# Queries, keys, warps and stages.
CHOICES = ((128, 128, 8, 3), (128, 128, 8, 2), (128, 64, 8, 3), (64, 64, 4, 3), (128, 64, 4, 3))


@triton.jit
def attend(
    state: tl.tuple,
    queries: tl.tensor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    base: tl.tensor,
    rows: tl.tensor,
    first: tl.tensor,
    end: tl.tensor,
    scale: tl.tensor,
    block: tl.constexpr,
    masked: tl.constexpr,
) -> tl.tuple:
    result, total, top = state
    for at in range(first, end, block):
        scores = tl.dot(queries, k.load([base + at, 0]).T)
        if masked:
            scores = tl.where(rows[:, None] >= at + tl.arange(0, block)[None, :], scores, -1e9)
        new_top = tl.maximum(top, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_top[:, None])
        correction = tl.exp2(top - new_top)
        total = total * correction + tl.sum(weights, 1)
        top = new_top
        values = v.load([base + at, 0])
        result = tl.dot(weights.to(tl.bfloat16), values, result * correction[:, None])
    return result, total, top


@triton.jit
def attention_kernel(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    length: tl.tensor,
    scale: tl.tensor,
    features: tl.constexpr,
    block_queries: tl.constexpr,
    block_keys: tl.constexpr,
    causal: tl.constexpr,
) -> None:
    row = (tl.num_programs(0) - 1 - tl.program_id(0)) * block_queries
    base = tl.program_id(1) * length
    queries = q.load([base + row, 0])
    rows = row + tl.arange(0, block_queries)
    state = (
        tl.zeros((block_queries, features), tl.float32),
        tl.zeros((block_queries,), tl.float32),
        tl.full((block_queries,), float("-inf"), tl.float32),
    )
    end = row if causal else length
    state = attend(state, queries, k, v, base, rows, 0, end, scale, block_keys, False)
    if causal:
        end = row + block_queries
        state = attend(state, queries, k, v, base, rows, row, end, scale, block_keys, True)
    result, total, _ = state
    out.store([base + row, 0], (result / total[:, None]).to(tl.bfloat16))


def attention(qkv: Tensor, out: Tensor, causal: bool) -> Configurations:
    batch, heads, length, features = out.shape

    def launch(queries: int, keys: int, warps: int, stages: int) -> Launch:
        descriptors = (
            TensorDescriptor.from_tensor(array.view(-1, features), [block, features])
            for array, block in zip((*qkv, out), (queries, keys, keys, queries), strict=True)
        )
        scale = math.log2(math.e) / math.sqrt(features)
        return functools.partial(
            attention_kernel[(length // queries, batch * heads)],
            *(*descriptors, length, scale, features, queries, keys, causal),
            num_warps=warps,
            num_stages=stages,
        )

    return {str(choice): launch(*choice) for choice in CHOICES}
