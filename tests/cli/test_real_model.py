"""A published chat model, downloaded as a user would."""

import pytest


@pytest.mark.parametrize("quant", ["", ":q8_0"])
def test_it_answers_a_question(thinbit, real_model, device, quant):
    flags = ["--offline", "--temp", 0, "-n", 12, "--device", device]
    result = thinbit(
        "run", "-hf", real_model + quant, "-p", "What is the capital of France?", *flags
    )
    assert result.stdout.startswith("The capital of France is Paris.")


def test_it_remembers_an_earlier_turn(thinbit, real_model, device):
    flags = ["--offline", "--quant", "q8_0", "--temp", 0, "-n", 30, "--device", device]
    messages = b"My dog is called Biscuit.\nWhat is my dog called?\n"
    replies = thinbit("chat", "-hf", real_model, *flags, stdin=messages).stdout
    assert "Biscuit" in replies.splitlines()[-1]
