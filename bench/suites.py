"""The cases of each suite. A case allocates its tensors only when it is called."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

import kiln_kernels
import triton_kernels
from problem import TILINGS, Configurations, Launch, Problem

MATMUL_SHAPES = (
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (4096, 14336, 4096),
    (4096, 4096, 14336),
    (8192, 8192, 512),
    (3000, 5000, 2056),
    (16, 14336, 4096),
    (128, 4096, 14336),
)
ADD_ELEMENTS = 1 << 29
SOFTMAX_ELEMENTS = 1 << 28
SOFTMAX_WIDTHS = (1024, 4096, 5120, 32768, 131072)


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def matrices(m: int, n: int, k: int, transposes: str) -> tuple[Tensor, Tensor, Tensor]:
    """`transposes` has an "n" or a "t" for each operand, to say how it is stored."""
    a = normal(k, m).T if transposes[0] == "t" else normal(m, k)
    b = normal(n, k).T if transposes[1] == "t" else normal(k, n)
    return a, b, a.new_empty((m, n))


def matmul_problem(
    a: Tensor, b: Tensor, c: Tensor, kiln: Configurations, triton: Configurations
) -> Problem:
    cublas = {"torch.mm": partial(torch.mm, a, b, out=c)}
    return Problem(
        output=c,
        reference=a.float() @ b.float(),
        contenders={"kiln": kiln, "cublas": cublas, "triton": triton},
        work=2 * c.numel() * a.shape[1],
        unit="TFLOP/s",
    )


def gemm(m: int, n: int, k: int, transposes: str = "nt") -> Problem:
    a, b, c = matrices(m, n, k, transposes)
    kernels = {"descriptors": triton_kernels.descriptor_matmul}
    if transposes == "nt":
        kernels["pointers"] = triton_kernels.pointer_matmul
    triton = {
        f"{name}, {tiling}": kernel(a, b, c, tiling)
        for name, kernel in kernels.items()
        for tiling in TILINGS
    }
    return matmul_problem(a, b, c, kiln_kernels.matmul(a, b, c), triton)


def gemm_pointers(m: int, n: int, k: int) -> Problem:
    a, b, c = matrices(m, n, k, "nt")
    kiln = {str(tiling): kiln_kernels.pointer_matmul(a, b, c, tiling) for tiling in TILINGS}
    triton = {str(tiling): triton_kernels.pointer_matmul(a, b, c, tiling) for tiling in TILINGS}
    return matmul_problem(a, b, c, kiln, triton)


def copy_moving(byte_count: int) -> Launch:
    """A copy that reads half of these bytes and writes the other half."""
    source = normal(byte_count // 4)
    return partial(torch.empty_like(source).copy_, source)


def rows_problem(
    out: Tensor, reference: Tensor, moved: int, contenders: Mapping[str, Configurations]
) -> Problem:
    return Problem(out, reference, contenders, moved, "TB/s", {"copy": copy_moving(moved)})


def add() -> Problem:
    x, y = normal(ADD_ELEMENTS), normal(ADD_ELEMENTS)
    out = torch.empty_like(x)
    contenders: dict[str, Configurations] = {
        "kiln": kiln_kernels.add(x, y, out),
        "torch": {"torch.add": partial(torch.add, x, y, out=out)},
        "triton": triton_kernels.add(x, y, out),
    }
    return rows_problem(out, x.float() + y.float(), 3 * x.nbytes, contenders)


def softmax(width: int) -> Problem:
    x = normal(SOFTMAX_ELEMENTS // width, width)
    out = torch.empty_like(x)
    contenders: dict[str, Configurations] = {
        "kiln": kiln_kernels.softmax(x, out),
        "torch": {"torch.softmax": partial(torch.softmax, x, 1, out=out)},
        "triton": triton_kernels.softmax(x, out),
    }
    return rows_problem(out, torch.softmax(x.float(), 1), 2 * x.nbytes, contenders)


SUITES: Mapping[str, Mapping[str, Callable[[], Problem]]] = {
    "gemm": {
        **{f"{m}x{n}x{k}": partial(gemm, m, n, k) for m, n, k in MATMUL_SHAPES},
        **{
            f"4096x4096x4096_{how}": partial(gemm, 4096, 4096, 4096, how)
            for how in ("nn", "tn", "tt")
        },
    },
    "gemm_pointers": {f"{m}x{n}x{k}": partial(gemm_pointers, m, n, k) for m, n, k in MATMUL_SHAPES},
    "rows": {
        "add": add,
        **{f"softmax_{width}": partial(softmax, width) for width in SOFTMAX_WIDTHS},
    },
}
