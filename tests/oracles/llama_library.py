"""Runs a GGUF file in libllama.so, which must have its CPU back end linked in."""

import ctypes
import sys
from pathlib import Path
from typing import Any

import numpy as np


class Opaque(ctypes.Structure):
    """Room for a struct that only passes from one call to the next, whatever its version."""

    _fields_ = (("words", ctypes.c_uint64 * 128),)


def last_logits(library: ctypes.CDLL, path: Path, tokens: list[int], vocabulary: int) -> np.ndarray:
    def call(name: str, result: Any, *arguments: object) -> Any:
        function = getattr(library, f"llama_{name}")
        function.restype = result
        return function(*arguments)

    pointer = ctypes.POINTER(ctypes.c_float)
    model = call("model_load_from_file", pointer, bytes(path), call("model_default_params", Opaque))
    if not model:
        sys.exit("llama.cpp cannot load the file")
    context = call("init_from_model", pointer, model, call("context_default_params", Opaque))
    ids = (ctypes.c_int32 * len(tokens))(*tokens)
    if call("decode", ctypes.c_int, context, call("batch_get_one", Opaque, ids, len(tokens))):
        sys.exit("llama.cpp cannot run the file")
    logits = np.array(call("get_logits_ith", pointer, context, -1)[:vocabulary], np.float32)
    call("free", None, context)
    call("model_free", None, model)
    return logits
