"""`convert`, on tiny models. tests/model compares converted folders with transformers."""

import json
import os
import re
import resource
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import synth_gguf

SHAPE = synth_gguf.SHAPES["qwen3-tiny"]
FFN_UP = "blk.1.ffn_up.weight"
FILE_TYPES = {"q1_0": 40, "pq2_0": 141, "ptq1_0": 143, "tq1_0": 36, "tq2_0": 37}


def final_keys(weights):
    """With these, a generated file is just what `convert` would write."""
    return {"general.file_type": FILE_TYPES[weights], "general.quantization_version": 2}


@pytest.fixture
def convert(thinbit, tmp_path):
    """Converts to each type in turn, and returns the last file."""

    def run(source, *types):
        for name in types:
            output = tmp_path / f"{source.stem}-{name}.gguf"
            result = thinbit("convert", source, "-o", output, "--quant", name)
            assert "without loss" in result.stdout
            assert "not truly" not in result.stderr
            source = output
        return source

    return run


@pytest.fixture
def refusal(thinbit, tmp_path):
    def run(source, name, **options):
        message = thinbit.error("convert", source, "-o", tmp_path / "o", "--quant", name, **options)
        assert not list(tmp_path.iterdir())
        return message

    return run


def logits(thinbit, model):
    result = thinbit("logits", "-m", model, "--tokens", "5,300,17", "--device", "cpu")
    return np.array(json.loads(result.stdout))


def write_low_bit(path, keys=None, table=None):
    """In PQ2_0, with zero bytes, which is quick for any size."""
    table = table or list(synth_gguf.tensors(SHAPE, "pq2_0"))
    keys = synth_gguf.metadata("tiny", SHAPE) | (keys or {})
    synth_gguf.write(str(path), keys, table, (np.zeros(t.size, np.uint8) for t in table))
    return path


@pytest.mark.parametrize(
    ("weights", "through"),
    [
        ("ptq1_0", ["pq2_0", "q2_0"]),
        ("tq1_0", ["tq2_0", "ptq1_0", "q2_0"]),
        ("tq2_0", ["tq1_0", "pq2_0"]),
        ("q1_0", ["q2_0", "ptq1_0"]),
    ],
)
def test_low_bit_types_come_back_byte_for_byte(convert, make_model, weights, through):
    source = make_model(weights=weights, keys=final_keys(weights))
    assert convert(source, *through, weights).read_bytes() == source.read_bytes()


@pytest.mark.parametrize("name", ["q2_0", "ptq1_0", "q4_0", "q8_0", "f16"])
def test_a_legacy_file_keeps_its_logits(thinbit, convert, make_model, name):
    source = make_model(weights="q2_0_g128")
    converted = convert(source, name)
    assert re.search(rf"\n{name} +\S+ \S+ in 16 tensors", thinbit("info", "-m", converted).stdout)
    # The weights are the same, but the layouts round activations differently.
    assert np.allclose(logits(thinbit, converted), logits(thinbit, source), atol=0.15)


def test_a_rotation_other_types_and_a_draft_layer_are_kept(convert, tmp_path):
    shape = replace(synth_gguf.SHAPES["qwen35-tiny"], draft=True)
    table = list(synth_gguf.tensors(shape, "ptq1_0", "bf16"))
    keys = synth_gguf.metadata("tiny", shape) | synth_gguf.rotation_keys(shape, table, 256)
    rng, source = np.random.default_rng(0), tmp_path / "rotated.gguf"
    data = [synth_gguf.tensor_data(t, rng) for t in table]
    synth_gguf.write(str(source), keys | final_keys("ptq1_0"), table, data)
    assert convert(source, "q2_0", "ptq1_0").read_bytes() == source.read_bytes()


@pytest.mark.parametrize("weights", ["pq2_0", "q8_0", "f16"])
def test_keys_with_the_llm_prefix_get_the_architectures(thinbit, convert, make_model, weights):
    own = {k: v for k, v in synth_gguf.metadata("qwen3-tiny", SHAPE).items() if "qwen3." in k}
    keys = dict.fromkeys(own) | {k.replace("qwen3.", "llm."): v for k, v in own.items()}
    source, usual = make_model(weights=weights, keys=keys), make_model(weights=weights)
    assert "qwen3.block_count" in thinbit.error("logits", "-m", source, "--tokens", "1")
    assert np.array_equal(logits(thinbit, convert(source, weights)), logits(thinbit, usual))


def test_oxibonsais_marks_are_not_carried_over(thinbit, convert, make_model):
    def put_scales_last(data):
        for name, blocks in data.items():
            data[name] = np.roll(blocks, -2, axis=1) if blocks.ndim == 2 else blocks

    marks = dict.fromkeys(["general.quantization_version", "oxibonsai.quant_format"], "TQ2_0_G128")
    source = make_model(weights="q2_0_g128", keys=marks, edit=put_scales_last)
    expected = make_model(weights="pq2_0", keys={"general.quantization_version": 2})
    assert convert(source, "q2_0").read_bytes() == convert(expected, "pq2_0", "q2_0").read_bytes()


def test_groups_merge_if_their_weights_allow_it(thinbit, convert, make_model):
    def share_scales(data):
        for blocks in data.values():
            if blocks.ndim == 2:
                scales = blocks.view("<f2")[:, 0]
                scales[1::4] = -scales[0::4]
                blocks[2::4, 2:] = 0b01010101  # zeros, whatever their scale
                scales[3::4] = 0

    source = make_model(weights="q2_0", edit=share_scales)
    merged = convert(source, "tq1_0", "f16")
    assert np.array_equal(logits(thinbit, merged), logits(thinbit, convert(source, "f16")))


def test_a_conversion_that_would_change_ternary_weights_is_refused(refusal, make_model):
    def add_code_3(data):
        data[FFN_UP][5, 7] = 0b01110101

    assert "would have to merge the unequal scales" in refusal(make_model(weights="q2_0"), "pq2_0")
    assert "one scale for 256 weights" in refusal(make_model(weights="pq2_0"), "tq2_0")
    assert "no place for a weight of zero" in refusal(make_model(weights="pq2_0"), "q1_0")
    message = refusal(make_model(weights="pq2_0", edit=add_code_3), "ptq1_0")
    assert f"'{FFN_UP}' cannot be converted without loss: in row 2, ptq1_0 has no place" in message
    assert "code 3" in message


def test_what_cannot_be_quantised_is_refused(refusal, make_model):
    def add_nan(data):
        data[FFN_UP][300] = np.nan

    assert "quantised already, to q4_k" in refusal(make_model(weights="q4_k"), "q8_0")
    assert "row 1, cannot quantise a weight that is NaN" in refusal(
        make_model(weights="f16", edit=add_nan), "q1_0"
    )
    assert "choose one of q1_0, q2_0" in refusal(make_model(weights="f16"), "q4_k")


@pytest.mark.parametrize("weights", ["q1_0", "ptq1_0", "tq2_0"])
def test_floats_that_are_truly_low_bit_lose_nothing(convert, make_model, weights):
    source = make_model(weights=weights, keys=final_keys(weights))
    assert convert(source, "f32", weights).read_bytes() == source.read_bytes()


def test_other_floats_get_a_warning_with_the_error(thinbit, make_model, tmp_path):
    source, output = make_model(weights="bf16"), tmp_path / "out.gguf"
    result = thinbit("convert", source, "-o", output, "--quant", "q1_0")
    assert "warning: 16 of 16 matrices are not truly binary" in result.stderr
    # Signs times the mean magnitude leave this much of a normal distribution.
    error = float(re.search(r"relative error is ([\d.]+)%", result.stderr)[1])
    assert error == pytest.approx(100 * np.sqrt(1 - 2 / np.pi), abs=0.5)

    result = thinbit("convert", source, "-o", output, "--quant", "q8_0", "-t", 1)
    assert result.stderr == ""
    assert "16 of 25 tensors in q8_0, relative error 0.5" in result.stdout
    assert np.allclose(logits(thinbit, output), logits(thinbit, source), atol=0.15)
    thinbit("convert", source, "-o", tmp_path / "threads.gguf", "--quant", "q8_0", "-t", 3)
    assert (tmp_path / "threads.gguf").read_bytes() == output.read_bytes()


def test_the_output_never_replaces_an_input(thinbit, tmp_path):
    table = list(synth_gguf.tensors(SHAPE, "pq2_0"))
    shards = [tmp_path / f"m-0000{i + 1}-of-00002.gguf" for i in range(2)]
    for i, shard in enumerate(shards):
        split = {"split.no": i, "split.count": 2, "split.tensors.count": len(table)}
        write_low_bit(shard, split, table[i::2])
    before = [shard.read_bytes() for shard in shards]
    (tmp_path / "soft").symlink_to(shards[0])
    os.link(shards[1], tmp_path / "hard")
    (tmp_path / "here").symlink_to(tmp_path)

    base = ["convert", shards[0], "--quant", "q2_0", "-o"]
    for output in [*shards, "soft", "hard", f"here/{shards[0].name}"]:
        assert "would replace the input" in thinbit.error(*base, output, cwd=tmp_path)
    assert [shard.read_bytes() for shard in shards] == before
    thinbit(*base, "whole.gguf", cwd=tmp_path)
    assert "in 16 tensors" in thinbit("info", "-m", tmp_path / "whole.gguf").stdout


def test_the_output_must_be_a_regular_file(thinbit, make_model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("nothing")
    base = ["convert", make_model(weights="q1_0"), "--quant", "q2_0", "-o"]
    for output, cause in [(".", "folder"), ("pipe", "pipe"), ("link", "link"), ("a/b", "No such")]:
        assert cause in thinbit.error(*base, output, cwd=tmp_path)


def test_a_failed_write_leaves_the_old_file(thinbit, make_model, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    output = tmp_path / "out.gguf"
    old = make_model().read_bytes()
    output.write_bytes(old)
    command = ["convert", make_model(weights="q1_0"), "-o", output, "--quant", "q2_0"]
    assert f"cannot write {output}" in thinbit.error(*command, preexec_fn=limit_file_size)
    assert list(tmp_path.iterdir()) == [output]
    assert output.read_bytes() == old


def is_writing(process, folder):
    with suppress(OSError):
        files = Path(f"/proc/{process.pid}/fd").iterdir()
        return any(os.readlink(file).startswith(f"{folder}/") for file in files)
    return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_conversion_leaves_no_output(thinbit, tmp_path, stop):
    table = [synth_gguf.matrix("output", 4096, 32768, "pq2_0")]
    source, folder = write_low_bit(tmp_path / "large.gguf", table=table), tmp_path / "out"
    folder.mkdir()
    command = thinbit.command("convert", source, "-o", folder / "o", "--quant", "q8_0", "-t", 1)
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not is_writing(process, folder):
            time.sleep(0.001)
        process.send_signal(stop)
        message = process.stderr.read().decode()
    assert not (folder / "o").exists()
    if stop == signal.SIGINT:
        assert (process.returncode, list(folder.iterdir())) == (1, [])
        assert "error: interrupted" in message


@pytest.fixture
def folder(tmp_path):
    """A one-layer Llama of width 64, whose tokenizer has fewer tokens than its table has rows."""
    shapes = {"embed_tokens": [480, 64], "norm": [64]}
    shapes |= {f"layers.0.{name}_layernorm": [64] for name in ["input", "post_attention"]}
    shapes |= {f"layers.0.self_attn.{name}_proj": [64, 64] for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": [64, 64] for name in ["gate", "up", "down"]}
    header, data, rng = {}, b"", np.random.default_rng(0)
    for name, shape in shapes.items():
        values = rng.normal(len(shape) == 1, 0.2, shape).astype("<f2").tobytes()
        offsets = [len(data), len(data) + len(values)]
        header[f"model.{name}.weight"] = {"dtype": "F16", "shape": shape, "data_offsets": offsets}
        data += values
    fixture = json.loads(
        (Path(__file__).parents[1] / "tokenizer/fixtures/tokenizers.json").read_text()
    )
    files = {
        "config.json": {
            "model_type": "llama",
            "num_hidden_layers": 1,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_attention_heads": 2,
            "max_position_embeddings": 128,
            "tie_word_embeddings": True,
        },
        "tokenizer.json": fixture["bases"]["bytes"] | fixture["families"]["gpt-2"]["patch"],
        "tokenizer_config.json": {"chat_template": "<s>{{ messages[0].content }}!"},
        "generation_config.json": {"temperature": 0.6, "top_k": 20, "eos_token_id": [2, 3, 5]},
    }
    path = tmp_path / "folder"
    path.mkdir()
    (path / "model.safetensors").write_bytes(synth_gguf.string(json.dumps(header)) + data)
    for name, contents in files.items():
        (path / name).write_text(json.dumps(contents))
    return path


def test_a_folder_keeps_its_tokenizer_template_and_sampling_defaults(thinbit, convert, folder):
    def observe(model):
        reply = thinbit("run", "-m", model, "-p", "Hi <s>", "-n", 20, "-s", 3, "--device", "cpu")
        info = thinbit("info", "-m", model).stdout
        return reply.stdout, info[info.index("end tokens") :]

    reply, info = observe(convert(folder, "f16"))
    assert (reply, info) == observe(folder)
    assert "2 </s>, 3 <|im_end|>, 5 <think>" in info
    assert "--temp 0.6 --top-k 20" in info


def test_a_folders_files_are_inputs_and_its_rows_must_be_whole_blocks(thinbit, folder):
    base = ["convert", folder, "-o"]
    for name in ["model.safetensors", "config.json"]:
        assert "would replace the input" in thinbit.error(*base, folder / name, "--quant", "q8_0")
    message = thinbit.error(*base, folder / "m.gguf", "--quant", "q1_0")
    assert "'model.embed_tokens.weight' cannot be converted: rows of 64 weights" in message
    for name in ["q8_0", "q4_0"]:
        thinbit(*base, folder / "m.gguf", "--quant", name)


def test_a_folder_of_rotated_weights_is_refused(thinbit, folder):
    (folder / "hadamard_packing.json").write_text("{}")
    for command in [["convert", "-o", folder / "m.gguf", "--quant", "q2_0"], ["info", "-m"]]:
        assert "hadamard_packing.json" in thinbit.error(*command, folder)


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({"do_sample": False, "temperature": 0.6}, "--temp 0\n"),
        ({"top_k": -1, "top_p": None, "repetition_penalty": 1}, "--top-k 0 --repeat-penalty 1\n"),
        ({"top_k": 0.5}, "'top_k' in generation_config.json is 0.5, but must be a whole number"),
    ],
)
def test_generation_config_is_read_as_other_engines_do(thinbit, folder, settings, shown):
    (folder / "generation_config.json").write_text(json.dumps(settings))
    result = thinbit.start("info", "-m", folder)
    assert shown in result.stdout + result.stderr
