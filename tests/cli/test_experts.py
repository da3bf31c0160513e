"""The commands on mixtures of experts."""

import json
import subprocess
import sys

import numpy as np
import pytest
import synth_gguf


@pytest.fixture(scope="module")
def mixture(make_model):
    return make_model("qwen3moe-tiny")


def test_info_describes_the_experts(thinbit, mixture):
    assert "2 of 8 for each token, intermediate size 256\n" in thinbit("info", "-m", mixture).stdout


def bytes_per_token(thinbit, model, device, test):
    flags = ["--test", test, "-r", 2, "--json", "--device", device]
    line = json.loads(thinbit("bench", "-m", model, *flags).stdout)
    return line["gigabytes_per_second"] * 1e9 / line["tokens_per_second"]


def test_bench_counts_only_the_experts_that_are_read(thinbit, mixture, device):
    table = list(synth_gguf.tensors(synth_gguf.SHAPES["qwen3moe-tiny"], "q8_0"))
    experts = sum(t.size for t in table if len(t.dims) == 3)
    dense = sum(t.size for t in table if len(t.dims) == 2 and t.name != "token_embd.weight")
    position = 2048  # bytes of KV cache
    one = bytes_per_token(thinbit, mixture, device, "tg5") - 3 * position
    assert one == pytest.approx(dense + experts * 2 / 8)
    step = 32 * (bytes_per_token(thinbit, mixture, device, "tg5x32") - 131 * position)
    assert dense + experts / 2 < step < dense + experts + 1


def test_bench_feeds_random_tokens_and_still_samples(thinbit, make_model):
    def always_sample_token_0(data):
        data["output.weight"][:] = 0
        for name in data:
            if "attn_output" in name:  # so that a row's token alone decides its experts
                data[name][:] = 0

    looping = make_model("qwen3moe-tiny", edit=always_sample_token_0)
    flags = ["--test", "tg40x8", "-r", 1, "--json", "--profile", "--device", "cpu"]
    line = json.loads(thinbit("bench", "-m", looping, *flags).stdout)
    kernels = {kernel["kernel"]: kernel for kernel in line["profile"]}
    assert kernels["sample"]["calls"] == 40
    read = kernels["experts"]["gigabytes_per_second"] * 1e9 * kernels["experts"]["seconds"]
    expert = 3 * 256 * 256 * 34 // 32
    assert read / kernels["experts"]["calls"] > 6 * expert  # streams that loop would share two


def test_drafts_leave_the_reply_as_it_is(thinbit, tmp_path):
    path = tmp_path / "m.gguf"
    command = [sys.executable, synth_gguf.__file__, "qwen35moe-tiny", "q4_k_m", "--draft", path]
    subprocess.run(command, check=True, capture_output=True)
    flags = ["-m", path, "-p", "Hi", "-n", 20, "--temp", 0, "--ignore-eos", "--device", "cpu"]
    drafted = thinbit("run", *flags, "--no-spec-backoff")
    assert "from the draft layer" in drafted.stderr
    assert drafted.stdout == thinbit("run", *flags, "--spec-type", "none").stdout


def test_a_check_test_accepts_all_its_random_drafts(thinbit, mixture, device):
    flags = ["--test", "check4", "--test", "tg4", "-r", 1, "--json", "--device", device]
    check, plain = map(json.loads, thinbit("bench", "-m", mixture, *flags).stdout.splitlines())
    assert check["drafted_tokens"] == check["accepted_tokens"] == 96
    assert "drafted_tokens" not in plain


@pytest.mark.parametrize("weights", ["q4_k_m", "q4_0", "q2_0", "mxfp4"])
def test_generated_weights_do_not_depend_on_the_threads_that_make_them(weights):
    table = list(synth_gguf.tensors(synth_gguf.SHAPES["qwen35moe-tiny"], weights))
    rng = np.random.default_rng(0)
    for t, data in zip(table, synth_gguf.all_data(table, np.random.default_rng(0)), strict=True):
        assert np.array_equal(data, synth_gguf.tensor_data(t, rng)), t.name
