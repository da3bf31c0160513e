#!/usr/bin/env python3
"""Ask llama.cpp for the logits of generated qwen35-tiny files, for tests/cli/test_hybrid.py.

    tests/oracles/llama_cpp_hybrids.py llama.cpp/build/bin/libllama.so

Rewrites tests/cli/fixtures/hybrids.npz. Needs numpy, and a llama.cpp that knows Q2_0 and
prism.hadamard, built with its CPU back end linked in.
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
VOCABULARY = 1021
TOKENS = [(i * 37 + 5) % VOCABULARY for i in range(70)]
# What follows the shape on synth_gguf.py's command line.
CASES = [
    "f32",
    "q1_0",
    "q4_k_m",
    "q2_0 --draft",
    "f32 --rotation 256",
    "f16 --rotation 128 --tied --ungrouped",
    "q2_0 --rotation 256 --ssm-gates bf16",
]


class Opaque(ctypes.Structure):
    """Room for a struct that only passes from one call to the next, whatever its version."""

    _fields_ = (("words", ctypes.c_uint64 * 128),)


def last_logits(library: ctypes.CDLL, path: Path) -> np.ndarray:
    def call(name: str, result: Any, *arguments: object) -> Any:
        function = getattr(library, f"llama_{name}")
        function.restype = result
        return function(*arguments)

    pointer = ctypes.POINTER(ctypes.c_float)
    model = call("model_load_from_file", pointer, bytes(path), call("model_default_params", Opaque))
    if not model:
        sys.exit("llama.cpp cannot load the file")
    context = call("init_from_model", pointer, model, call("context_default_params", Opaque))
    tokens = (ctypes.c_int32 * len(TOKENS))(*TOKENS)
    if call("decode", ctypes.c_int, context, call("batch_get_one", Opaque, tokens, len(TOKENS))):
        sys.exit("llama.cpp cannot run the file")
    logits = np.array(call("get_logits_ith", pointer, context, -1)[:VOCABULARY], np.float32)
    call("free", None, context)
    call("model_free", None, model)
    return logits


def main() -> None:
    library = ctypes.CDLL(sys.argv[1])
    library.llama_backend_init()
    answers: dict[str, Any] = {"tokens": np.array(TOKENS)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        for case in CASES:
            command = [sys.executable, str(ROOT / "bench/synth_gguf.py"), "qwen35-tiny"]
            subprocess.run([*command, *case.split(), path], check=True)
            answers[case] = last_logits(library, path)
    np.savez(ROOT / "tests/cli/fixtures/hybrids.npz", **answers)


if __name__ == "__main__":
    main()
