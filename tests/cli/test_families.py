"""The commands on models with sliding windows."""

import subprocess
import sys

import pytest
import synth_gguf


def test_info_describes_both_kinds_of_layer(thinbit, make_model):
    info = thinbit("info", "-m", make_model("gemma4-tiny")).stdout
    assert "4 heads of 256, 2 KV heads, a window of 16" in info
    assert "4 heads of 512, 1 KV heads" in info
    assert "512 dimensions, of which 128 turn" in info


@pytest.mark.parametrize("shape", ["gpt-oss-tiny", "gemma4-tiny"])
def test_a_reply_runs_past_the_window(thinbit, make_model, device, shape):
    flags = ["-p", "Hi", "-n", 40, "--temp", 0, "--ignore-eos", "--device", device]
    assert "40 tokens" in thinbit("run", "-m", make_model(shape, "q4_k_m"), *flags).stderr


def test_the_generator_refuses_a_type_that_the_rows_cannot_hold(tmp_path):
    command = [sys.executable, synth_gguf.__file__, "gpt-oss-tiny", "q4_k", tmp_path / "m.gguf"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "rows of 288, which q4_k cannot hold" in result.stderr
