"""Launches of @triton.jit functions, with each kind of argument."""

import threading
from collections import namedtuple

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import kiln
from kernels import make_add, matmul, place_of, positive


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.int64])
def test_adds(device, dtype):
    x, y = (torch.randint(50, (1000,), device=device).to(dtype) for _ in range(2))
    out = torch.empty_like(x)
    before = kiln.stats()
    make_add()[(4,)](x, y, out, 1000, block=256)
    assert torch.equal(out, x + y)
    assert kiln.stats() == kiln.Stats(before.compiled + 1, before.fallbacks, before.causes)


def test_multiplies_matrices(device):
    a, b = (torch.randn(64, 64, device=device).half() for _ in range(2))
    c = torch.empty(64, 64, device=device)
    matmul[(1,)](a, b, c, 64, 32)
    torch.testing.assert_close(c, a.float() @ b.float(), atol=1e-3, rtol=1e-3)


def test_takes_views_that_are_not_aligned_and_one_tensor_twice(device):
    x = torch.arange(300.0, device=device)
    view = x[3:260]
    make_add()[(3,)](view, view, view, 257, block=128)
    expected = torch.arange(300.0)
    expected[3:260] *= 2
    assert torch.equal(x.cpu(), expected)


@pytest.mark.parametrize(
    ("annotation", "value", "dtype"),
    [
        (tl.int8, -128, torch.int8),
        (tl.uint8, 255, torch.uint8),
        (tl.int16, -300, torch.int16),
        (tl.int32, -(2**31), torch.int32),
        (tl.uint32, 2**32 - 1, torch.uint32),
        (tl.int64, -(2**63), torch.int64),
        (tl.uint64, 2**64 - 1, torch.uint64),
        (tl.int1, True, torch.bool),
        (tl.float16, 1.5, torch.float16),
        (tl.bfloat16, -0.375, torch.bfloat16),
        (tl.float32, 3, torch.float32),
        (tl.float64, 1 + 2**-50, torch.float64),
    ],
)
def test_passes_scalars(device, annotation, value, dtype):
    def keep(out, value):
        tl.store(out, value)

    keep.__annotations__["value"] = annotation
    out = torch.zeros(1, dtype=dtype, device=device)
    triton.jit(keep)[(1,)](out, value)
    assert out.item() == value


def test_refuses_an_integer_that_does_not_fit(device):
    @triton.jit
    def keep(out, value: tl.int32):
        tl.store(out, value)

    with pytest.raises(OverflowError, match="argument 1 does not fit in 32 bits"):
        keep[(1,)](torch.zeros(1, dtype=torch.int32, device=device), 2**32)


def test_leaves_out_what_triton_compiled_in(device):
    @triton.jit
    def scale(one, missing, out, factor: tl.constexpr, value):
        tl.static_assert(missing is None)
        tl.store(out, one * factor * value)

    out = torch.zeros(1, dtype=torch.int32, device=device)
    scale[(1,)](1, None, out, 3, 7)
    assert out.item() == 21


def test_takes_tuples(device):
    @triton.jit
    def combine(out, parts):
        tl.store(out, tl.load(parts.pair[0]) * parts.pair[1] + parts.one + parts.offset)

    parts = namedtuple("Parts", "pair one offset")((torch.tensor([5.0], device=device), 4), 1, 0.5)
    out = torch.zeros(1, device=device)
    combine[(1,)](out, parts)
    assert out.item() == 21.5


def test_takes_reinterpreted_tensors(device):
    x = torch.tensor([1.0], device=device).view(torch.int32)
    out = torch.zeros(1, device=device)
    as_float = triton.reinterpret(x, tl.float32)
    make_add()[(1,)](as_float, as_float, out, 1, block=16)
    assert out.item() == 2


def test_takes_a_packages_own_view_of_a_tensor(device):
    class Tail:
        def __init__(self, whole):
            self._whole, self.dtype = whole, whole.dtype

        def data_ptr(self):
            return self._whole[1:].data_ptr()

    x, out = torch.tensor([1.0, 2.0], device=device), torch.zeros(2, device=device)
    make_add()[(1,)](Tail(x), Tail(x), Tail(out), 1, block=16)
    assert out.tolist() == [0, 4]


def test_an_empty_grid_runs_nothing(device):
    empty = torch.empty(0, device=device)
    assert make_add()[(0,)](empty, empty, empty, 0, block=16).name == "add"


def test_pads_each_descriptor_as_it_asks(device):
    @triton.jit
    def corner(descriptor, out):
        at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        tl.store(out + at, descriptor.load([16, 16]))

    x, out = torch.randn(24, 28, device=device), torch.empty(16, 16, device=device)
    for padding, fill in ("zero", 0.0), ("nan", float("nan")), ("zero", 0.0):
        corner[(1,)](TensorDescriptor.from_tensor(x, [16, 16], padding), out)
        expected = torch.nn.functional.pad(x[16:, 16:], [0, 4, 0, 8], value=fill)
        torch.testing.assert_close(out, expected, equal_nan=True)


def test_makes_descriptors_on_the_device_with_no_allocator(device):
    @triton.jit
    def negate(x, rows, columns):
        descriptor = tl.make_tensor_descriptor(x, [rows, columns], [columns, 1], [16, 32])
        at = [tl.program_id(0) * 16, 0]
        descriptor.store(at, -descriptor.load(at))

    x = torch.randn(40, 32, device=device)
    expected = -x
    negate[(3,)](x, 40, 32)
    assert torch.equal(x, expected)


def test_tunes_past_a_configuration_that_cannot_compile(device):
    @triton.autotune(
        [triton.Config({"block": block}) for block in (16, 64, 128)],
        key=["size"],
        reset_to_zero=["out"],
    )
    @triton.heuristics({"even": lambda arguments: arguments["size"] % arguments["block"] == 0})
    @triton.jit
    def total(x, out, size, block: tl.constexpr, even: tl.constexpr):
        tl.static_assert(block > 16 and not even)
        at = tl.program_id(0) * block + tl.arange(0, block)
        tl.atomic_add(out, tl.sum(tl.load(x + at, at < size, 0)))

    x = torch.arange(200, dtype=torch.int32, device=device)
    out = torch.zeros(1, dtype=torch.int32, device=device)
    total[lambda meta: (triton.cdiv(200, meta["block"]),)](x, out, 200)
    assert out.item() == 199 * 100
    assert total.best_config.kwargs["block"] > 16


def test_warms_up_with_no_tensors_then_launches_the_result(device):
    kernel = make_add().warmup(*[torch.float32] * 3, 32, block=32, grid=(1,))
    kernel._init_handles()
    assert kernel.n_regs > 0 and kernel.n_spills == 0
    x, out = torch.ones(32, device=device), torch.empty(32, device=device)
    kernel[(1, 1, 1)](x, x, out, 32, 32)
    assert out.eq(2).all()
    with pytest.raises(TypeError, match="`add` takes 5 arguments, not 3"):
        kernel[(1, 1, 1)](x, x, out)
    with pytest.raises(TypeError, match=r"argument \(at 1\)"):
        kernel[(1, 1, 1)](x, "y", out, 32, 32)


def test_shows_its_stages_but_no_binary_that_others_would_launch():
    kernel = make_add().warmup(*[torch.float32] * 3, 32, block=32, grid=(1,))
    is_nvidia = kernel.metadata.target.backend == "cuda"
    assert "tt.func" in kernel.asm["ttir"]
    assert "store" in kernel.asm["ttgir"]
    assert "define" in kernel.asm["llir"]
    assert "global" in kernel.asm["ptx" if is_nvidia else "amdgcn"]
    with pytest.raises(KeyError, match="Kiln"):
        kernel.asm["cubin" if is_nvidia else "hsaco"]


def test_calls_tritons_launch_hooks(device):
    calls = []
    hooks = {
        triton.knobs.runtime.launch_enter_hook: lambda it: calls.append(f"to {it.get()['name']}"),
        triton.knobs.runtime.launch_exit_hook: lambda it: calls.append(f"from {it.get()['name']}"),
    }
    x = torch.ones(16, device=device)
    for chain, hook in hooks.items():
        chain.add(hook)
    try:
        make_add()[(1,)](x, x, torch.empty_like(x), 16, block=16)
    finally:
        for chain, hook in hooks.items():
            chain.remove(hook)
    assert calls == ["to add", "from add"]


def test_launches_from_several_threads(device):
    add = make_add()
    x = torch.ones(64, device=device)
    outs = [torch.zeros_like(x) for _ in range(4)]
    threads = [threading.Thread(target=add[(1,)], args=(x, x, out, 64, 64)) for out in outs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert torch.stack(outs).eq(2).all()


def test_a_failed_assertion_names_its_line(device):
    positive[(1,)](torch.ones(16, device=device), 16)
    with pytest.raises(
        kiln.Error, match=f"{place_of(positive, 'device_assert')}.*must be positive"
    ):
        positive[(1,)](torch.zeros(16, device=device), 16)
        torch.cuda.synchronize()
