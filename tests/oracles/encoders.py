#!/usr/bin/env python3
"""Give tiny vision and embedding models to transformers, and to llama.cpp's converter.

    tests/oracles/encoders.py llama.cpp

Rewrites tests/server/encoders/fixtures/ and tests/image/fixtures/. Needs torch, transformers,
Pillow, ImageMagick and a llama.cpp tree.
"""

import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers as tf
from PIL import Image, ImageOps
from safetensors.numpy import load_file

TESTS = Path(__file__).parents[1]
sys.path += [str(TESTS / "server"), sys.argv[1], f"{sys.argv[1]}/gguf-py"]
tiny = importlib.import_module("tiny_encoders")

ID = {token: 256 + i for i, token in enumerate(tiny.CONTROL)}
SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
SIGLIP = SIZES | {"num_attention_heads": 2, "patch_size": 4, "image_size": 16}
TEXT = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "head_dim": 32,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 2048,
    "vocab_size": 272,
    "pad_token_id": 256,
    "bos_token_id": 257,
    "eos_token_id": 259,
}
SLIDING = TEXT | {"sliding_window": 96, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA4 = SLIDING | {"global_head_dim": 32, "vocab_size_per_layer_input": 272}
WHOLE_IMAGES = {"hidden_size_per_layer_input": 0, "use_bidirectional_attention": "vision"}
HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


def idefics3():
    config = tf.Idefics3Config(
        vision_config=SIGLIP, text_config=TEXT, scale_factor=2, image_token_id=ID["<image>"]
    )
    sizes = {"size": {"longest_edge": 48}, "max_image_size": {"longest_edge": 16}}
    processor = tf.Idefics3ImageProcessorPil(**sizes)
    inputs = processor([pictures()], return_row_col_info=True, return_tensors="pt")
    tile, texts = "<fake_token_around_image>{}" + "<image>" * 4, []
    for rows, columns in zip(inputs.pop("rows")[0], inputs.pop("cols")[0], strict=True):
        lines = [
            "".join(tile.format(f"<row_{r + 1}_col_{c + 1}>") for c in range(columns)) + "\n"
            for r in range(rows)
        ]
        texts.append("".join(lines) + f"\n{tile.format('<global-img>')}<fake_token_around_image>")
    return tf.Idefics3ForConditionalGeneration(config), processor, inputs, "<image>", texts


def gemma3():
    config = tf.Gemma3Config(
        vision_config=SIGLIP | {"image_size": 80, "vision_use_head": False},
        text_config=SLIDING | {"sliding_window": 128},
        mm_tokens_per_image=100,
        image_token_index=ID["<image_soft_token>"],
    )
    processor = tf.Gemma3ImageProcessorPil(size={"height": 80, "width": 80}, image_seq_length=100)
    inputs = {"pixel_values": processor(pictures(), return_tensors="pt").pixel_values}
    text = f"\n\n<start_of_image>{'<image_soft_token>' * 100}<end_of_image>\n\n"
    model = tf.Gemma3ForConditionalGeneration(config)
    return model, processor, inputs, "<start_of_image>", [text, text]


def with_gemma4_images(model, **patches):
    processor = tf.Gemma4ImageProcessorPil(max_soft_tokens=70, **patches)
    inputs = processor(pictures(), return_tensors="pt")
    texts = [f"<|image>{'<|image|>' * n}<image|>" for n in inputs.pop("num_soft_tokens_per_image")]
    return model, processor, inputs, "<|image|>", texts


def gemma4(text=WHOLE_IMAGES, **vision):
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
    config = tf.Gemma4Config(
        vision_config=SIZES | heads | {"patch_size": 4, "position_embedding_size": 210} | vision,
        text_config=GEMMA4 | text,
        image_token_id=ID["<|image|>"],
    )
    return with_gemma4_images(tf.Gemma4ForConditionalGeneration(config), patch_size=4)


def gemma4_unified():
    sizes = {"mm_embed_dim": 16, "output_proj_dims": 16, "mm_posemb_size": 70}
    config = tf.Gemma4UnifiedConfig(
        vision_config=sizes | {"patch_size": 2},
        audio_config={"audio_embed_dim": 16},
        text_config=GEMMA4 | WHOLE_IMAGES,
        image_token_id=ID["<|image|>"],
    )
    # Its own processor, which needs torchvision, joins 3 x 3 patches into these.
    model = tf.Gemma4UnifiedForConditionalGeneration(config)
    return with_gemma4_images(model, patch_size=6, pooling_kernel_size=1)


def qwen3_5():
    rope = {"rope_type": "default", "rope_theta": 100, "partial_rotary_factor": 0.5}
    text = TEXT | {
        "linear_num_key_heads": 1,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "layer_types": ["linear_attention", "full_attention"],
        "rope_parameters": rope | {"mrope_section": [4, 2, 2], "mrope_interleaved": True},
    }
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 24, "num_heads": 2}
    config = tf.Qwen3_5Config(
        vision_config=vision
        | {"patch_size": 4, "out_hidden_size": 32, "num_position_embeddings": 25},
        text_config=text,
        image_token_id=ID["<|image_pad|>"],
        vision_start_token_id=ID["<|vision_start|>"],
    )
    size = {"shortest_edge": 64 * 64, "longest_edge": 4096 * 64}
    processor = tf.Qwen2VLImageProcessorPil(patch_size=4, size=size, **HALF)
    inputs = processor(pictures(), return_tensors="pt")
    span = "<|vision_start|>{}<|vision_end|>".format
    texts = [span("<|image_pad|>" * int(grid.prod() // 4)) for grid in inputs["image_grid_thw"]]
    model = tf.Qwen3_5ForConditionalGeneration(config)
    return model, processor, inputs, span("<|image_pad|>"), texts


def pictures():
    return [Image.fromarray(pixels) for pixels in tiny.PICTURES]


def reloaded(model, folder, case):
    """Notes the model's files in `case`, and gives it the weights that the tests will."""
    model.save_pretrained(folder)
    case["files"]["config.json"] = json.loads((folder / "config.json").read_text())
    # The published Gemma 3 has SigLIP a level further down.
    tower = "vision_tower." + "vision_model." * (model.config.model_type == "gemma3")
    tensors = load_file(folder / "model.safetensors")
    case["shapes"] = {k.replace("vision_tower.", tower): list(v.shape) for k, v in tensors.items()}
    tiny.write_folder(folder, case)
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    return type(model).from_pretrained(folder, attn_implementation="eager").eval(), tokenizer


def convert(folder, model, name, mmproj):
    """Runs the converter as it is, except that it need not know the tokenizer by its hash."""
    conversion, gguf = importlib.import_module("conversion"), importlib.import_module("gguf")
    converter = conversion.get_model_class(type(model).__name__, mmproj=mmproj)
    converter.get_vocab_base_pre = lambda *_: "default"
    output = tiny.FIXTURES / f"{name}.gguf"
    converter(folder, gguf.LlamaFileType.ALL_F32, output, model_name=name).write()


def vision_case(name, folder, model, processor, inputs, placeholder, texts):
    settings = json.loads(processor.to_json_string())
    case = {"files": {"preprocessor_config.json": settings}, "placeholder": placeholder}
    model, tokenizer = reloaded(model, folder, case)
    content = "".join(a + b for a, b in zip(tiny.AROUND, [*texts, ""], strict=True))
    prompt = f"<|im_start|>user\n{content}<|im_end|><|im_start|>assistant\n"
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    kinds = "token_type_ids" if name == "gemma3" else "mm_token_type_ids"
    extra = {} if name == "idefics3" else {kinds: (ids == model.config.image_token_id).long()}
    best = model(input_ids=ids, **inputs, **extra).logits[0, -1].log_softmax(-1).topk(10)
    convert(folder, model, name, mmproj=True)
    expected = {"tokens": best.indices.tolist(), "logprobs": rounded(best.values)}
    return case | expected | {"prompt_tokens": ids.shape[1]}


def embedding_case(name, folder, model, pooling):
    case = {"files": {}}
    if pooling:
        modules = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
        case["files"] = {
            "modules.json": [
                {"type": f"sentence_transformers.models.{kind}", "path": path}
                for kind, path in modules.items()
            ],
            "1_Pooling/config.json": {
                f"pooling_mode_{mode}": mode == pooling
                for mode in ("mean_tokens", "cls_token", "lasttoken")
            },
        }
    model, tokenizer = reloaded(model, folder, case)
    case["expected"] = []
    for text in tiny.TEXTS:
        if pooling:
            states = model(tokenizer(text, return_tensors="pt").input_ids).last_hidden_state[0]
            vector = {"cls_token": states[0], "lasttoken": states[-1]}.get(pooling, states.mean(0))
            case["expected"].append(rounded(vector / vector.norm()))
        else:
            pair = tokenizer(
                [tiny.TEXTS[0]], [text], return_tensors="pt", return_token_type_ids=True
            )
            case["expected"] += rounded(model(**pair).logits[0])
    if name in ("bert", "reranker"):
        convert(folder, model, name, mmproj=False)
    return case


def rounded(values):
    return [round(value, 5) for value in values.tolist()]


def write_images(folder):
    """Files of each kind, and beside each its pixels as Pillow gives them, as a PPM file."""
    folder.mkdir(exist_ok=True)
    rgb = Image.fromarray(tiny.picture(13, 7))
    rgba = Image.merge("RGBA", [*rgb.split(), rgb.getchannel("G").rotate(180)])

    def save(image, name, orientation=None, **options):
        if orientation:
            options["exif"] = Image.Exif()
            options["exif"][0x0112] = orientation
        image.save(folder / name, **options)
        save_pixels(name)

    def save_pixels(name):
        upright = ImageOps.exif_transpose(Image.open(folder / name)).convert("RGBA")
        white = Image.new("RGBA", upright.size, "white")
        Image.alpha_composite(white, upright).convert("RGB").save(folder / f"{name}.ppm")

    for orientation in range(1, 9):
        save(rgb, f"turned{orientation}.png", orientation)
    save(rgb, "turned.jpg", 6, progressive=True)
    save(rgb, "turned.webp", 8)
    save(rgb.convert("L"), "grey.jpg")
    save(rgb.convert("CMYK"), "cmyk.jpg")
    save(rgba, "alpha.png")
    save(rgba, "alpha.webp", lossless=True)
    save(rgb.quantize(16), "palette.png", transparency=3)
    # Pillow writes neither interlaced files nor colours of 16 bits.
    deep = ["-strip", "-interlace", "PNG", f"PNG64:{folder}/interlaced16.png"]
    subprocess.run(["convert", folder / "alpha.png", *deep], check=True)
    save_pixels("interlaced16.png")
    for resampling in (1, 2, 3):
        for width, height in ((5, 3), (20, 9)):
            resized = rgb.resize((width, height), resampling)
            resized.save(folder / f"resized{resampling}_{width}x{height}.ppm")


def main():
    torch.set_grad_enabled(False)
    bert = SIZES | {"num_attention_heads": 2, "vocab_size": len(tiny.WORDS)}
    bert |= {"max_position_embeddings": 200}
    edge = {"text": {"hidden_size_per_layer_input": 8}, "use_clipped_linears": True}
    vision = {
        "idefics3": idefics3(),
        "gemma3": gemma3(),
        "gemma4": gemma4(standardize=True),
        "gemma4_edge": gemma4(**edge),
        "gemma4_unified": gemma4_unified(),
        "qwen3_5": qwen3_5(),
    }
    embedding = {
        "bert": (tf.BertModel(tf.BertConfig(**bert)), "mean_tokens"),
        "bert_cls": (tf.BertModel(tf.BertConfig(**bert)), "cls_token"),
        "reranker": (tf.BertForSequenceClassification(tf.BertConfig(**bert, num_labels=1)), None),
        "qwen3_last": (tf.Qwen3Model(tf.Qwen3Config(**TEXT)), "lasttoken"),
        "qwen3_mean": (tf.Qwen3Model(tf.Qwen3Config(**TEXT)), "mean_tokens"),
    }
    lines = []
    for make, models in ((vision_case, vision), (embedding_case, embedding)):
        for name, parts in models.items():
            with tempfile.TemporaryDirectory() as folder:
                lines.append(f'"{name}": {json.dumps(make(name, Path(folder), *parts))}')
    (tiny.FIXTURES / "cases.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    write_images(TESTS / "image/fixtures")


if __name__ == "__main__":
    main()
