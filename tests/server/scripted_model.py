"""A real model file that says what a test wants, whatever it is asked.

Its layer adds nothing, so each token follows from the one before alone: every piece of the script
is a token that leads to the next, and any other token leads to the first.
"""

from dataclasses import replace

import numpy as np
import synth_gguf

END_TOKEN = 258
FIRST_PIECE = 260


def chop(text, size=5):
    """Into pieces that split tags and characters. None is one byte, which has a token already."""
    data = text.encode()
    starts = range(0, len(data) - 1, size)
    return [data[start : start + size] for start in starts[:-1]] + [data[starts[-1] :]]


def write_scripted_model(path, pieces, template, endless=False):
    shape = replace(synth_gguf.SHAPES["qwen3-tiny"], layers=1, vocab=FIRST_PIECE + len(pieces))
    keys = synth_gguf.metadata("scripted", shape) | {"tokenizer.chat_template": template}
    tokens = keys["tokenizer.ggml.tokens"]
    tokens[FIRST_PIECE:] = ["".join(tokens[byte] for byte in piece) for piece in pieces]

    table = list(synth_gguf.tensors(shape, "f16"))
    data = {t.name: np.zeros(t.dims[::-1], "<f2" if t.format == "f16" else "<f4") for t in table}
    data["output_norm.weight"][:] = 1
    data["token_embd.weight"][:FIRST_PIECE, 0] = 1
    for i in range(len(pieces)):
        data["token_embd.weight"][FIRST_PIECE + i, i + 1] = 1
        data["output.weight"][FIRST_PIECE + i, i] = 3
    data["output.weight"][FIRST_PIECE if endless else END_TOKEN, len(pieces)] = 3
    synth_gguf.write(str(path), keys, table, data.values())
