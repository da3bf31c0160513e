#!/usr/bin/env python3
"""Ask transformers, in float32, for the logits of the tiny models in tests/model/logit_cases.cpp.

    cmake --build build --target write_logit_cases
    tests/oracles/logits.py build/tests/write_logit_cases

Rewrites tests/model/fixtures/logits.safetensors. Needs torch, accelerate and transformers 5.27.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    MuseGlimmerConfig,
    MuseGlimmerForConditionalGeneration,
)
from transformers.models.gpt_neox import modeling_gpt_neox
from transformers.models.qwen3 import modeling_qwen3

FIXTURE = Path(__file__).parents[1] / "model/fixtures/logits.safetensors"
NEAR_TIE = 0.1  # of the logits' deviation; int8 activations move them by about 0.02
HARMLESS_WEIGHT = 0.003


def load_muse_glimmer(folder: Path, config: Any) -> Any:
    """Only the class with a vision tower has a head."""
    whole = MuseGlimmerConfig(
        text_config=config,
        vision_config={"num_hidden_layers": 1},
        out_hidden_size=8,
        projector_hidden_size=8,
    )
    model = MuseGlimmerForConditionalGeneration(whole).eval()
    weights = load_file(folder / "model.safetensors")
    model.lm_head.load_state_dict({"weight": weights.pop("lm_head.weight")})
    model.model.language_model.load_state_dict(
        {name.removeprefix("model."): tensor for name, tensor in weights.items()}
    )
    return model


def load(folder: Path) -> Any:
    """The model, with the three settings that transformers' Qwen3 would ignore put into effect."""
    config = AutoConfig.from_pretrained(folder)
    if config.model_type == "muse_glimmer_text":
        return load_muse_glimmer(folder, config)
    rope = config.rope_parameters
    if "partial_rotary_factor" in rope:  # honoured only when there is some scaling
        rope |= {"rope_type": "linear", "factor": 1.0}
    if hasattr(config, "quantization_config"):
        config.quantization_config["dequantize"] = True
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, config=config, dtype=torch.float32, output_loading_info=True
    )
    if report["missing_keys"] or report["unexpected_keys"]:
        sys.exit(f"{folder.name}: {report}")
    model = model.float()  # MXFP4 is unpacked to bfloat16, which holds it exactly

    # As the YaRN authors' code defines them.
    rotary = model.model.rotary_emb
    if "attn_factor" in rope:
        rotary.attention_scaling *= rope["attn_factor"]
    if "extrapolation_factor" in rope:
        slowed = rotary.compute_default_rope_parameters(config)[0] / rope["factor"]
        rotary.inv_freq = torch.lerp(slowed, rotary.inv_freq, rope["extrapolation_factor"])
    return model


def router_logits_of(router: Any, x: torch.Tensor) -> torch.Tensor:
    logits: torch.Tensor = x @ next(router.parameters()).T
    return logits if getattr(router, "bias", None) is None else logits + router.bias


def check_routing(name: str, model: Any, tokens: list[int], probed: list[int]) -> None:
    """Exits if a back end's rounding could swap an expert that matters to the probed logits."""
    router_logits = []
    hooks = [
        module.register_forward_pre_hook(
            lambda router, inputs: router_logits.append(router_logits_of(router, inputs[0]))
        )
        for path, module in model.named_modules()
        if path.endswith(("mlp.gate", "moe.router", "mlp.router", "router.proj"))
    ]
    model(torch.tensor([tokens]))
    for hook in hooks:
        hook.remove()
    for layer, logits in enumerate(router_logits):
        used = getattr(model.config, "top_k_experts", None) or model.config.num_experts_per_tok
        ranked = logits.sort(descending=True).values
        is_near_tie = ranked[:, used - 1] - ranked[:, used] < NEAR_TIE * logits.std()
        at_stake = is_near_tie * ranked[:, :used].softmax(-1)[:, -1]
        # A swap elsewhere reaches them only through later layers, as one position among many.
        reach = torch.full_like(at_stake, 0.05 if layer + 1 < len(router_logits) else 0)
        reach[probed] = 1
        if (worst := (at_stake * reach).max()) > HARMLESS_WEIGHT:
            sys.exit(f"{name}: a near tie in layer {layer} moves {worst:.4f}; choose another seed")


def main() -> None:
    torch.set_grad_enabled(False)
    # The same rotation, but able to leave the end of a head alone.
    modeling_qwen3.apply_rotary_pos_emb = modeling_gpt_neox.apply_rotary_pos_emb
    logits = {}
    with tempfile.TemporaryDirectory() as cases:
        probe = json.loads(subprocess.check_output([sys.argv[1], cases]))
        for config in sorted(Path(cases).glob("*/config.json")):
            if config.parent.name.startswith("maple"):  # see llama_cpp_families.py
                continue
            model = load(config.parent)
            check_routing(config.parent.name, model, probe["tokens"], probe["positions"])
            output = model(torch.tensor([probe["tokens"]]))
            logits[config.parent.name] = output.logits[0, probe["positions"]]
    save_file(logits, FIXTURE)


if __name__ == "__main__":
    main()
