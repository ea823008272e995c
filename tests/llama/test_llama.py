"""The program of examples/llama, against the transformers library.

LLAMA names the program. LLAMA_CHECKPOINT may name the folder of a real model to check too.
"""

import json
import os
import shutil
import subprocess

import numpy
import pytest
import torch
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

PROMPT = [5, 17, 250, 3, 3, 99, 41]
STRETCHED = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def tiny_model(**changes):
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=251,
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
        eos_token_id=None,
        **changes,
    )
    model = LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    return model.to(torch.bfloat16)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    tiny_model(tie_word_embeddings=True).save_pretrained(folder)
    return folder


def run(folder, prompt, *options, device="cpu"):
    command = [os.environ["LLAMA"], folder, *map(str, prompt), *options]
    environment = {**os.environ, "KILN_DEVICE": device}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


def generate(folder, prompt, count, scratch, *options, device="cpu"):
    file = scratch / "logits.bin"
    result = run(folder, prompt, f"--count={count}", "--logits", file, *options, device=device)
    assert result.returncode == 0, result.stderr
    tokens = list(map(int, result.stdout.split()))
    return tokens, torch.from_numpy(numpy.fromfile(file, numpy.float32)).view(len(tokens), -1)


@torch.no_grad()
def check_logits(folder, prompt, tokens, logits):
    """Kiln may be as far from float32's logits as transformers' own bfloat16 is, and half again."""
    sequence = torch.tensor([prompt + tokens[:-1]])
    exact, narrow = (
        LlamaForCausalLM.from_pretrained(folder, dtype=dtype)(sequence).logits[0, len(prompt) - 1 :]
        for dtype in (torch.float32, torch.bfloat16)
    )
    ours, theirs = ((found - exact).norm() / exact.norm() for found in (logits, narrow))
    print(f"relative error {ours:.4f}, and {theirs:.4f} for transformers in bfloat16")
    assert ours <= 1.5 * theirs
    assert tokens == logits.argmax(-1).tolist()
    return exact


@pytest.mark.parametrize("device", ["cpu", "sim:sm90", "sim:gfx942"])
def test_logits_match(plain, tmp_path, device):
    count = 16 if device == "cpu" else 3
    tokens, logits = generate(plain, PROMPT, count, tmp_path, device=device)
    assert len(tokens) == count
    exact = check_logits(plain, PROMPT, tokens, logits)
    assert tokens == exact.argmax(-1).tolist()


def test_the_single_kernel_crosses_a_page_as_the_separate_ones_do(plain, tmp_path, monkeypatch):
    prompt = (PROMPT * 19)[:127]
    for options, is_single in ([], True), (["--separate-kernels"], False):
        dump = tmp_path / f"dump-{is_single}"
        monkeypatch.setenv("KILN_DUMP", str(dump))
        check_logits(
            plain, prompt, *generate(plain, prompt, 4, tmp_path, *options, device="sim:sm90")
        )
        assert any(dump.glob("decode_step*")) == is_single


def test_saved_kernels_leave_nothing_to_compile(plain, tmp_path, monkeypatch):
    saved, cache = tmp_path / "saved.kernels", tmp_path / "cache"
    monkeypatch.setenv("KILN_DEVICE", "sim:sm90")
    subprocess.run(
        [f"{os.environ['LLAMA']}_save_kernels", plain, saved, "--context=12"], check=True
    )
    monkeypatch.setenv("KILN_CACHE_DIR", str(cache))
    options = "--kernels", saved, "--context=12"
    check_logits(plain, PROMPT, *generate(plain, PROMPT, 3, tmp_path, *options, device="sim:sm90"))
    assert not list(cache.rglob("*.kiln-cache"))


def test_shards_of_float16_with_stretched_angles_across_pages(tmp_path):
    model = tiny_model(rope_parameters=STRETCHED, head_dim=16)
    model.half().save_pretrained(tmp_path, max_shard_size="200KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    prompt = (PROMPT * 18)[:126]
    check_logits(tmp_path, prompt, *generate(tmp_path, prompt, 5, tmp_path))


def test_four_bit_weights_lose_nothing_where_they_fit(tmp_path):
    model = tiny_model()
    for weight in model.model.layers.parameters():
        if weight.dim() == 2:
            steps = torch.randint(-7, 8, (weight.numel() // 128, 128))
            steps[:, 0] = -8
            scales = 2.0 ** torch.randint(-7, -4, (len(steps), 1))
            weight.data = (steps * scales).view_as(weight).to(weight.dtype)
    model.save_pretrained(tmp_path)
    check_logits(tmp_path, PROMPT, *generate(tmp_path, PROMPT, 3, tmp_path, "--four-bit"))


def edit_config(folder, **changes):
    file = folder / "config.json"
    # With a byte-order mark, as some editors save it.
    file.write_text(json.dumps(json.loads(file.read_text()) | changes), encoding="utf-8-sig")


def test_it_stops_at_an_end_token(plain, tmp_path):
    folder = shutil.copytree(plain, tmp_path / "model")
    first = run(folder, PROMPT, "--count=1").stdout
    edit_config(folder, eos_token_id=int(first))
    assert run(folder, PROMPT).stdout == first


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, 'config.json: model_type is "gpt2"'),
        ({"rope_parameters": {"rope_type": "yarn"}}, "`yarn` is not supported"),
        ({"hidden_size": -1}, "hidden_size must be an integer"),
        ({"intermediate_size": 64}, "has the shape [256,128], but config.json implies [64,128]"),
        ({"num_hidden_layers": 3}, "there is no tensor model.layers.2."),
        ({"num_hidden_layers": 1}, "more layers than config.json"),
    ],
)
def test_a_wrong_configuration_is_named(plain, tmp_path, changes, message):
    folder = shutil.copytree(plain, tmp_path / "model")
    edit_config(folder, **changes)
    result = run(folder, PROMPT)
    assert result.returncode == 1
    assert message in result.stderr


@pytest.mark.parametrize("size", [0, 100, 50_000])
def test_a_truncated_file_is_named(plain, tmp_path, size):
    folder = shutil.copytree(plain, tmp_path / "model")
    os.truncate(folder / "model.safetensors", size)
    assert "model.safetensors: it is truncated" in run(folder, PROMPT).stderr


def test_a_token_out_of_range_is_named(plain):
    assert "251 is no token" in run(plain, [251]).stderr


@pytest.mark.skipif("LLAMA_CHECKPOINT" not in os.environ, reason="needs a real model")
def test_a_real_model_gives_the_same_text(tmp_path):
    folder = os.environ["LLAMA_CHECKPOINT"]
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer("The three primary colours are").input_ids
    tokens, logits = generate(
        folder, prompt, 16, tmp_path, device=os.environ.get("KILN_DEVICE", "cpu")
    )
    exact = check_logits(folder, prompt, tokens, logits)
    print(tokenizer.decode(tokens))
    assert tokens == exact.argmax(-1).tolist()
