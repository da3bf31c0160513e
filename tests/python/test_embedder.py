"""Tiny embedding models and a reranker against transformers; see tests/oracles/encoders.py."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tiny_encoders as tiny
from thinbit import Embedder, Error, InvalidArgumentError, Model

CASES = tiny.cases()


@pytest.fixture
def folder(tmp_path):
    return lambda name: tiny.write_folder(tmp_path / name, CASES[name])


def assert_matches(values, name):
    np.testing.assert_allclose(values, CASES[name]["expected"], atol=1e-3)


@pytest.mark.parametrize("name", ["bert", "bert_cls", "qwen3_last", "qwen3_mean"])
def test_vectors_match_transformers(folder, name, device):
    with Embedder(folder(name), device=device) as embedder:
        assert ("CUDA" in embedder.device) == (device == "cuda")
        assert_matches(embedder.embed(tiny.TEXTS), name)


def test_a_converted_file_matches_too(device):
    assert_matches(Embedder(tiny.FIXTURES / "bert.gguf", device=device).embed(tiny.TEXTS), "bert")


def test_scores_match_transformers(folder, device):
    reranker = Embedder(folder("reranker"), device=device)
    assert_matches(reranker.rerank(tiny.TEXTS[0], tiny.TEXTS), "reranker")


@pytest.mark.parametrize("name", ["bert", "qwen3_last"])
def test_each_text_of_many_batches_gets_its_own_vector(folder, name, device):
    order = np.random.default_rng(0).integers(len(tiny.TEXTS), size=1500)
    vectors = Embedder(folder(name), device=device).embed(tiny.TEXTS[i] for i in order)
    np.testing.assert_allclose(vectors, np.array(CASES[name]["expected"])[order], atol=1e-3)


def test_a_model_that_does_not_fit_the_card_runs_on_the_cpu(folder, gpu, caplog):
    embedder = Embedder(folder("bert"), device="cuda", max_vram=1 << 20)
    assert embedder.device.startswith("CPU") and "the GPU has no room" in caplog.text
    assert_matches(embedder.embed(tiny.TEXTS), "bert")


def test_a_converted_reranker_without_its_pooler_is_refused():
    with pytest.raises(Error, match="pooler"):
        Embedder(tiny.FIXTURES / "reranker.gguf")


@pytest.mark.parametrize("name", ["bert", "qwen3_last"])
def test_on_the_cpu_a_vector_does_not_depend_on_its_batch(folder, name):
    texts = [tiny.TEXTS[3][: 7 * i % 190] for i in range(150)]
    with Embedder(folder(name), device="cpu") as embedder, ThreadPoolExecutor(4) as pool:
        alone = [embedder.embed([text])[0] for text in texts]
        shared = list(pool.map(embedder.embed, [texts, texts[::-1], texts[:1], []]))
    assert shared == [alone, alone[::-1], alone[:1], []]


def test_options_override_the_files(folder):
    embedder = Embedder(folder("bert"), pooling="cls")
    assert_matches(embedder.embed(tiny.TEXTS), "bert_cls")
    cut = np.array(CASES["bert_cls"]["expected"][0][:5])
    [vector] = embedder.embed(tiny.TEXTS[:1], dimensions=5)
    np.testing.assert_allclose(vector, cut / np.linalg.norm(cut), atol=2e-3)


def test_a_long_text_is_refused_at_the_length_that_the_files_state(folder):
    path = folder("bert")
    (path / "sentence_bert_config.json").write_text('{"max_seq_length": 10}')
    embedder = Embedder(path)
    assert embedder.context == 10 and embedder.embed(["a " * 8])
    for count, cause in [(9, "text 1: .* 11 tokens.* at most 10"), (10**6, "over 640 tokens")]:
        with pytest.raises(InvalidArgumentError, match=cause):
            embedder.embed(["a", "a " * count])


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pooling other than"),
        ("modules.json", [{"type": "sentence_transformers.models.Dense"}], "models.Dense"),
    ],
)
def test_a_module_that_is_not_run_is_refused(folder, file, content, cause):
    path = folder("bert")
    (path / file).write_text(json.dumps(content))
    with pytest.raises(Error, match=cause):
        Embedder(path)


def test_each_kind_of_model_refuses_the_others_work(folder, model):
    with pytest.raises(InvalidArgumentError, match="no reranker"):
        Embedder(folder("bert")).rerank("a", ["b"])
    with pytest.raises(InvalidArgumentError, match="is a reranker"):
        Embedder(folder("reranker")).embed(["a"])
    with pytest.raises(Error, match="no pooling"):
        Embedder(model)
    for name in ["bert", "qwen3_last"]:
        with pytest.raises(Error, match="generates no text"):
            Model(folder(name), device="cpu")
