"""Hybrid models, whose recurrent state cannot be rewound, through the commands."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import synth_gguf

LLAMA_CPP = dict(np.load(Path(__file__).parent / "fixtures/hybrids.npz"))
TOKENS = ",".join(map(str, LLAMA_CPP.pop("tokens")))

# As in Qwen 3.5, the prompt ends with a tag that the history does not keep.
REWRITING_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
)


def generate(path, *arguments):
    command = [sys.executable, synth_gguf.__file__, "qwen35-tiny", *arguments, path]
    subprocess.run(command, check=True, capture_output=True)
    return path


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("hybrid") / "m.gguf", "q2_0", "--rotation", "256")


@pytest.mark.parametrize("case", LLAMA_CPP)
def test_logits_match_llama_cpp(thinbit, tmp_path, device, case):
    model, wanted = generate(tmp_path / "m.gguf", *case.split()), LLAMA_CPP[case]
    # With quantised weights both engines round activations to 8 bits, each in its own way.
    tolerance = {"cpu": 0.001, "cuda": 0.01}[device] if case.startswith("f") else 0.08
    for batch in [1, 64]:
        flags = ["--tokens", TOKENS, "-b", batch, "--device", device]
        logits = np.array(json.loads(thinbit("logits", "-m", model, *flags).stdout))
        assert np.linalg.norm(logits - wanted) < tolerance * np.linalg.norm(wanted), batch


def test_a_turn_resumes_where_the_template_starts_to_rewrite(thinbit, hybrid, tmp_path, device):
    template = tmp_path / "template.jinja"
    template.write_text(REWRITING_TEMPLATE)
    flags = ["-n", 3, "--temp", 0, "--ignore-eos", "--chat-template-file", template]
    chat = thinbit("chat", "-m", hybrid, *flags, "--device", device, stdin=b"Hi\nMore\nAgain\n")
    turns = re.findall(r"prompt: (\d+) tokens \((\d+) cached", chat.stderr)
    sizes, cached = np.array(turns, int).T
    assert cached.tolist() == [0, *(sizes[:2] - len("\n<think>\n"))]


def test_bench_repeats_tests_at_a_depth_and_in_streams(thinbit, hybrid, device):
    names = ["tg3", "pp9@70", "tg3@70", "tg3@20", "tg2x3"]
    flags = [flag for name in names for flag in ["--test", name]]
    result = thinbit("bench", "-m", hybrid, *flags, "-r", 2, "--json", "--device", device)
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["test"] for line in lines] == names
    streams, nets, floats = 3, 3, 6 * 128 * 128 + 3 * 10 * 128
    assert lines[0]["state_bytes"] == 2 * streams * nets * floats * 4  # each has a snapshot
    assert "of recurrent state" in result.stderr


def test_info_shows_the_delta_nets_and_the_rotation(thinbit, hybrid):
    shown = thinbit("info", "-m", hybrid).stdout
    assert "in 3 layers, 6 value heads of 128, 2 key heads" in shown
    assert "Hadamard in blocks of 256" in shown
