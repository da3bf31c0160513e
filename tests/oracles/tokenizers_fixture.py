"""Asks Hugging Face `tokenizers` for the ids in tests/tokenizer/fixtures/tokenizers.json.

Two tiny vocabularies are each put behind the pipelines that real model families publish. They are
trained on unsplit text, so that merges reach across word boundaries and a wrong boundary shows.
"""

import argparse
import json
import random
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

Json = dict[str, Any]

FIXTURE = Path(__file__).parents[1] / "tokenizer" / "fixtures" / "tokenizers.json"

TEXTS = [
    "",
    " ",
    "Hello world",
    " Hello  world!   ",
    "I'm sure they'LL say it's 'odd'; we'VE, he'\u017f",
    "pi is 3.14159, in 2024 or 1234567 \u00bd\u0663\u2167",
    "if (x) {\r\n\treturn;\n\n}\n  \n  end\n",
    "a\u00a0 b \u0085c \u180e\u180ed \u2028e\u3000 \u200bf \x1c\x0b g\x00",
    "caf\u00e9 cafe\u0301 \u212b a\u0307\u0323 \u1100\u1161\u11a8 \uac00\u11a7 \u0958",
    "\u4f60\u597d\u3002\U0001f469\u200d\U0001f680 \u2581x\u2581\u2581",
    "q\u0301x q\u0301x !\u0301!\u0301 q\u0301x !\u0301",
    "<s>user\nHello</s> <s> world </s></s>",
    "a<think>b <think> <|im_end|> <|im_end <<s>",
    "x \u3000<pad> \n y<pad>",
]
FRAGMENTS = [
    *("Hello", "world", "a", "I", "'s", "'LL", "'", "1", "234", ".", "!", "e\u0301", "\u4f60"),
    *(" ", " ", "  ", "\n", "\r\n", "\t", "\u00a0", "\u2581", "\U0001f680"),
    *("<s>", "</s>", "<think>", "<pad>", "<|im_end|>"),
]

CONTROL = ["<unk>", "<s>", "</s>", "<|im_end|>", "<pad>"]
SPACE = "\u2581"


def split(digits: str, marks: str = "") -> Json:
    regex = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?"
        + (rf"[\p{{L}}{marks}]+|" if marks else r"\p{L}+|")
        + digits
        + rf"| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": False}


def split_by_case(digits: str, contraction: str = "") -> Json:
    lead = r"[^\r\n\p{L}\p{N}]?"
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    regex = (
        f"{lead}{upper}*{lower}+{contraction}|{lead}{upper}+{lower}*{contraction}|{digits}"
        + r"| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return split(digits) | {"pattern": {"Regex": regex}}


def byte_level(*before: Json, use_regex: bool) -> Json:
    step = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": use_regex,
    }
    return {"type": "Sequence", "pretokenizers": [*before, step]} if before else step


def metaspace(scheme: str, *, splits: bool) -> Json:
    return {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": scheme, "split": splits}


def bos_first() -> Json:
    bos = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [bos, first],
        "pair": [bos, first, bos, second],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
    }


def families() -> dict[str, tuple[str, Json]]:
    """For each family, a vocabulary and a JSON merge patch to its tokenizer.json."""
    legacy = {
        "normalizer": {
            "type": "Sequence",
            "normalizers": [
                {"type": "Prepend", "prepend": SPACE},
                {"type": "Replace", "pattern": {"String": " "}, "content": SPACE},
            ],
        },
        "post_processor": bos_first(),
    }
    digits = {"type": "Digits", "individual_digits": True}
    llama3 = {
        "pre_tokenizer": byte_level(split(r"\p{N}{1,3}"), use_regex=False),
        "post_processor": {
            "type": "Sequence",
            "processors": [byte_level(use_regex=True), bos_first()],
        },
        "model": {"ignore_merges": True},
    }
    qwen2 = {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": byte_level(split(r"\p{N}"), use_regex=False),
    }
    qwen35 = qwen2 | {"pre_tokenizer": byte_level(split(r"\p{N}", r"\p{M}"), use_regex=False)}
    tekken = llama3 | {"pre_tokenizer": byte_level(split_by_case(r"\p{N}"), use_regex=False)}
    gpt_4o = split_by_case(r"\p{N}{1,3}", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?")
    mistral = {"pre_tokenizer": metaspace("first", splits=False), "post_processor": bos_first()}
    at_spaces = {"pattern": {"String": " "}, "behavior": "MergedWithPrevious"}
    gemma = {
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": SPACE},
        "pre_tokenizer": split("") | at_spaces,
        "post_processor": bos_first(),
    }
    return {
        "gpt-2": ("bytes", {"pre_tokenizer": byte_level(use_regex=True)}),
        "smollm": ("bytes", {"pre_tokenizer": byte_level(digits, use_regex=True)}),
        "qwen2": ("bytes", qwen2),
        "qwen35": ("bytes", qwen35),
        "llama-bpe": ("bytes", llama3),
        "tekken": ("bytes", tekken),
        "gpt-4o": ("bytes", {"pre_tokenizer": byte_level(gpt_4o, use_regex=False)}),
        "llama2": ("pieces", legacy),
        "llama2-normalized-tokens": ("pieces", {**legacy, "added_tokens": added_tokens(odd=True)}),
        "mistral": ("pieces", mistral),
        "gemma": ("pieces", gemma),
        "metaspace-split": (
            "pieces",
            {"pre_tokenizer": metaspace("always", splits=True), "model": {"byte_fallback": False}},
        ),
    }


def added_tokens(*, odd: bool) -> list[Json]:
    """With `odd`, <pad> takes the white space around it and the rest are found once normalised."""
    return [
        {
            "id": index,
            "content": name,
            "special": name in CONTROL,
            "normalized": odd and name != "<pad>",
            "lstrip": odd and name == "<pad>",
            "rstrip": odd and name == "<pad>",
            "single_word": False,
        }
        for index, name in enumerate([*CONTROL, "<think>"])
    ]


def random_texts(count: int, seed: int) -> list[str]:
    rng = random.Random(seed)
    return ["".join(rng.choices(FRAGMENTS, k=rng.randint(1, 12))) for _ in range(count)]


def train(kind: str) -> Json:
    tokenizer = Tokenizer(models.BPE())
    names = [*CONTROL, "<think>"]
    corpus = [text for text in TEXTS * 3 + random_texts(100, seed=1) if "<" not in text]
    if kind == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        options: Json = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
        names += [f"<0x{byte:02X}>" for byte in range(256)]
        corpus = ["".join(c for c in text if c.isascii() or c == "\u4f60") for text in corpus]
        options = {}
    trainer = trainers.BpeTrainer(
        vocab_size=480, special_tokens=names, max_token_length=6, show_progress=False, **options
    )
    tokenizer.train_from_iterator(corpus, trainer)

    model: Json = json.loads(tokenizer.to_str())["model"]
    if kind == "bytes":
        # No merge leads here, so only ignore_merges can.
        model["vocab"]["\u0120return"] = len(model["vocab"])
        model["vocab"]["\u0109return"] = len(model["vocab"])
    else:
        model.update(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    return {"added_tokens": added_tokens(odd=False), "model": model}


def ask(base: Json, patch: Json, texts: list[str]) -> Json:
    model = {**base["model"], **patch.get("model", {})}
    tokenizer = Tokenizer.from_str(json.dumps({**base, **patch, "model": model}))
    parsed = [tokenizer.encode(text).ids for text in texts]
    tokenizer.encode_special_tokens = True
    plain = [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
    return {"patch": patch, "with_bos_and_control": parsed, "plain": plain}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--random-texts", type=int, default=12)
    texts = TEXTS + random_texts(parser.parse_args().random_texts, seed=2)
    bases = {kind: train(kind) for kind in ("bytes", "pieces")}
    answers = {
        name: {"base": kind, **ask(bases[kind], patch, texts)}
        for name, (kind, patch) in families().items()
    }
    fixture = {"texts": texts, "bases": bases, "families": answers}
    FIXTURE.write_text(json.dumps(fixture, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
