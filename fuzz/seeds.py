"""seeds.py FOLDER: writes each fuzz target's first inputs, mostly from the tests' fixtures."""

import json
import math
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, "bench")

import synth_gguf

TESTS = Path("tests")
SEEDS = Path("fuzz/seeds")
SEPARATOR = b"\n====\n"
TEXT = "<s>Hello  world, it's 3.14 é\u0301 😀\r\n<|im_end|> the"


def join(*parts: object) -> bytes:
    """Bytes and text stay as they are, and anything else becomes JSON."""
    texts = (p if isinstance(p, bytes | str) else json.dumps(p, ensure_ascii=False) for p in parts)
    return SEPARATOR.join(text.encode() if isinstance(text, str) else text for text in texts)


def gguf_file(keys: dict[str, object], table: list[synth_gguf.Tensor]) -> bytes:
    with tempfile.NamedTemporaryFile() as file:
        zeros = (np.zeros(tensor.size, np.uint8) for tensor in table)
        synth_gguf.write(file.name, keys, table, zeros)
        whole = file.read()
    header = whole.rstrip(b"\0")
    return join(header, len(whole) - len(header))


def gguf() -> Iterator[bytes]:
    for shape in (
        synth_gguf.Shape("llama", 1, 32, 32, 2, 1, 16, 8, True),
        synth_gguf.Shape("qwen3", 1, 32, 32, 1, 1, 32, 8, False),
        synth_gguf.Shape("qwen35", 4, 32, 32, 1, 1, 32, 8, True, 1, 1, draft=True),
        synth_gguf.Shape("qwen3moe", 1, 32, 0, 1, 1, 32, 8, True, 0, 0, 3, 2, 32),
        synth_gguf.Shape("qwen35moe", 1, 32, 32, 1, 1, 32, 8, True, 1, 1, 2, 1, 32, draft=True),
    ):
        table = list(synth_gguf.tensors(shape, "q4_0"))
        keys = synth_gguf.metadata("seed", replace(shape, vocab=300))
        keys = {key: value for key, value in keys.items() if not key.startswith("tokenizer.")}
        keys[f"{shape.arch}.rope.dimension_sections"] = [3, 3, 2, 0]
        keys[f"{shape.arch}.rope.dimension_count"] = 16
        yield gguf_file(keys | {"general.sampling.temp": 0.5}, table)
        yield gguf_file(keys | synth_gguf.rotation_keys(shape, table, 16), table)
        scaling = {"type": "yarn", "factor": 4.0, "original_context_length": 64}
        scaled = {f"{shape.arch}.rope.scaling.{key}": value for key, value in scaling.items()}
        yield gguf_file(keys | scaled, table)
    for name in synth_gguf.FORMATS:
        table = [synth_gguf.Tensor(letter, (256, 1), name) for letter in "ab"]
        yield gguf_file({"general.alignment": 32, "split.count": 0}, table)
    for model, space in (("gpt2", "Ġ"), ("llama", "▁")):
        vocabulary = {
            "model": model,
            "pre": "qwen2",
            "tokens": ["<unk>", "<s>", "</s>", "<0x0A>", space, "a", "b", "ab", space + "a"],
            "token_type": [2, 3, 4, 6, 1, 1, 1, 1, 5],
            "scores": [0, 0, 0, 0, -1, -2, -3, -4, -5],
            "merges": ["a b"],
            "eos_token_id": 2,
            "add_bos_token": False,
        }
        keys = {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
        yield gguf_file(keys | {"tokenizer.chat_template": "{{ 1 }}"}, [])


def safetensors() -> Iterator[bytes]:
    yield (TESTS / "formats/data/oracle.safetensors").read_bytes()
    for model in json.loads((SEEDS / "folders.json").read_text()):
        header, end = {}, 0
        for name, shape in model["tensors"].items():
            start, end = end, end + 2 * math.prod(shape)
            header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
        sampling = {"do_sample": True, "temperature": 0.6, "top_k": 20, "eos_token_id": [1, 2]}
        yield join(header, end, model["config"], sampling)
        index = {"weight_map": dict.fromkeys(header, "part.safetensors")}
        yield join(header, end, model["config"], "", index)


def merged(base: dict[str, Any], patch: dict[str, Any]) -> dict[str, Any]:
    nested = {k: merged(base[k], v) for k, v in patch.items() if k == "model"}
    return base | patch | nested


def tokenizer() -> Iterator[bytes]:
    fixture = json.loads((TESTS / "tokenizer/fixtures/tokenizers.json").read_text())
    config = {
        "eos_token": {"content": "</s>"},
        "add_bos_token": False,
        "added_tokens_decoder": {"40": {"content": "<late>", "lstrip": True}},
        "chat_template": [{"name": "default", "template": "x"}],
    }
    for family in fixture["families"].values():
        file = merged(fixture["bases"][family["base"]], family["patch"])
        # A small vocabulary loads quickly, and leaves more mutations for the rest.
        added = [token["content"] for token in file["added_tokens"] if token["id"] < 5]
        pieces = [*added, *"Ġ▁Helothé", "<0x0A>", "he", "the", "ll"]
        file["added_tokens"] = file["added_tokens"][: len(added)]
        file["model"] = file["model"] | {
            "vocab": {piece: id for id, piece in enumerate(pieces)},
            "merges": ["h e", ["t", "he"], "l l"],
        }
        yield join(TEXT, file)
        yield join(TEXT, file, config, {"bos_token": "<s>"})
    yield join(TEXT, json.dumps(file).encode("utf-16"))


def template() -> Iterator[bytes]:
    expected = json.loads((TESTS / "jinja/expected.json").read_text())
    conversations = expected["conversations"]
    for snippet in expected["snippets"]:
        yield join(snippet, *conversations["question"].values())
    for path in sorted((TESTS / "jinja/templates").iterdir()):
        yield path.read_bytes()
        yield join(path.read_bytes(), *conversations["tools"].values())


def tool_calls() -> Iterator[bytes]:
    for form, reply in enumerate((SEEDS / "replies.txt").read_text().split("\n\n\n")):
        for options in ("0000000", "2011300", "3100001", "1001000"):
            yield join(f"{form % 3}{options}", reply, "", "STOP")
    # In the order of the target's models, after its first three.
    for form, reply in enumerate(json.loads((SEEDS / "dialects.json").read_text()).values(), 3):
        for options in ("0001000", "2011300"):
            yield join(chr(ord("0") + form) + options, reply)
    cases = (TESTS / "chat/schemas.txt").read_text()
    for index, (schema, rest) in enumerate(re.findall(r"^schema (.*)\n((?: .*\n)*)", cases, re.M)):
        value = "".join(re.findall(r"^ +valid (.*)", rest, re.M)[-1:])
        yield join(f"{index % 3}0000010", value, schema)
        wrapped = f'{{"type": "object", "properties": {{"text": {schema}}}}}'
        call = f"<tool_call>\n<function=write>\n<parameter=text>\n{value}\n</parameter>\n"
        yield join("12000000", call + "</function>\n</tool_call>", wrapped)


def request() -> Iterator[bytes]:
    replies = (SEEDS / "replies.txt").read_text().split("\n\n\n")
    for route, body in json.loads((SEEDS / "requests.json").read_text()):
        for model in range(3):
            yield join(f"{route}{model}", body | {"stream": model == 1}, replies[model])


def dictionary(sources: str) -> str:
    """The short words that the code under test quotes, such as its keys and its filters."""
    text = "".join(path.read_text() for path in Path("src").glob(sources))
    words = set(re.findall(r'"([\w.$<>/=|-]{2,40})(?<!\.h)"', text, re.ASCII))
    return "".join(f'"{word}"\n' for word in sorted(words))


def main() -> None:
    for target, sources in (
        (gguf, "model/*.cpp"),
        (safetensors, "model/*.cpp"),
        (tokenizer, "tokenizer/*.cpp"),
        (template, "jinja/*.cpp"),
        (tool_calls, "[cg][hr]a*/**/*.*"),
        (request, "server/**/*.cpp"),
    ):
        folder = Path(sys.argv[1], target.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        folder.with_suffix(".dict").write_text(dictionary(sources))
        for index, seed in enumerate(target()):
            (folder / str(index)).write_bytes(seed)


if __name__ == "__main__":
    main()
