#!/usr/bin/env python3
"""Give the tiny models of tests/model/family_cases.cpp to llama.cpp and its converter.

    cmake --build build --target write_logit_cases
    tests/oracles/llama_cpp_families.py build/tests/write_logit_cases llama.cpp libllama.so

Rewrites tests/model/fixtures/converted/, and maple_logits.safetensors beside it, since transformers
has no Maple. Needs what logits.py needs, and a llama.cpp tree that knows Maple and Muse Glimmer.
"""

import ctypes
import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from llama_library import last_logits
from safetensors.numpy import save_file
from transformers import AutoConfig

FIXTURES = Path(__file__).parents[1] / "model/fixtures"
CLASSES = {
    "gemma3_text": "Gemma3ForCausalLM",
    "gemma4_text": "Gemma4ForCausalLM",
    "gpt_oss": "GptOssForCausalLM",
    "ministral3": "Ministral3ForCausalLM",
    "muse_glimmer_text": "MuseGlimmerForConditionalGeneration",
    "maple": "MapleForCausalLM",
}


def convert(folder: Path, output: Path, file_type: str) -> None:
    """Runs the converter as it is, except that the folder has no tokenizer for it to read."""
    conversion, gguf = importlib.import_module("conversion"), importlib.import_module("gguf")
    config = json.loads((folder / "config.json").read_text())
    if config["model_type"] != "maple":  # with the defaults, as transformers would save it
        config = AutoConfig.from_pretrained(folder).to_dict()
    name = CLASSES[config["model_type"]]
    (folder / "config.json").write_text(json.dumps(config | {"architectures": [name]}))
    # Gemma's converter cuts the embedding table to this length.
    tokens = {"model": {"vocab": [""] * config["vocab_size"]}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokens))

    model = conversion.get_model_class(name)(folder, gguf.LlamaFileType[file_type], output)
    model = getattr(model, "impl", model)
    model.set_vocab = lambda: model.gguf_writer.add_tokenizer_model("none")
    model.write()


def main() -> None:
    writer, tree, library_path = sys.argv[1:]
    sys.path[:0] = [tree, f"{tree}/gguf-py"]
    library = ctypes.CDLL(library_path)
    library.llama_backend_init()
    maple = {}
    (FIXTURES / "converted").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as cases:
        probe = json.loads(subprocess.check_output([writer, cases]))
        for folder in sorted(Path(cases).glob("*_converted")):
            convert(folder, FIXTURES / f"converted/{folder.name}.gguf", "MOSTLY_BF16")
        for config in sorted(Path(cases).glob("maple*/config.json")):
            path = Path(cases) / "floats.gguf"
            convert(config.parent, path, "ALL_F32")
            size = json.loads(config.read_text())["vocab_size"]
            prompts = [probe["tokens"][: position + 1] for position in probe["positions"]]
            maple[config.parent.name] = np.stack(
                [last_logits(library, path, prompt, size) for prompt in prompts]
            )
    save_file(maple, FIXTURES / "maple_logits.safetensors")


if __name__ == "__main__":
    main()
