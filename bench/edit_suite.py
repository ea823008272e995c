"""The textbook matmul and attention after each edit of edits.h.

Suite `edits` times each beside the unedited kernel, and `ranking` beside the schedules that the
machine model ranks lower.
"""

from collections.abc import Callable, Mapping
from functools import partial

import torch

import attention_suites
import kiln_kernels
import triton_gathers
from problem import Configurations, Launch, Problem, normal

EDITS = (
    "int64_rows",
    "wrapped_rows",
    "clamped_rows",
    "selected_rows",
    "assertion",
    "while_loop",
    "early_exit",
    "dot_under_if",
    "scaled_operand",
    "unrolled",
    "gathered",
)
# Those that change a loop's body, and so its schedules.
RANKED_EDITS = ("none", "assertion", "early_exit", "scaled_operand", "unrolled", "gathered")
RANKS = ("kiln", "second", "third", "fourth")
SIZE = 4096
FEATURES = 128

Edited = Callable[..., Launch]
Rivals = tuple[dict[str, Configurations], dict[str, Launch]]
"""A problem's contenders and its yardsticks."""


def identity() -> torch.Tensor:
    return torch.arange(SIZE, device="cuda", dtype=torch.int32)


def compare_edit(edit: str, launch: Edited, triton: Callable[[], Launch]) -> Rivals:
    contenders: dict[str, Configurations] = {"kiln": {edit: launch(edit)}}
    if edit == "gathered":
        contenders["triton"] = {edit: triton()}
    return contenders, {"unedited": launch("none")}


def compare_ranks(edit: str, launch: Edited, _triton: Callable[[], Launch]) -> Rivals:
    """A loop with fewer schedules gives its last one again."""
    return {name: {edit: launch(edit, rank=rank)} for rank, name in enumerate(RANKS)}, {}


def matmul(edit: str, compare: Callable[..., Rivals]) -> Problem:
    a, b, c = normal(3, SIZE, SIZE)
    launch = partial(kiln_kernels.edited_matmul, a=a, b=b, c=c, order=identity())
    triton = partial(triton_gathers.matmul, a, b, c, identity())
    contenders, yardsticks = compare(edit, launch, triton)
    return Problem(c, a.float() @ b.float(), contenders, 2 * SIZE**3, "TFLOP/s", yardsticks)


def attention(edit: str, compare: Callable[..., Rivals]) -> Problem:
    qkv = attention_suites.inputs(FEATURES, SIZE)
    out = torch.empty_like(qkv[0])
    launch = partial(kiln_kernels.edited_attention, qkv=qkv, out=out, order=identity())
    triton = partial(triton_gathers.attention, qkv, out, identity())
    contenders, yardsticks = compare(edit, launch, triton)
    reference = attention_suites.exact(qkv, attention_suites.visible(SIZE, causal=False))
    work = attention_suites.operations(out, causal=False)
    return Problem(out, reference, contenders, work, "TFLOP/s", yardsticks)


SUITES: Mapping[str, Mapping[str, Callable[[], Problem]]] = {
    suite: {
        f"{kernel.__name__}_{edit}": partial(kernel, edit, compare)
        for kernel in (matmul, attention)
        for edit in edits
    }
    for suite, edits, compare in (
        ("edits", EDITS, compare_edit),
        ("ranking", RANKED_EDITS, compare_ranks),
    )
}
