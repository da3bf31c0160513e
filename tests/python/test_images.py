"""Tiny vision models against transformers; see tests/oracles/encoders.py."""

import json

import pytest
import tiny_encoders as tiny
from thinbit import InvalidArgumentError, Model

CASES = {name: case for name, case in tiny.cases().items() if "placeholder" in case}
# A GPU multiplies in fp16. Rounding its matmuls' operands so moves transformers' own log
# probabilities for these models by up to 0.011.
TOLERANCES = {"cpu": 0.005, "cuda": 0.015}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {n: tiny.write_folder(tmp_path_factory.mktemp(n), case) for n, case in CASES.items()}


def first_token(model, *messages):
    reply = model.chat(messages, max_tokens=1, logprobs=True, temperature=0)
    [event] = [event for event in reply.events() if event.kind == "token"]
    return event.top_logprobs, reply.usage


def assert_matches(logprobs, case, device="cpu"):
    found = [logprobs.get(token) for token in case["tokens"]]
    assert found == pytest.approx(case["logprobs"], abs=TOLERANCES[device])


@pytest.mark.parametrize("source", ["folder", "mmproj"])
@pytest.mark.parametrize("name", CASES)
def test_it_matches_transformers(folders, name, source, device):
    options = {}
    if source == "mmproj":
        # No key of that file holds Gemma 4's budget.
        budget = 70 if "gemma4" in name else None
        options = {"mmproj": tiny.FIXTURES / f"{name}.gguf", "image_max_tokens": budget}
    with Model(folders[name], device=device, **options) as model:
        assert model.info.takes_images
        logprobs, usage = first_token(model, tiny.question())
    assert usage.prompt_tokens == CASES[name]["prompt_tokens"]
    assert_matches(logprobs, CASES[name], device)


@pytest.mark.parametrize("name", CASES)
def test_the_cache_tells_images_apart(folders, name, device):
    first, second = tiny.PICTURES
    with Model(folders[name], device=device) as model:
        other, _ = first_token(model, tiny.question([first, 255 - second]))
        logprobs, usage = first_token(model, tiny.question())
        assert usage.cached_tokens < usage.prompt_tokens - 30
        again, usage = first_token(model, tiny.question())
        assert usage.cached_tokens > usage.prompt_tokens - 20
    assert_matches(logprobs, CASES[name], device)
    assert_matches(again, CASES[name], device)
    if device == "cpu":  # a GPU takes other kernels for the few tokens that are not cached
        assert again == pytest.approx(logprobs, abs=1e-4)
    assert other != pytest.approx(logprobs, abs=0.02)


@pytest.mark.parametrize("batch_size", [104, 117, 150])
def test_no_batch_cuts_a_bidirectional_image(folders, batch_size, device):
    with Model(folders["gemma3"], device=device, sequences=4, batch_size=batch_size) as model:
        replies = [
            model.chat([tiny.question(pictures)], max_tokens=30, logprobs=True, ignore_eos=True)
            for pictures in [tiny.PICTURES[::-1], [255 - p for p in tiny.PICTURES], tiny.PICTURES]
        ]
        events = [[event for event in reply.events() if event.kind == "token"] for reply in replies]
    assert_matches(events[-1][0].top_logprobs, CASES["gemma3"], device)


@pytest.mark.parametrize("name", ["qwen3_5", "gemma4"])
def test_the_gpu_goes_on_after_images_as_the_cpu_does(folders, name, gpu):
    def reply(device):
        options = {"max_tokens": 8, "logprobs": True, "temperature": 0, "ignore_eos": True}
        with Model(folders[name], device=device) as model:
            events = model.chat([tiny.question()], **options).events()
            return [event.top_logprobs for event in events if event.kind == "token"]

    for found, expected in zip(reply("cuda"), reply("cpu"), strict=True):
        best = sorted(expected, key=expected.get)[-5:]
        case = {"tokens": best, "logprobs": [expected[token] for token in best]}
        assert_matches(found, case, "cuda")


def test_an_encoder_that_does_not_fit_the_card_runs_on_the_cpu(folders, gpu, caplog):
    options = {"device": "cuda", "context": 512, "sequences": 1}
    with Model(folders["qwen3_5"], **options) as whole:
        assert "encoded on the CPU" not in caplog.text
    with Model(folders["qwen3_5"], max_vram=100 << 20, **options) as model:
        assert "vision encoder needs, so images are encoded on the CPU" in caplog.text
        assert model.info.gpu is not None
        assert model.info.memory_bytes < whole.info.memory_bytes - (5 << 20)
        assert_matches(first_token(model, tiny.question())[0], CASES["qwen3_5"], "cuda")


def test_streams_are_not_disturbed_while_images_are_encoded(folders, device):
    text = [{"role": "user", "content": "Count."}]
    with Model(folders["qwen3_5"], device=device, sequences=4) as model:
        stream = model.chat(text, max_tokens=400, ignore_eos=True)
        for shade in range(5):
            first_token(model, tiny.question([picture ^ shade for picture in tiny.PICTURES[::-1]]))
        assert_matches(first_token(model, tiny.question())[0], CASES["qwen3_5"], device)
        assert sum(event.kind == "token" for event in stream.events()) > 0
        assert stream.usage.generated_tokens == 400


def test_a_batch_too_small_for_an_image_is_refused(folders):
    model = Model(folders["gemma3"], device="cpu", batch_size=64)
    with model, pytest.raises(InvalidArgumentError, match="batches of 108"):
        model.chat([tiny.question()])


def test_an_image_may_be_bytes_or_a_path_but_a_string_is_no_path(folders, tmp_path):
    path = tmp_path / "second.png"
    path.write_bytes(tiny.png(tiny.PICTURES[1]))
    message = tiny.question()
    message["content"][1] = {"type": "image", "image": tiny.png(tiny.PICTURES[0])}
    message["content"][3] = {"type": "image", "image": path}
    with Model(folders["qwen3_5"], device="cpu") as model:
        assert_matches(first_token(model, message)[0], CASES["qwen3_5"])
        for image, cause in [(str(path), "must be bytes"), (b"GIF89a", "image 2: .* GIF")]:
            message["content"][3]["image"] = image
            with pytest.raises(InvalidArgumentError, match=cause):
                model.chat([message])


def test_a_template_without_parts_takes_images_as_text(folders):
    source = (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    )
    template = source + "<|im_start|>assistant{{ '\n' }}"
    with Model(folders["idefics3"], device="cpu", chat_template=template) as model:
        assert_matches(first_token(model, tiny.question())[0], CASES["idefics3"])


def test_a_vision_encoder_that_cannot_run_leaves_the_text_model(tmp_path, caplog):
    folder = tiny.write_folder(tmp_path, CASES["gemma3"])
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"do_normalize": False, "do_pan_and_scan": True})
    )
    with Model(folder, device="cpu") as model:
        assert "pan and scan" in caplog.text and not model.info.takes_images
        assert first_token(model, {"role": "user", "content": "Hi"})
        with pytest.raises(InvalidArgumentError, match="only text"):
            model.chat([tiny.question()])
