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
from llama_library import last_logits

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


def main() -> None:
    library = ctypes.CDLL(sys.argv[1])
    library.llama_backend_init()
    answers: dict[str, Any] = {"tokens": np.array(TOKENS)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        for case in CASES:
            command = [sys.executable, str(ROOT / "bench/synth_gguf.py"), "qwen35-tiny"]
            subprocess.run([*command, *case.split(), path], check=True)
            answers[case] = last_logits(library, path, TOKENS, VOCABULARY)
    np.savez(ROOT / "tests/cli/fixtures/hybrids.npz", **answers)


if __name__ == "__main__":
    main()
