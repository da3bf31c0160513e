#!/usr/bin/env python3
"""Time a vision encoder and an embedding model on the GPU, beside transformers in fp16.

    cmake --build build --target thinbit_library encode_image_bench
    PYTHONPATH=python bench/encoders.py all-MiniLM-L6-v2

The vision encoder has the shape of Qwen3.5-27B's, and random weights. Needs torch, transformers
and sentence-transformers.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import thinbit
import torch
import transformers
from embeddings import sentences
from PIL import Image
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer

VISION = {
    "depth": 27,
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "num_heads": 16,
    "patch_size": 16,
    "num_position_embeddings": 2304,
    "out_hidden_size": 5120,
}
SIDE = 1024
SENTENCES = 10_000


def report(name: str, milliseconds: float) -> None:
    print(f"  {name:<64}{milliseconds:9.2f} ms", flush=True)


def median_milliseconds(work: Callable[[], object], runs: int) -> float:
    """The first run warms up."""
    times = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[1:])


def report_agreement(ours: np.ndarray, theirs: np.ndarray) -> None:
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    print(f"  least cosine between the two: {((ours * theirs).sum(axis=1) / lengths).min():.6f}")


def time_image(program: Path, folder: Path) -> None:
    config = transformers.Qwen3_5Config(vision_config=VISION)
    with torch.device("cuda"):
        model = transformers.AutoModel.from_config(config.vision_config, dtype=torch.float16).eval()
    processor = transformers.Qwen2VLImageProcessor(
        patch_size=VISION["patch_size"],
        size={"shortest_edge": 65_536, "longest_edge": 16_777_216},
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    )
    config.save_pretrained(folder)
    processor.save_pretrained(folder)
    weights = {f"model.visual.{name}": tensor for name, tensor in model.state_dict().items()}
    save_file(weights, folder / "model.safetensors")
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8))
    image.save(folder / "image.png")

    def prepare() -> tuple[torch.Tensor, torch.Tensor]:
        inputs = processor([image], return_tensors="pt")
        return inputs.pixel_values.cuda().half(), inputs.image_grid_thw.cuda()

    print(f"A {SIDE} x {SIDE} image; transformers attends by {model.config._attn_implementation}")
    inputs = prepare()
    report("transformers, from patches on the GPU to rows on the GPU",
           median_milliseconds(lambda: model(*inputs), 15))  # fmt: skip
    report("transformers, with its processor", median_milliseconds(lambda: model(*prepare()), 15))
    command: list[str | Path] = [program, folder, folder / "image.png", "cuda", folder / "rows"]
    ours = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    report("thinbit, from pixels on the host to rows on the host", ours["median"])
    print(f"  thinbit takes {ours['bytes'] / 1e9:.2f} GB of the card; its kernels, one at a time:")
    for name, milliseconds in sorted(ours["kernels"].items(), key=lambda item: -item[1]):
        report(f"    {name}", milliseconds)
    theirs = model(*inputs).pooler_output.float().cpu().numpy()
    report_agreement(np.fromfile(folder / "rows", np.float32).reshape(theirs.shape), theirs)


def time_sentences(folder: Path) -> None:
    texts = sentences(SENTENCES)
    theirs = SentenceTransformer(str(folder), device="cuda").half()
    tokens = sum(map(len, theirs.tokenizer(texts).input_ids))
    print(f"{SENTENCES} sentences of {tokens} tokens, from texts to vectors on the host")
    for batch_size in (32, 256, 1024, 4096):
        encode = partial(theirs.encode, texts, batch_size=batch_size)
        runs = 1 if batch_size == 32 else 3
        report(f"sentence-transformers, batches of {batch_size}", median_milliseconds(encode, runs))
    with thinbit.Embedder(folder, device="cuda") as ours:
        report(f"thinbit on {ours.device}", median_milliseconds(lambda: ours.embed(texts), 5))
        report_agreement(np.array(ours.embed(texts)), encode().astype(np.float32))


def with_random_weights(source: Path, folder: Path) -> Path:
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    config = transformers.AutoConfig.from_pretrained(folder)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("embedder", type=Path, help="a folder of sentence-transformers")
    parser.add_argument("--random-weights", action="store_true", help="in place of the embedder's")
    parser.add_argument("--program", type=Path, default="build/encode_image_bench")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}")
    with tempfile.TemporaryDirectory() as name:
        time_image(options.program, Path(name))
        folder = options.embedder
        if options.random_weights:
            folder = with_random_weights(folder, Path(name) / "embedder")
        time_sentences(folder)


if __name__ == "__main__":
    main()
