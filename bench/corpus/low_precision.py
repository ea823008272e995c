"""The workloads of TorchAO: its casts to 8 bits, and its matmuls of those."""

import importlib
from functools import partial
from typing import Any

import torch
from torch import Tensor

import inputs
from inputs import Call, Workload, integers, size

SIDE = size(4096, 512)
BLOCK = 128  # elements that share a scale
EXPERTS = 8
BLOCKWISE = "prototype.blockwise_fp8_training.kernels"
EXPERT_ROWS = "prototype.moe_training.kernels.float8_rowwise"
EXPERT_GROUPS = "prototype.moe_training.kernels.jagged_float8_scales"
ATTENTION = "prototype.attention.quantization"


def torchao(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"torchao.{module}"), name)


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return inputs.normal(*shape, dtype=dtype).detach()


def float8_matrix() -> Tensor:
    return normal(SIDE, SIDE).to(torch.float8_e4m3fn)


def scales(*shape: int) -> Tensor:
    return normal(*shape, dtype=torch.float32).abs() + 1


def cast(module: str, name: str) -> Call:
    return partial(torchao(module, name), normal(SIDE, SIDE))


def cast_experts(name: str) -> Call:
    return partial(torchao(EXPERT_ROWS, name), normal(EXPERTS, SIDE // 2, SIDE // 2).mT)


def cast_groups() -> Call:
    """By columns. The kernel for rows has a race, since it is given 1 for both of its strides."""
    groups = size(EXPERTS, 2)  # smaller ones would take another kernel
    ends = torch.arange(1, groups + 1, device=inputs.DEVICE).int() * (SIDE // groups)
    function = torchao(EXPERT_GROUPS, "triton_fp8_per_group_colwise_scales")
    return partial(function, normal(SIDE, SIDE), ends)


def cast_heads(module: str, name: str, *angles: int) -> Call:
    """With `angles` it rotates, and takes the positions before the heads."""
    heads = size(16, 2)
    shape = (2, SIDE, heads, 128) if angles else (2, heads, SIDE, 128)
    tensors = [normal(*shape) for _ in "qkv"] + [normal(SIDE, width) for width in angles]
    return partial(torchao(f"{ATTENTION}.{module}", name), *tensors)


def scaled_matmul(columns_each: int) -> Call:
    blocks = SIDE // BLOCK
    of_b = scales(blocks, blocks).t() if columns_each == BLOCK else scales(blocks, SIDE)
    multiply = torchao(BLOCKWISE, f"triton_fp8_gemm_1x128_128x{columns_each}")
    operands = float8_matrix(), float8_matrix().t(), scales(blocks, SIDE).t(), of_b
    return partial(multiply, *operands, out_dtype=torch.bfloat16)


def int8_matmul() -> Call:
    a, b = ((integers(256, SIDE, SIDE) - 128).to(torch.int8) for _ in "ab")
    multiply = torchao("prototype.quantized_training.int8_mm", "scaled_int8_mm")
    return partial(multiply, a, b.t(), normal(SIDE, 1), normal(1, SIDE))


CASTS = {
    **{
        f"triton_fp8_blockwise_{name}": BLOCKWISE
        for name in (
            *("act_quant_lhs", "act_quant_rhs", "act_quant_transposed_lhs"),
            *("weight_quant_rhs", "weight_quant_transposed_rhs"),
        )
    },
    "fp8_blockwise_act_quant": "kernel.blockwise_quantization",
    "fp8_blockwise_weight_quant": "kernel.blockwise_quantization",
    "triton_fp8_rowwise_2d_scale_and_cast": EXPERT_ROWS,
}
EXPERT_CASTS = (
    "triton_fp8_rowwise_3d_transpose_rhs",
    "triton_fp8_rowwise_3d_transpose_rhs_fused_reduction",
    "triton_fp8_colwise_3d_scale_and_cast",
)
WORKLOADS: dict[str, Workload] = {
    **{f"ao.{name}": partial(cast, module, name) for name, module in CASTS.items()},
    **{f"ao.{name}": partial(cast_experts, name) for name in EXPERT_CASTS},
    "ao.group_columns": cast_groups,
    "ao.heads": partial(cast_heads, "triton_qkv_quantization", "triton_fp8_sdpa_quantize"),
    "ao.rotated_heads": partial(
        cast_heads, "triton_rope_qkv_quantization", "triton_fp8_rope_sdpa_quantize", 128, 128
    ),
    "ao.hadamard_heads": partial(
        cast_heads, "triton_hadamard_qkv_quantization", "triton_fp8_hadamard_sdpa_quantize"
    ),
    "ao.block_scaled_matmul": partial(scaled_matmul, BLOCK),
    "ao.column_scaled_matmul": partial(scaled_matmul, 1),
    "ao.int8_matmul": int8_matmul,
}
