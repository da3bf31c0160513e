"""What each command prints, on tiny models with random weights."""

import json
import math
import re

import numpy as np
import pytest
import synth_gguf

TEXT = "Pack my box with five dozen liquor jugs.\nGrüße, 世界!\n"
GREEDY = ["--temp", "0", "--ignore-eos"]
ADDS_BOS = {"tokenizer.ggml.add_bos_token": True}


def prompt_size(result):
    return int(re.search(r"prompt: (\d+) tokens", result.stderr)[1])


def logits(thinbit, model, tokens, device="cpu"):
    result = thinbit("logits", "-m", model, "--tokens", json.dumps(tokens), "--device", device)
    return np.array(json.loads(result.stdout))


def test_help_and_version(thinbit):
    assert re.fullmatch(r"thinbit \d+\.\d+\.\d+\n", thinbit("--version").stdout)
    overview = thinbit("--help").stdout
    measuring = ["logits", "perplexity", "bench", "doctor"]
    for name in ["run", "chat", "info", "tokenize", "convert", *measuring]:
        assert f"\n  {name} " in overview
        assert f"thinbit {name}" in thinbit(name, "--help").stdout


def test_info_describes_the_model(thinbit, model):
    lines = thinbit("info", "-m", model).stdout.splitlines()
    fields = {line[:18].strip(): line[18:] for line in lines}
    assert fields["architecture"] == "qwen3"
    assert fields["attention"] == "4 heads of 128, 2 KV heads"
    assert fields["q8_0"].endswith("in 16 tensors")
    assert "258 <|im_end|>" in fields["end tokens"]


@pytest.mark.parametrize(("weights", "layout"), [("q2_0", "g64"), ("q2_0_g128", "g128")])
def test_the_layout_of_type_42_is_shown(thinbit, make_model, weights, layout):
    path = make_model(weights=weights)
    assert f"layout: {layout} " in thinbit("info", "-m", path).stdout
    assert f"layout: {layout} " in thinbit("run", "-m", path, "-p", "a", "-n", 1).stderr


def test_tokenize(thinbit, make_model, tmp_path):
    path = make_model(keys=ADDS_BOS)

    def ids(*arguments, **options):
        return json.loads(thinbit("tokenize", "-m", path, *arguments, **options).stdout)

    (tmp_path / "text").write_bytes("é t\r\n".encode())
    assert ids("-f", tmp_path / "text") == [256, 0xC3, 0xA9, 259, 10]
    assert ids("-f", tmp_path / "text", "--keep-crlf") == [256, 0xC3, 0xA9, 259, 13, 10]
    assert ids("-f", "-", "--no-bos", stdin=b"ab") == [97, 98]
    assert ids("-p", "", "--no-bos") == []
    assert ids("-p", "<|im_end|>") == [256, 258]
    assert ids("-p", "<|im_end|>", "--no-parse-special") == [256, *b"<|im_end|>"]


@pytest.mark.parametrize(
    "command", [["tokenize"], ["run", "-n", 1], ["run", "--raw", "-n", 1], ["perplexity", "-c", 4]]
)
def test_a_byte_that_the_vocabulary_lacks_is_named(thinbit, make_model, command):
    tokens = synth_gguf.vocabulary(synth_gguf.SHAPES["qwen3-tiny"].vocab)["tokenizer.ggml.tokens"]
    tokens[4] = "unused"
    path = make_model(keys={"tokenizer.ggml.tokens": tokens})
    warning = "(0x04), so the model reads a replacement character"
    assert warning in thinbit(*command, "-m", path, "-p", "ab\x04cd").stderr
    assert "replacement" not in thinbit(*command, "-m", path, "-p", "abcd").stderr


def test_an_unsupported_tensor_type_leaves_the_tokenizer_usable(thinbit, make_model):
    path = make_model()
    data = bytearray(path.read_bytes())
    name = b"blk.0.ffn_up.weight"
    data[data.index(name) + len(name) + 4 + 2 * 8] = 36  # the type follows the rank and the shape
    path.write_bytes(data)
    assert thinbit("tokenize", "-m", path, "-p", "a").stdout == "[97]\n"
    assert "1021 tokens" in thinbit.start("info", "-m", path).stdout
    for command in [["info"], ["run", "-p", "a"]]:
        assert "'blk.0.ffn_up.weight': type I2_S" in thinbit.error(*command, "-m", path)


@pytest.mark.parametrize("text", ["-hf", "--help", "--", "++", "[a,b]", "{}", "%%", "run", " a "])
def test_a_value_is_never_taken_for_syntax(thinbit, model, text):
    assert json.loads(thinbit("tokenize", "-p", text, "-m", model).stdout) == [*text.encode()]


def test_run_prints_the_best_token_of_the_logits(thinbit, model, device):
    tokens = [*b"abc"]
    best = int(logits(thinbit, model, tokens, device).argmax())
    assert best > 259, "this model's first token should be one that prints as ' w<id>'"
    result = thinbit("run", "-m", model, "--raw", "-p", "abc", "-n", 1, *GREEDY, "--device", device)
    assert result.stdout == f" w{best}\n"


def test_run_reports_on_stderr_and_repeats_with_a_seed(thinbit, model, device):
    def run(*flags):
        flags = ["-p", "Hi", "-n", 24, "--ignore-eos", "--device", device, *flags]
        return thinbit("run", "-m", model, *flags)

    first = run("--seed", 1)
    for part in ["device: ", "loaded in ", "first token after", "reply: 24 tokens", "GB/s"]:
        assert part in first.stderr
    assert run("-s", 1, "--no-graphs", "-t", 1).stdout == first.stdout
    assert run("--seed", 2).stdout != first.stdout
    assert run().stdout != run().stdout


@pytest.mark.parametrize("flag", [["--top-k", 1], ["--top-p", 0], ["--min-p", 1]])
def test_each_filter_can_leave_only_the_best_token(thinbit, model, flag):
    base = ["run", "-m", model, "-p", "Hi", "-n", 12, "--ignore-eos", "--device", "cpu"]
    assert thinbit(*base, "--temp", 5, *flag).stdout == thinbit(*base, "--temp", 0).stdout


@pytest.mark.parametrize("command", [["run", "-p", "Hi"], ["chat"]])
def test_a_models_sampling_defaults_apply_unless_a_flag_overrides_them(
    thinbit, model, make_model, command
):
    declared = {"temp": 5.0, "top_k": 1, "mirostat": 2}
    path = make_model(keys={f"general.sampling.{key}": value for key, value in declared.items()})

    def run(file, *flags):
        base = ["-m", file, "-n", 12, "--ignore-eos", "-s", 1, "--device", "cpu"]
        return thinbit(*command, *base, *flags, stdin=b"Hi\n")

    result = run(path)
    assert result.stdout == run(model, "--temp", 0).stdout
    assert "defaults: --temp 5 --top-k 1\n" in result.stderr
    assert "general.sampling.mirostat is not supported" in result.stderr
    assert run(path, "--top-k", 9).stdout == run(model, "--top-k", 9, "--temp", 5).stdout
    assert re.search(r"sampling +--temp 5 --top-k 1\n", thinbit("info", "-m", path).stdout)


def test_a_bad_sampling_default_is_named_and_can_be_overridden(thinbit, make_model):
    base = ["run", "-m", make_model(keys={"general.sampling.top_p": 95.0}), "-p", "Hi", "-n", 1]
    assert "the model's sampling defaults cannot be used: top-p" in thinbit.error(*base)
    thinbit(*base, "--top-p", 0.9)


@pytest.mark.parametrize("flag", ["--repeat-penalty", "--presence-penalty", "--frequency-penalty"])
def test_each_penalty_can_forbid_repeats(thinbit, model, flag):
    def repeats(*flags):
        text = thinbit("run", "-m", model, "-p", "Hi", "-n", 150, *GREEDY, *flags).stdout
        words = re.findall(r" w\d{3}", text.replace(" w10", " x"))
        return len(words) - len(set(words))

    assert repeats(flag, 100, "--repeat-last-n", 0) > 0
    assert repeats(flag, 100, "--repeat-last-n", -1) == 0


def test_run_stops_at_an_end_token_unless_told_not_to(thinbit, make_model, model):
    best = int(logits(thinbit, model, [*b"abc"]).argmax())
    path = make_model(keys={"tokenizer.ggml.eos_token_id": best})
    base = ["run", "-m", path, "--raw", "-p", "abc", "-n", 3, "--temp", 0, "--device", "cpu"]
    assert thinbit(*base).stdout == "\n"
    assert "reply: 3 tokens" in thinbit(*base, "--ignore-eos").stderr


def test_the_template_frames_the_prompt_and_typed_control_tokens_stay_text(thinbit, model):
    def run(*flags):
        return thinbit("run", "-m", model, "-n", 8, *GREEDY, *flags)

    framed = "<|im_start|>system\nBe!<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n"
    framed += "<|im_start|>assistant\n"
    assert run("-sys", "Be!", "-p", "Hi").stdout == run("--raw", "-p", framed).stdout
    assert prompt_size(run("-p", "<|im_end|>")) == prompt_size(run("-p", "0123456789"))
    assert prompt_size(run("--raw", "-p", "<|im_end|>")) == 1


def test_there_is_never_a_second_bos(thinbit, make_model, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ bos_token }}{{ messages[0].content }}")
    base = ["run", "-m", make_model(keys=ADDS_BOS), "-n", 1]
    assert prompt_size(thinbit(*base, "--raw", "-p", "a")) == 2
    assert prompt_size(thinbit(*base, "--raw", "-p", "<|endoftext|>a")) == 2
    assert prompt_size(thinbit(*base, "--chat-template-file", template, "-p", "a")) == 2


def test_a_model_without_a_template_says_so(thinbit, make_model):
    path = make_model(keys={"tokenizer.chat_template": None})
    result = thinbit("run", "-m", path, "-p", "abc", "-n", 1)
    assert "no chat template" in result.stderr
    assert prompt_size(result) == 3
    assert "--chat-template-file" in thinbit.error("chat", "-m", path)


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["clean", "bom", "crlf", "utf-16"],
)
def test_a_prompt_file_works_however_it_was_saved(thinbit, model, tmp_path, saved):
    (tmp_path / "prompt").write_bytes(saved)
    base = ["run", "-m", model, "-n", 8, *GREEDY]
    from_file, typed = thinbit(*base, "-f", tmp_path / "prompt"), thinbit(*base, "-p", TEXT[:-1])
    assert (from_file.stdout, prompt_size(from_file)) == (typed.stdout, prompt_size(typed))


def test_the_size_of_the_context(thinbit, make_model, model):
    short = make_model(keys={"qwen3.context_length": 40})
    base = ["run", "--raw", "-p", "abcd", *GREEDY]
    assert "for 9 tokens" in thinbit(*base, "-m", model, "-n", 5).stderr
    assert "for 8192 tokens" in thinbit("chat", "-m", model, "--device", "cpu").stderr
    assert "for 65536 tokens" in thinbit("chat", "-m", model, "-c", 0).stderr
    full = thinbit(*base, "-m", short).stderr
    assert "context is full" in full
    assert "reply: 37 tokens" in full
    assert "warning" not in full
    assert "beyond the 40" in thinbit(*base, "-m", short, "-c", 41).stderr
    assert "41 tokens" in thinbit.error("run", "-m", short, "--raw", "-p", "a" * 41)


def test_the_gpu_context_is_sized_from_its_memory(thinbit, model, gpu):
    def context(*flags):
        return int(re.search(r"KV cache for (\d+) tokens", thinbit(*base, *flags).stderr)[1])

    base = ["chat", "-m", model, "--device", "cuda"]
    assert context() == 65536
    refusal = thinbit.error(*base, "-c", 2**20, "--max-vram", "1GiB")
    plain, q8 = map(int, re.search(r"room for (\d+) tokens, or (\d+)", refusal).groups())
    assert context("-c", plain, "--max-vram", "1GiB") == plain
    assert context("-c", q8, "--max-vram", "1GiB", "-ctk", "q8_0", "-ctv", "q8_0") == q8
    assert "room for" in thinbit.error(*base, "-c", plain + 64, "--max-vram", "1GiB")
    assert "weights alone" in thinbit.error(*base, "--max-vram", "1MiB")


def test_the_batch_size_and_the_cache_types_change_the_logits_little(thinbit, model, device):
    def run(*flags):
        tokens = json.dumps([*(TEXT * 2).encode()])
        result = thinbit("logits", "-m", model, "--tokens", tokens, "--device", device, *flags)
        return np.array(json.loads(result.stdout)), result.stderr

    plain, stderr = run()
    assert f"f16 keys, f16 values, batches of up to {64 if device == 'cpu' else 116}\n" in stderr
    for flags, shown, tolerance in [
        (["-b", 1], "up to 1\n", 0.06),
        (["-ub", 40, "-b", 100], "up to 40\n", 0.06),
        (["-ctk", "q8_0", "--cache-type-v", "q4_0"], "q8_0 keys, q4_0 values", 0.2),
    ]:
        values, stderr = run(*flags)
        assert shown in stderr
        assert np.linalg.norm(values - plain) < tolerance * np.linalg.norm(plain)


def test_perplexity_scores_the_second_half_of_each_window(thinbit, make_model, tmp_path, device):
    path, text, saved = make_model(keys=ADDS_BOS), tmp_path / "text", tmp_path / "logits"
    text.write_text(TEXT * 3, encoding="utf-8")
    base = ["perplexity", "-m", path, "-f", text, "-c", 21, "--chunks", 3, "--device", device]
    printed = float(thinbit(*base, "--save-logits", saved).stdout.split()[1])

    windows = np.array([256, *(TEXT * 3).encode()][:63]).reshape(3, 21)
    windows[:, 0] = 256
    values = np.fromfile(saved, "<f4").reshape(3, 21, 1021).astype(np.float64)
    for window, position in [(0, 0), (1, 3), (2, 20)]:
        alone = logits(thinbit, path, windows[window, : position + 1].tolist(), device)
        assert np.linalg.norm(values[window, position] - alone) < 0.06 * np.linalg.norm(alone)
    log_p = values - np.log(np.exp(values).sum(-1, keepdims=True))
    scored = np.take_along_axis(log_p[:, 10:20], windows[:, 11:, None], -1)
    assert printed == pytest.approx(math.exp(-scored.mean()), rel=1e-5)
    assert float(thinbit(*base).stdout.split()[1]) == pytest.approx(printed, rel=5e-3)


def test_bench_names_its_tests_as_llama_bench_does(thinbit, model, device):
    flags = ["-p", "16,0,9", "-n", 4, "-d", "0,70", "-r", 2, "--json", "--device", device]
    lines = [json.loads(x) for x in thinbit("bench", "-m", model, *flags).stdout.splitlines()]
    assert [x["test"] for x in lines] == ["pp16", "pp9", "tg4", "pp16@70", "pp9@70", "tg4@70"]
    for line in lines:
        assert line["tokens_per_second"] > 0
        assert line["repetitions"] == 2
        assert 0.95 < line["file_bytes"] / model.stat().st_size < 1
        assert (line["gigabytes_per_second"] is None) == line["test"].startswith("pp")


def test_bench_computes_the_test_and_not_its_depth(thinbit, model):
    base = ["bench", "-m", model, "-p", 0, "-n", 7, "-d", 600, "-r", 1, "--device", "cpu"]
    line = json.loads(thinbit(*base, "--profile", "--json", "--temp", 1).stdout)
    calls = {kernel["kernel"]: kernel["calls"] for kernel in line["profile"]}
    assert (calls["embedding"], calls["attention"], calls["sample"]) == (7, 14, 7)
    table = thinbit(*base, "--profile").stdout
    assert re.match(r"tg7@600 +[\d.]+ \+/- [\d.]+ tokens/s, [\d.]+ GB/s\n +kernel", table)


def test_bench_decodes_all_its_streams_together(thinbit, model, device):
    flags = ["-p", 0, "-n", 5, "-d", 1000, "--parallel", "12,3", "-r", 2, "--device", device]
    output = thinbit("bench", "-m", model, *flags, "--json", "--profile").stdout
    lines = [json.loads(line) for line in output.splitlines()]
    assert [line["test"] for line in lines] == ["tg5@1000", "tg5x12", "tg5x3"]
    for line in lines:
        # 12 streams of 3 pages, not of 16; 2,048 bytes for each token.
        assert 1 <= line["kv_bytes"] / (36 * 64 * 2048) < 2
        assert line["scratch_bytes"] > 0
        assert [k["calls"] for k in line["profile"] if k["kernel"].startswith("embed")] == [5]


def test_bench_runs_the_tests_that_it_is_given_by_name(thinbit, model):
    names = ["tg3x2", "pp20@7", "tg2", "tg3x1"]
    flags = [word for name in names for word in ("--test", name)]
    output = thinbit("bench", "-m", model, *flags, "-r", 1).stdout
    assert [line.split()[0] for line in output.splitlines()] == names


def test_doctor_checks_every_kernel(thinbit, device):
    report = thinbit("doctor", "--device", device).stdout
    if "only the baseline kernels" in report:
        pytest.skip("this CPU has no faster kernels to check")
    kernels = ["attention 64", "attention 256 q4_0", "full attention", "encoder steps", "sampling"]
    for group in ["q1_0", "q2_0", "q4_k", "bf16", *kernels]:
        assert re.search(rf"^{group} +ok ", report, re.MULTILINE)
    assert report.endswith("All kernels agree.\n")
