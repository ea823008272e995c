"""The workloads of inference: Conch's kernels for vLLM, and GemLite's quantized matmuls."""

import importlib
from functools import partial
from typing import Any

import torch
from torch import Tensor

import inputs
from inputs import Call, Workload, integers, size

TOKENS, WIDTH = size(4096, 32), size(4096, 512)
HEADS, KEY_HEADS, FEATURES = size(32, 8), size(8, 2), 128
PAGE_SIZE = 16
GROUP = 128  # weights that share a scale


def normal(*shape: int, dtype: torch.dtype = torch.float16) -> Tensor:
    return inputs.normal(*shape, dtype=dtype).detach()


def scales(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return (normal(*shape, dtype=dtype).abs() + 1) / 64


def permutation(count: int) -> Tensor:
    return torch.randperm(count, device=inputs.DEVICE)


def conch(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"conch.{module}"), name)


class PagedBatch:
    """Sequences of uneven lengths, whose pages lie anywhere in a cache."""

    def __init__(self, sequences: int, longest: int, queries_each: int) -> None:
        pages = sequences * longest // PAGE_SIZE
        self.queries = normal(sequences * queries_each, HEADS, FEATURES)
        self.keys, self.values = (normal(pages, PAGE_SIZE, KEY_HEADS, FEATURES) for _ in "kv")
        self.table = permutation(pages).int().view(sequences, -1)
        self.lengths = (longest - integers(longest // 2, sequences)).int()
        self.starts = torch.arange(sequences + 1, device=inputs.DEVICE).int() * queries_each
        self.tensors = self.queries, self.keys, self.values
        self.extents = self.starts, queries_each, self.lengths, longest


def paged_attention() -> Call:
    batch = PagedBatch(sequences=size(32, 2), longest=size(2048, 512), queries_each=1)
    attend = conch("ops.attention.paged_attention.paged_attention")
    return partial(attend, *batch.tensors, batch.table, batch.lengths)


def varlen_attention(sequences: int, queries_each: int) -> Call:
    batch = PagedBatch(size(sequences, 2), 4096, queries_each)
    attend = conch("ops.attention.varlen_attention.varlen_attention")
    return partial(attend, *batch.tensors, *batch.extents, batch.table, causal=True)


def unified_attention() -> Call:
    batch = PagedBatch(sequences=size(8, 2), longest=size(1024, 256), queries_each=size(128, 32))
    return partial(
        conch("third_party.vllm.unified_attention.unified_attention"),
        *batch.tensors,
        torch.empty_like(batch.queries),
        *batch.extents,
        softmax_scale=FEATURES**-0.5,
        causal=True,
        window_size=(-1, -1),
        block_table=batch.table,
        softcap=0,
        **dict.fromkeys(["q_descale", "k_descale", "v_descale"]),
    )


def four_bit_round_trip() -> Call:
    quantize = conch("ops.quantization.bitsandbytes.functional.quantize_4bit")
    dequantize = conch("ops.quantization.bitsandbytes.functional.dequantize_4bit")
    weights = normal(WIDTH * WIDTH)
    return lambda: dequantize(*quantize(weights, quant_type="nf4"), quant_type="nf4")


def rows() -> Tensor:
    return normal(TOKENS, WIDTH)


def heads(count: int) -> Tensor:
    return normal(TOKENS, count, FEATURES)


def bytes_of(*shape: int) -> Tensor:
    return (integers(256, *shape) - 128).to(torch.int8)


def boxes(count: int) -> Tensor:
    corners = integers(1000, count, 2).float()
    return torch.cat([corners, corners + 10 + integers(100, count, 2)], dim=1)


# Each entry gives the arguments of a function under conch.ops.
CONCH: dict[str, Any] = {
    "activation.gelu_tanh_and_mul.gelu_tanh_and_mul": lambda: [rows().float()],
    "activation.silu_and_mul.silu_and_mul": lambda: [rows()],
    "embedding.rotary_embedding.rotary_embedding": lambda: [
        permutation(TOKENS),
        heads(HEADS).flatten(1),
        heads(KEY_HEADS).flatten(1),
        FEATURES,
        normal(TOKENS, FEATURES),
    ],
    "normalization.gemma_rms_norm.gemma_rms_norm": lambda: [rows(), normal(WIDTH), 1e-6],
    "normalization.rms_norm.fused_add_rms_norm": lambda: [rows(), rows(), normal(WIDTH), 1e-6],
    "quantization.fp8.scaled_fp8_quant": lambda: [rows(), scales(1)],
    "quantization.int8.scaled_int8_quant": lambda: [rows(), scales(1)],
    "quantization.gemm.scaled_gemm": lambda: [
        bytes_of(TOKENS, WIDTH),
        bytes_of(WIDTH, WIDTH).T,
        scales(TOKENS, 1),
        scales(WIDTH, 1),
        torch.bfloat16,
    ],
    "vision.nms.nms": lambda: [boxes(1000), normal(1000, dtype=torch.float32), 0.5],
    "vllm.reshape_and_cache.reshape_and_cache": lambda: [
        heads(KEY_HEADS),
        heads(KEY_HEADS),
        *(normal(TOKENS // 8, PAGE_SIZE, KEY_HEADS, FEATURES) for _ in "kv"),
        permutation(TOKENS // 8 * PAGE_SIZE)[:TOKENS],
    ],
}


def conch_op(path: str) -> Call:
    return partial(conch(f"ops.{path}"), *CONCH[path]())


def gemlite_layer(form: str) -> Any:
    helper = getattr(importlib.import_module("gemlite.helper"), form)(device=inputs.DEVICE)
    nibbles = integers(16, WIDTH, WIDTH).to(torch.uint8)
    if "MXFP" in form:
        exponents = (120 + integers(4, WIDTH, WIDTH // 32)).to(torch.uint8)
        return helper.from_weights(nibbles, exponents.view(torch.float8_e8m0fnu))
    if "HQQ" in form:
        groups = WIDTH * WIDTH // GROUP
        return helper.from_weights(nibbles, scales(groups, 1).half(), normal(groups, 1) + 8)
    return helper.from_weights(normal(WIDTH, WIDTH))


def gemlite(form: str, tokens: int) -> Call:
    return partial(gemlite_layer(form), normal(size(tokens, min(tokens, 256)), WIDTH))


# Between them these reach each of GemLite's kernels for a chip without block-scaled instructions.
GEMLITE = [
    ("A16W4_HQQ_INT", 1),
    ("A16W4_HQQ_INT", 16),
    ("A16W4_HQQ_INT", 1024),
    ("A16W8_INT8", 1),
    ("A8W8_fp8_dynamic", 32),
    ("A8W8_int8_dynamic", 1024),
    ("A16W4_MXFP", 16),
    ("A16W4_MXFP", 1024),
]

WORKLOADS: dict[str, Workload] = {
    "conch.paged_attention": paged_attention,
    "conch.prefill_attention": partial(varlen_attention, 4, size(512, 16)),
    "conch.decode_attention": partial(varlen_attention, 16, 1),
    "conch.unified_attention": unified_attention,
    "conch.four_bit_round_trip": four_bit_round_trip,
    **{f"conch.{path.rpartition('.')[2]}": partial(conch_op, path) for path in CONCH},
    **{f"gemlite.{form}_{tokens}": partial(gemlite, form, tokens) for form, tokens in GEMLITE},
}
