"""Times whole training steps of three models, under Triton and under Kiln.

Each compiler tunes for itself in a process of its own, and the processes take turns on the GPU.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import torch
import triton.testing
from torch import Tensor, nn
from torch.nn import functional

import kiln
import models
from launches import limit_tuners

VOCABULARY, WIDTH, HEADS, LAYERS = 16384, 2048, 16, 2
BATCH, LENGTH = 4, 4096
STEPS, ROUNDS, ROUND_MILLISECONDS = 20, 5, 200
LOSS_TOLERANCE = 1e-2


def liger() -> Any:
    return importlib.import_module("liger_kernel.transformers")


class LigerLayer(models.DecoderLayer):
    def __init__(self) -> None:
        super().__init__(WIDTH, HEADS)
        self.attention_norm, self.mlp_norm = (liger().LigerRMSNorm(WIDTH) for _ in range(2))
        angles = torch.rand(1, LENGTH, WIDTH // HEADS, device="cuda", dtype=torch.bfloat16)
        self.rotation = angles.cos(), angles.sin()

    def mix(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Each is (batch, position, head, feature)."""
        q, k = liger().liger_rotary_pos_emb(q.transpose(1, 2), k.transpose(1, 2), *self.rotation)
        attended = functional.scaled_dot_product_attention(q, k, v.transpose(1, 2), is_causal=True)
        return attended.transpose(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (3, HEADS, -1))
        x = x + self.out(self.mix(*heads.unbind(2)).flatten(2))
        gates = self.up(self.mlp_norm(x)).chunk(2, dim=-1)
        return x + self.down(liger().functional.liger_swiglu(*gates))


class DeltaRuleLayer(LigerLayer):
    """With a gate for each feature: the package refuses to train the other kind on Triton 3.6."""

    def mix(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        decay, rates = functional.logsigmoid(v) / 16, k[..., 0].sigmoid()
        delta_rule = importlib.import_module("fla.ops").chunk_kda
        return delta_rule(q, k, v, decay, rates, use_qk_l2norm_in_kernel=True)[0]


class LigerModel(nn.Module):
    def __init__(self, layer: Callable[[], nn.Module]) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Embedding(VOCABULARY, WIDTH),
            *(layer() for _ in range(LAYERS)),
            liger().LigerRMSNorm(WIDTH),
            nn.Linear(WIDTH, VOCABULARY, bias=False),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        logits = self.body(tokens[:, :-1]).flatten(0, 1)
        return liger().LigerCrossEntropyLoss()(logits, tokens[:, 1:].flatten())


MODELS: dict[str, Callable[[], Any]] = {
    "liger": lambda: LigerModel(LigerLayer),
    "delta_rule": lambda: LigerModel(DeltaRuleLayer),
    "compiled": lambda: torch.compile(models.Transformer(VOCABULARY, WIDTH, HEADS, LAYERS)),
}


class Outcome(NamedTuple):
    losses: list[float]
    milliseconds: float


def train(name: str, uses_kiln: bool, configurations: int, all_ready: Any, gpu: Any) -> Outcome:
    if uses_kiln:
        kiln.enable()
    limit_tuners(configurations)
    torch.manual_seed(0)
    try:
        model = MODELS[name]().to("cuda", torch.bfloat16)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
        tokens = torch.randint(VOCABULARY, (BATCH, LENGTH + 1), device="cuda")

        def step() -> Tensor:
            optimizer.zero_grad()
            loss = model(tokens)
            loss.backward()
            optimizer.step()
            return loss

        losses = [step().item() for _ in range(STEPS)]
    except BaseException:
        all_ready.abort()
        raise
    times = []
    for _ in range(ROUNDS):
        all_ready.wait()
        with gpu:
            times += triton.testing.do_bench(step, 1, ROUND_MILLISECONDS, return_mode="all")
    return Outcome(losses, statistics.median(times))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument(
        "--configs", type=int, default=4, help="the most that a tuner tries; default: %(default)s"
    )
    arguments = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    count = 2 * len(arguments.model)
    with tempfile.TemporaryDirectory() as cache, context.Manager() as manager:
        os.environ.update(
            KILN_STRICT="1",
            TORCHINDUCTOR_CACHE_DIR=f"{cache}/inductor",
            TRITON_CACHE_DIR=f"{cache}/triton",
        )
        shared = arguments.configs, manager.Barrier(count), manager.Lock()
        with ProcessPoolExecutor(count, context) as pool:
            jobs = {
                name: [pool.submit(train, name, uses_kiln, *shared) for uses_kiln in (False, True)]
                for name in arguments.model
            }

    print(f"{torch.cuda.get_device_name()}. A ratio is Triton's time over Kiln's.")
    all_agree = True
    for name, pair in jobs.items():
        theirs, ours = (job.result() for job in pair)
        apart = max(abs(a / b - 1) for a, b in zip(ours.losses, theirs.losses, strict=True))
        all_agree &= apart <= LOSS_TOLERANCE
        print(
            f"{name}: {ours.milliseconds:.2f} ms, {theirs.milliseconds / ours.milliseconds:.3f}x. "
            f"The loss falls from {ours.losses[0]:.3f} to {ours.losses[-1]:.3f}, "
            f"within {apart:.2%} of Triton's"
        )
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
