"""The workloads of xLSTM's kernels and of Flash Sparse Attention."""

import importlib
import sys
from functools import partial
from typing import Any
from unittest.mock import Mock

import torch

from inputs import Call, Workload, derived, normal, size, training

BATCH, LENGTH, HEADS, FEATURES = 2, size(4096, 256), size(8, 4), 128
KEY_HEADS = 2
DECODED_SEQUENCES = size(32, 2)


def mlstm(name: str) -> Call:
    kernel = importlib.import_module("mlstm_kernels.torch").get_mlstm_kernel(name)
    qkv = (normal(BATCH, HEADS, LENGTH, FEATURES) for _ in "qkv")
    input_gates = normal(BATCH, HEADS, LENGTH)
    forget_gates = derived(lambda x: x + 4, BATCH, HEADS, LENGTH)
    return training(kernel, *qkv, input_gates, forget_gates, autocast_kernel_dtype=torch.bfloat16)


def mlstm_step() -> Call:
    step = importlib.import_module("mlstm_kernels.torch").get_mlstm_step_kernel("triton")
    sequences = DECODED_SEQUENCES, HEADS
    given = (normal(*sequences, width) for width in (FEATURES, FEATURES, FEATURES, 1, 1))
    state_shapes = (FEATURES, FEATURES), (FEATURES,), (1,)
    state = (normal(*sequences, *shape, dtype=torch.float32) for shape in state_shapes)
    return partial(step, *(it.detach() for it in (*given, *state)))


def sparse_attention_function(name: str) -> Any:
    # The package imports these for a projection that no workload calls.
    # They are part of Triton's repository, and not of its wheel.
    for module in "triton_kernels.matmul_ogs", "triton_kernels.numerics":
        sys.modules.setdefault(module, Mock())
    return getattr(importlib.import_module("flash_sparse_attn"), name)


def sparse_attention(kind: str) -> Call:
    tensors = [normal(BATCH, LENGTH, heads, FEATURES) for heads in (HEADS, KEY_HEADS, KEY_HEADS)]
    if kind == "gated":
        tensors += [normal(BATCH, LENGTH, heads) for heads in (HEADS, KEY_HEADS)]
    return training(sparse_attention_function(f"flash_{kind}_attn_func"), *tensors, is_causal=True)


def sparse_decode(kind: str) -> Call:
    queries, keys = (DECODED_SEQUENCES, HEADS), (DECODED_SEQUENCES, LENGTH, KEY_HEADS)
    tensors = [normal(*shape, FEATURES) for shape in (queries, keys, keys)]
    if kind == "gated":
        tensors += [normal(*queries), normal(*keys)]
    decode = sparse_attention_function(f"flash_{kind}_attn_with_kvcache_func")
    return partial(decode, *(it.detach() for it in tensors))


KINDS = ("dense", "sparse", "gated")
WORKLOADS: dict[str, Workload] = {
    "mlstm.limit_chunk": partial(mlstm, "chunkwise--triton_limit_chunk"),
    # Triton 3.6 crashes while it compiles triton_xl_chunk, or the parallel form.
    "mlstm.xl_chunk_siging": partial(mlstm, "chunkwise--triton_xl_chunk_siging"),
    "mlstm.step": mlstm_step,
    **{f"fsa.{kind}_attention": partial(sparse_attention, kind) for kind in KINDS},
    **{f"fsa.{kind}_decode": partial(sparse_decode, kind) for kind in KINDS},
}
