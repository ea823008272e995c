"""Calls the kernel of swiglu.cc on PyTorch's tensors and stream, and inside a CUDA graph."""

import argparse
import ctypes
from ctypes import c_char_p, c_int64, c_void_p

import torch
from torch import Tensor


def swiglu(library: ctypes.CDLL, gate: Tensor, up: Tensor) -> Tensor:
    suit = all(x.is_cuda and x.dtype == torch.bfloat16 for x in (gate, up))
    if gate.shape != up.shape or not suit:
        raise ValueError("swiglu takes two bfloat16 tensors of one shape, on the GPU")
    gate, up = gate.contiguous(), up.contiguous()
    out = torch.empty_like(gate)
    stream = torch.cuda.current_stream().cuda_stream
    if error := library.swiglu(stream, gate.data_ptr(), up.data_ptr(), out.data_ptr(), out.numel()):
        raise RuntimeError(error.decode())
    return out


def check(name: str, result: Tensor, gate: Tensor, up: Tensor) -> None:
    expected = torch.nn.functional.silu(gate.float()) * up.float()
    torch.testing.assert_close(result, expected.bfloat16())
    print(name, "ok")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of libswiglu.so")
    library = ctypes.CDLL(parser.parse_args().library)
    library.swiglu.argtypes = (c_void_p, c_void_p, c_void_p, c_void_p, c_int64)
    library.swiglu.restype = c_char_p

    gate, up = torch.randn((2, 1000, 4096), device="cuda", dtype=torch.bfloat16)
    check("default stream", swiglu(library, gate, up), gate, up)

    # The call above has tuned and loaded the kernel, so this one only launches it.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = swiglu(library, gate, up)
    gate.normal_()
    graph.replay()
    check("graph", out, gate, up)


if __name__ == "__main__":
    main()
