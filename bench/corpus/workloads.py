"""Calls, forward and backward, that make the pinned packages and Inductor launch their kernels.

A workload is a function that makes its inputs and gives the call. It imports its own package.
"""

import functools
import importlib
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import inputs
import low_precision
import models
import sequence_mixers
import serving
from inputs import Call, Workload, derived, integers, normal, size, training

ROWS, WIDTH, VOCABULARY = size(4096, 512), size(2048, 256), size(16384, 512)
BATCH, LENGTH, HEADS, FEATURES = 2, size(2048, 256), size(8, 2), 64
# A matrix of ROWS by WIDTH also serves as so many square matrices, or images of 64 channels.
MATRICES, SIDE = size(32, 2), size(512, 256)
IMAGES, IMAGE_SIDE = size(32, 2), size(64, 32)
# Roughly the seconds that a workload takes, nearly all of them compiling. The first match counts.
COSTS = {
    "inductor.flex_attention": 15.0,
    "inductor.*": 34.0,
    "fla.chunk_kda": 34.0,
    "fla.chunk_retention": 8.0,
    "fla.*chunk_*": 18.0,
    "fla.*": 6.0,
    "sage.*": 6.0,
    "cce.*": 10.0,
    "conch.*attention*": 5.0,
    "conch.*": 2.0,
    "gemlite.*": 5.0,
    "mlstm.*": 10.0,
    "fsa.*_attention": 24.0,
    "fsa.*": 7.0,
    "ao.*": 2.5,
    "liger.*": 2.5,
    "gems.*": 1.3,
}


def cost_of(name: str) -> float:
    return next(cost for pattern, cost in COSTS.items() if fnmatchcase(name, pattern))


# Inductor.


def transformer() -> Call:
    model = models.Transformer(VOCABULARY, width=size(1024, 128), heads=size(16, 2), layers=2)
    model.to(inputs.DEVICE, torch.bfloat16)
    return training(torch.compile(model), integers(VOCABULARY, 4, size(1025, 65)))


def convolutional_net() -> Call:
    model = models.convolutional_net(channels=64, classes=1000).to(inputs.DEVICE, torch.bfloat16)
    side = size(224, 56)
    return training(torch.compile(model), normal(IMAGES, 3, side, side).detach())


def causal_attention() -> Call:
    def is_visible(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return query >= key

    def with_distance(
        score: Tensor, batch: Tensor, head: Tensor, query: Tensor, key: Tensor
    ) -> Tensor:
        return score + (key - query) / (head + 8)

    mask = create_block_mask(is_visible, None, None, LENGTH, LENGTH, device=inputs.DEVICE)
    tensors = (normal(BATCH, HEADS, LENGTH, FEATURES) for _ in range(3))
    return training(torch.compile(flex_attention), *tensors, with_distance, mask)


def matmuls() -> Call:
    """Inductor's own templates, which it otherwise uses only where they beat cuBLAS."""

    def products(x: Tensor, weights: Tensor, bias: Tensor, batch: Tensor) -> list[Tensor]:
        linear = functional.gelu(functional.linear(x, weights, bias))
        return [
            linear,
            x[: size(3000, 300)] @ weights.t()[:, : size(1000, 200)],
            batch @ batch.mT,
            x[:16] @ weights[:WIDTH],
        ]

    options = {"max_autotune_gemm": True, "max_autotune_gemm_backends": "TRITON"}
    tensors = rows(), rows(), normal(ROWS), normal(MATRICES, SIDE, SIDE)
    return functools.partial(
        torch.compile(products, options=options), *(it.detach() for it in tensors)
    )


# Liger. Each entry gives the arguments of a function of liger_kernel.transformers.functional.


def rows() -> Tensor:
    return normal(ROWS, WIDTH)


def vector() -> Tensor:
    return normal(WIDTH)


def distributions(logarithm: bool) -> Tensor:
    return derived(lambda x: x.log_softmax(-1) if logarithm else x.softmax(-1), ROWS, WIDTH)


def heads_first() -> Tensor:
    return normal(BATCH, HEADS, LENGTH, FEATURES)


def angles(*leading: int) -> list[Tensor]:
    values = normal(*leading, LENGTH, FEATURES).detach()
    return [values.cos(), values.sin()]


LIGER: dict[str, Callable[[], list[object]]] = {
    "cross_entropy": lambda: [normal(ROWS, VOCABULARY), integers(VOCABULARY, ROWS)],
    "dyt": lambda: [rows(), normal(1), vector(), vector()],
    "fused_add_rms_norm": lambda: [rows(), rows(), vector(), 1e-6],
    "fused_neighborhood_attention": lambda: [normal(BATCH, HEADS, SIDE, FEATURES) for _ in "qkv"],
    "geglu": lambda: [rows(), rows()],
    "group_norm": lambda: [normal(IMAGES, 64, 1024), normal(64), normal(64), 64, 8, 1e-6],
    "jsd": lambda: [distributions(True), distributions(True).detach()],
    "kl_div": lambda: [distributions(True), distributions(False).detach()],
    "layer_norm": lambda: [rows(), vector(), vector(), 1e-6],
    "multi_token_attention": lambda: [normal(2, 4, SIDE, SIDE), normal(4, 4, 3, 3), None, 1, 1],
    "poly_norm": lambda: [rows(), normal(3), normal()],
    "qwen2vl_mrope": lambda: [heads_first(), heads_first(), *angles(3, BATCH), [8, 12, 12]],
    "relu_squared": lambda: [rows()],
    "rms_norm": lambda: [rows(), vector(), 1e-6],
    "rope": lambda: [heads_first(), heads_first(), *angles(1)],
    "softmax": lambda: [rows()],
    "sparsemax": lambda: [normal(ROWS, WIDTH, dtype=torch.float32)],
    "swiglu": lambda: [rows(), rows()],
    "tvd": lambda: [distributions(False), distributions(False).detach()],
}


def liger(name: str) -> Call:
    module = importlib.import_module("liger_kernel.transformers.functional")
    return training(getattr(module, f"liger_{name}"), *LIGER[name]())


# flash-linear-attention. Each entry gives the keywords of a function of fla.ops.


def sequence() -> Tensor:
    return normal(BATCH, LENGTH, HEADS, FEATURES)


def unit_sequence() -> Tensor:
    return derived(lambda x: functional.normalize(x, dim=-1), BATCH, LENGTH, HEADS, FEATURES)


def qkv() -> dict[str, Tensor]:
    return {"q": sequence(), "k": unit_sequence(), "v": sequence()}


def decay(*features: int) -> Tensor:
    return derived(lambda x: functional.logsigmoid(x) / 16, BATCH, LENGTH, HEADS, *features)


def rates() -> Tensor:
    return derived(torch.sigmoid, BATCH, LENGTH, HEADS)


def receptances() -> dict[str, Tensor]:
    return {"r": sequence(), "k": unit_sequence(), "v": sequence(), "w": decay(FEATURES)}


def forward_only(**tensors: Tensor) -> dict[str, Tensor]:
    return {name: tensor.detach() for name, tensor in tensors.items()}


FLA: dict[str, Callable[[], dict[str, Tensor]]] = {
    "chunk_delta_rule": lambda: {**qkv(), "beta": rates()},
    # The package refuses this one's backward pass on Hopper with Triton 3.6.
    "chunk_gated_delta_rule": lambda: forward_only(**qkv(), g=decay(), beta=rates()),
    "chunk_gla": lambda: {**qkv(), "g": decay(FEATURES)},
    "chunk_gsa": lambda: {**qkv(), "s": sequence(), "g": decay(FEATURES)},
    "chunk_kda": lambda: {**qkv(), "g": decay(FEATURES), "beta": rates()},
    "chunk_retention": qkv,
    "chunk_rwkv6": lambda: {**receptances(), "u": normal(HEADS, FEATURES)},
    "fused_chunk_linear_attn": qkv,
    "fused_recurrent_delta_rule": lambda: {**qkv(), "beta": rates()},
    "fused_recurrent_gla": lambda: {**qkv(), "gk": decay(FEATURES)},
    "fused_recurrent_hgrn": lambda: {"x": sequence().flatten(2), "g": decay(FEATURES).flatten(2)},
    "fused_recurrent_rwkv6": lambda: {**receptances(), "u": normal(HEADS, FEATURES)},
    "parallel_attn": qkv,
    "parallel_retention": qkv,
}


def fla(name: str) -> Call:
    return training(getattr(importlib.import_module("fla.ops"), name), **FLA[name]())


# FlagGems, which replaces PyTorch's own operators. Each entry takes two matrices.

ELEMENTWISE = (
    *("abs", "atan", "ceil", "cos", "erf", "exp", "exp2", "isfinite", "isinf", "isnan", "log"),
    *("neg", "reciprocal", "relu", "rsqrt", "sigmoid", "sin", "sqrt", "tan", "tanh"),
)
ACTIVATIONS = ("celu", "elu", "gelu", "glu", "logsigmoid", "silu", "softplus")
BINARY = (
    *("add", "div", "eq", "ge", "isclose", "logical_and", "lt", "maximum"),
    *("minimum", "mul", "ne", "pow", "sub"),
)
ALONG_ROWS = (
    *("all", "amax", "any", "argmax", "argmin", "cummax", "cumsum", "log_softmax", "max", "mean"),
    *("min", "prod", "softmax", "std", "sum", "var_mean"),
)


def unary(function: Callable[..., Any], *arguments: object) -> Callable[[Tensor, Tensor], object]:
    return lambda x, y: function(x, *arguments)


def images(x: Tensor) -> Tensor:
    return x.view(IMAGES, 64, IMAGE_SIDE, IMAGE_SIDE)


def one_block(x: Tensor) -> Tensor:
    """`cpu` reports a race among the programs of FlagGems' nll_loss, so it gets only one."""
    return x[:128] if inputs.are_small() else x


GEMS: dict[str, Callable[[Tensor, Tensor], object]] = {
    **{name: unary(getattr(torch, name)) for name in ELEMENTWISE},
    **{name: unary(getattr(functional, name)) for name in ACTIVATIONS},
    **{name: getattr(torch, name) for name in BINARY},
    **{name: unary(getattr(torch, name), 1) for name in ALONG_ROWS},
    "addmm": lambda x, y: torch.addmm(y[0], x, y[:WIDTH]),
    "avg_pool2d": lambda x, y: functional.avg_pool2d(images(x), 2),
    "batch_norm": lambda x, y: functional.batch_norm(
        images(x), y[2, :64].detach(), y[3, :64].detach().abs(), y[0, :64], y[1, :64], True
    ),
    "bmm": lambda x, y: torch.bmm(x.view(-1, SIDE, SIDE), y.view(-1, SIDE, SIDE)),
    "cat": lambda x, y: torch.cat([x, y], 1),
    "clamp": lambda x, y: torch.clamp(x, -1, 1),
    "dot": lambda x, y: torch.dot(x.flatten(), y.flatten()),
    "dropout": lambda x, y: functional.dropout(x, 0.1),
    "embedding": lambda x, y: functional.embedding(y[:, 0].argsort(), x),
    "flip": lambda x, y: torch.flip(x, [1]),
    "group_norm": lambda x, y: functional.group_norm(images(x), 8, y[0, :64], y[1, :64]),
    "layer_norm": lambda x, y: functional.layer_norm(x, [WIDTH], y[0], y[1]),
    "lerp": lambda x, y: torch.lerp(x, y, 0.25),
    "masked_fill": lambda x, y: x.masked_fill(y > 0, 1),
    "max_pool2d": lambda x, y: functional.max_pool2d(images(x), 2),
    "mm": lambda x, y: torch.mm(x, y[:WIDTH]),
    "mse_loss": functional.mse_loss,
    "mv": lambda x, y: torch.mv(x, y[0]),
    "nll_loss": lambda x, y: functional.nll_loss(one_block(x), one_block(y).argmax(1)),
    "pad": lambda x, y: functional.pad(x, [3, 5]),
    "topk": lambda x, y: torch.topk(x.detach(), 8),
    "triu": lambda x, y: torch.triu(x),
    "upsample": lambda x, y: functional.interpolate(images(x), scale_factor=2),
    "vector_norm": lambda x, y: torch.linalg.vector_norm(x, dim=1),
    "where": lambda x, y: torch.where(x > y, x, y),
}


# The package's own backward passes of these fail, on Triton too.
FORWARD_ONLY = ("amax", "prod", "std", "vector_norm")


def gems(name: str) -> Call:
    use_gems = importlib.import_module("flag_gems").use_gems
    tensors = (rows().requires_grad_(name not in FORWARD_ONLY) for _ in range(2))
    train = training(GEMS[name], *tensors)

    def call() -> None:
        with use_gems():
            train()

    return call


# SageAttention and Cut Cross-Entropy.


def sage_attention(is_causal: bool) -> Call:
    attend = importlib.import_module("sageattention").sageattn
    tensors = (
        normal(size(4, 1), size(16, 2), LENGTH, 128, dtype=torch.float16).detach() for _ in "qkv"
    )
    return functools.partial(attend, *tensors, is_causal=is_causal)


def cut_cross_entropy() -> Call:
    loss = importlib.import_module("cut_cross_entropy").linear_cross_entropy
    classifier = derived(lambda x: x / 16, VOCABULARY, WIDTH)
    return training(loss, rows(), classifier, integers(VOCABULARY, ROWS))


WORKLOADS: dict[str, Workload] = {
    "inductor.transformer": transformer,
    "inductor.convolutional_net": convolutional_net,
    "inductor.flex_attention": causal_attention,
    "inductor.matmuls": matmuls,
    **{f"fla.{name}": functools.partial(fla, name) for name in FLA},
    "sage.attention": functools.partial(sage_attention, False),
    "sage.causal_attention": functools.partial(sage_attention, True),
    "cce.linear_cross_entropy": cut_cross_entropy,
    **serving.WORKLOADS,
    **sequence_mixers.WORKLOADS,
    **low_precision.WORKLOADS,
    **{f"liger.{name}": functools.partial(liger, name) for name in LIGER},
    **{f"gems.{name}": functools.partial(gems, name) for name in GEMS},
}
