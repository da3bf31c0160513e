#!/usr/bin/env python3
"""Compare thinbit's logits on a GGUF file with those of transformers on the same weights.

The reference runs in float32 on the file's dequantised weights, so what is measured is the
engine's arithmetic and not the loss from quantising. Every position of consecutive windows of
the text counts. The bar: perplexity within 0.5% of the reference's, and a mean KL divergence of
at most 0.002 or 1.5 times a peer engine's, whichever is larger. The exit status is 1 if a device
misses it.

    accuracy.py model-q4_0.gguf FOLDER_WITH_CONFIG_JSON --device cpu cuda

Needs torch, transformers, gguf and numpy.
"""

import argparse
import itertools
import json
import math
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

KL_FLOOR = 0.002
KL_OVER_PEER = 1.5
PERPLEXITY_TOLERANCE = 0.005
ADJACENT_PAIRS = ("llama", "granite", "granitemoe")  # whose RoPE pairs neighbours in GGUF


@dataclass(frozen=True)
class Score:
    kl: float
    perplexity: float
    perplexity_change: float  # relative to the reference's
    same_top: float  # share of positions where both rank the same token first

    def __str__(self) -> str:
        return (
            f"mean KL {self.kl:.6f}  perplexity {self.perplexity:.4f} "
            f"({self.perplexity_change:+.3%})  same top token {self.same_top:.2%}"
        )


def pair_by_halves(weights: torch.Tensor, heads: int) -> torch.Tensor:
    """Undoes the reordering of query and key rows that a GGUF llama has for its RoPE."""
    return weights.unflatten(0, (heads, -1, 2)).transpose(1, 2).reshape(weights.shape)


def reference_model(path: Path, config_folder: Path) -> torch.nn.Module:
    config = AutoConfig.from_pretrained(config_folder)
    model: torch.nn.Module = AutoModelForCausalLM.from_config(config).float().eval()
    reader = gguf.GGUFReader(path)
    tensors = {tensor.name: tensor for tensor in reader.tensors}
    family = reader.fields["general.architecture"].contents()
    families = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}
    names = gguf.get_tensor_name_map(families[family], len(tensors))
    reordered = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}

    def take(name: str) -> torch.Tensor:
        tensor = tensors.pop(name)
        return torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))

    for name, parameter in model.named_parameters():
        if parameter.dim() == 3:  # the experts, with each one's gate rows before its up rows
            kinds = ["gate", "up"] if re.search("gate_up_proj|input_linear", name) else ["down"]
            if (stem := f"blk.{name.split('.')[2]}.ffn_") + "gate_up_exps.weight" in tensors:
                kinds = ["_".join(kinds)]
            values = torch.cat([take(f"{stem}{kind}_exps.weight") for kind in kinds], dim=1)
        else:
            values = take(str(names.get_name(name, try_suffixes=(".weight", ".bias"))))
        if family in ADJACENT_PAIRS and (heads := reordered.get(name.split(".")[-2])):
            values = pair_by_halves(values, heads)
        parameter.copy_(values.view_as(parameter))
    if unused := tensors.keys() - {"rope_freqs.weight"}:
        sys.exit(f"{config_folder} describes another model: it has no place for {min(unused)}")
    return model


def tokenize(args: argparse.Namespace) -> torch.Tensor:
    """The start of the text, as [window][position]. Any BOS takes each window's first place."""
    command = [args.thinbit, "tokenize", "-m", args.model, "-f", args.text]
    tokens = json.loads(subprocess.check_output(command))
    if len(tokens) < args.windows * args.window:
        sys.exit(f"{args.text} has only {len(tokens)} tokens")
    windows = torch.tensor(tokens[: args.windows * args.window]).view(args.windows, args.window)
    if tokens != json.loads(subprocess.check_output([*command, "--no-bos"])):
        windows[:, 0] = tokens[0]
    return windows


def save_logits(args: argparse.Namespace, device: str, batch: int, path: Path) -> None:
    command = [args.thinbit, "perplexity", "-m", args.model, "-f", args.text, "--device", device]
    command += ["-c", str(args.window), "--chunks", str(args.windows), "--save-logits", path]
    command += ["-b", str(batch)]
    subprocess.run(command, check=True, stdout=sys.stderr)


def score(path: Path, reference: list[torch.Tensor], tokens: torch.Tensor) -> Score:
    shape = (len(reference), *reference[0].shape)
    if path.stat().st_size != 4 * math.prod(shape):
        sys.exit(f"{path} does not hold float32 logits of shape {shape}")
    kl = loss = reference_loss = same_top = 0.0
    for logits, expected, window in zip(
        np.memmap(path, "<f4", "r", shape=shape), reference, tokens, strict=True
    ):
        log_p = expected.double().log_softmax(-1)
        log_q = torch.tensor(logits).double().log_softmax(-1)
        kl += (log_p.exp() * (log_p - log_q)).sum(-1).mean().item()
        reference_loss -= log_p[:-1].gather(1, window[1:, None]).mean().item()
        loss -= log_q[:-1].gather(1, window[1:, None]).mean().item()
        same_top += (log_p.argmax(-1) == log_q.argmax(-1)).double().mean().item()
    n = len(reference)
    return Score(kl / n, math.exp(loss / n), math.expm1((loss - reference_loss) / n), same_top / n)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("config", type=Path, help="the folder with the model's config.json")
    parser.add_argument("--text", type=Path, default="/usr/share/common-licenses/GPL-3")
    parser.add_argument("--thinbit", default="build/thinbit")
    parser.add_argument("--device", nargs="+", action="extend", help="default: auto")
    parser.add_argument(
        "--batch", type=int, nargs="+", default=[512], help="sizes, which decide the GPU's kernels"
    )
    parser.add_argument("--window", type=int, default=512, help="tokens in a window")
    parser.add_argument("--windows", type=int, default=8)
    peer = parser.add_mutually_exclusive_group()
    peer.add_argument(
        "--peer-logits",
        type=Path,
        help="a peer's logits for the same tokens: float32 [window][position][vocabulary]",
    )
    peer.add_argument("--peer-kl", type=float, default=0, help="a peer's mean KL, measured before")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    torch.set_grad_enabled(False)
    tokens = tokenize(args)
    model = reference_model(args.model, args.config)
    reference = [model(window[None]).logits[0] for window in tokens]

    peer_kl = args.peer_kl
    if args.peer_logits:
        peer = score(args.peer_logits, reference, tokens)
        print(f"{'peer':16}{peer}", flush=True)
        peer_kl = peer.kl
    kl_limit = max(KL_FLOOR, KL_OVER_PEER * peer_kl)

    status = 0
    for device, batch in itertools.product(args.device or ["auto"], args.batch):
        with tempfile.TemporaryDirectory() as folder:
            save_logits(args, device, batch, path := Path(folder, "logits"))
            result = score(path, reference, tokens)
        passed = result.kl <= kl_limit and abs(result.perplexity_change) <= PERPLEXITY_TOLERANCE
        verdict = "passes" if passed else "FAILS"
        print(f"{device:8}-b {batch:<5}{result}  {verdict} (KL limit {kl_limit:.6f})", flush=True)
        status |= not passed
    return status


if __name__ == "__main__":
    sys.exit(main())
