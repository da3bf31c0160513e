"""thinbit.kernels. Each of PyTorch, CuPy and JAX is tested where it is installed and has a card."""

import gc
import os
import weakref

import numpy as np
import pytest
import thinbit
from thinbit import _dlpack, _kernel_api, kernels

try:
    kernels.weight_bytes("f32", 1, 4)
except thinbit.UnsupportedError as error:
    pytest.skip(str(error), allow_module_level=True)


def random(*shape, seed=0):
    """Values that float16 holds exactly."""
    return (np.random.default_rng(seed).integers(-128, 129, shape) / 128).astype(np.float32)


def ternary(*shape):
    return np.random.default_rng(1).integers(-1, 2, shape).astype(np.float32) / 16


def assert_product(actual, tokens, matrix, bias=0):
    # Tokens are rounded to int8: this is seven standard deviations of that.
    bound = 7 * np.linalg.norm(matrix, axis=1).max() / 127 / 12**0.5
    np.testing.assert_allclose(actual, tokens @ matrix.T + bias, atol=bound, rtol=1e-3)


def on_card(library):
    """Functions that take a NumPy array there, and bring one back."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip(library)
    try:
        kernels.Weight.from_floats("f32", random(1, 4))
    except thinbit.Error as error:
        pytest.skip(str(error))
    if library == "torch":
        return lambda x: module.tensor(x, device="cuda"), lambda x: x.cpu().numpy()
    return (
        (module.asarray, module.asnumpy) if library == "cupy" else (module.device_put, np.asarray)
    )


def test_a_view_describes_an_array_and_holds_it_until_it_is_dropped():
    array = np.zeros((4, 6, 8), np.float16)[1:, ::-2].transpose(1, 0, 2)
    view = _dlpack.View(array, "x", None)
    assert (view.address, view.shape, view.strides) == (array.ctypes.data, [3, 3, 8], [-16, 48, 1])
    assert view.tensor().dtype == _kernel_api.Dtype.F16
    with pytest.raises(ValueError, match="x must be contiguous"):
        view.memory()
    alive = weakref.ref(array)
    del array
    assert alive() is not None
    del view
    gc.collect()
    assert alive() is None


def test_floats_are_encoded_from_any_layout():
    values = random(64, 3).T
    blocks = np.frombuffer(kernels.encode("q8_0", values), [("d", "<f2"), ("q", "i1", 32)])
    decoded = (blocks["q"] * blocks["d"][:, None].astype(np.float32)).reshape(3, 64)
    np.testing.assert_allclose(decoded, values, atol=0.6 / 127)


@pytest.mark.parametrize(
    "action, message",
    [
        (lambda: kernels.encode("q8_0", np.zeros((1, 32))), "must be float32"),
        (lambda: kernels.encode("q8_0", random(1, 33)), "multiple of 32"),
        (lambda: kernels.encode("q8_0", random(1, 32) * np.nan), "NaN"),
        (lambda: kernels.weight_bytes("q8_0", 2**64 + 1, 32), "rows must be from"),
        (lambda: kernels.weight_bytes("q8_0\0k", 1, 32), "type holds a NUL"),
        (lambda: kernels.Weight("q8_0", 1, 32, bytes(34), bias=random(2)), "2 values, for 1 rows"),
        (lambda: kernels.quantize_q8_1(random(32)), "input is not on a CUDA device"),
        (lambda: kernels.quantize_q8_1([1.0]), "list, which does not support DLPack"),
        (lambda: _dlpack.View(np.zeros(1), "x", None).tensor(), "x holds float64"),
    ],
)
def test_bad_arguments_are_refused_by_name(action, message):
    with pytest.raises((thinbit.InvalidArgumentError, TypeError), match=message):
        action()


@pytest.mark.parametrize("library", ["torch", "cupy", "jax"])
def test_products(library):
    put, get = on_card(library)
    matrix, bias = ternary(100, 512), random(100)
    weight = kernels.Weight.from_floats("tq2_0", matrix, bias=bias)
    for seed, shape in enumerate([(512,), (512,), (0, 512), (3, 512), (2, 20, 512)]):
        tokens = random(*shape, seed=seed)
        halves = put(tokens.astype(np.float16))
        result = weight.matmul(halves)
        assert (type(result), result.dtype) == (type(halves), halves.dtype)
        others = [weight.matmul(kernels.quantize_q8_1(halves, mmq=mmq)) for mmq in (False, True)]
        for each in (result, *others):
            assert_product(get(each), tokens, matrix, bias)
    assert_product(np.asarray(weight.gemv_host(random(512))), random(512), matrix, bias)
    with pytest.raises(ValueError, match=r"must have \[512\]"):
        weight.matmul(put(random(256)))
    with pytest.raises(ValueError, match="its shape needs 576"):
        weight.matmul(kernels.Q8Blocks(put(np.zeros(100, np.uint8)), (512,)))


def attention(queries, keys, values):
    scores = np.einsum("hd,hpd->hp", queries, keys.repeat(2, axis=0)) / 8
    weights = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    return np.einsum("hp,hpd->hd", weights, values.repeat(2, axis=0))


@pytest.mark.parametrize("library, others", [("torch", "torch"), ("cupy", "cupy"), ("cupy", "jax")])
def test_attention_reads_what_was_scattered(library, others):
    put_mutable, get_mutable = on_card(library)
    put, get = on_card(others)
    keys, values, queries = random(2, 100, 64, seed=1), random(2, 100, 64, seed=2), random(1, 4, 64)
    cache = put_mutable(np.zeros((3, 2, 2, kernels.PAGE_POSITIONS, 64), np.float16))
    fault = put_mutable(np.zeros(1, np.int32))
    table = put(np.array([[2, 0]], np.int32))
    paging = {"page_table": table[0], "fault": fault}
    kernels.scatter_kv(put(keys[:, :99]), cache[:, :, 0], 0, **paging)
    kernels.scatter_kv(put(values[:, :99]), cache[:, :, 1], put(np.zeros(1, np.int32)), **paging)
    latest = {"keys": put(keys[None, :, 99]), "values": put(values[None, :, 99])}
    position = put(np.array([99], np.int32))
    output = kernels.decode_attention(put(queries), cache, table, position, fault=fault, **latest)
    np.testing.assert_allclose(get(output)[0], attention(queries[0], keys, values), atol=2e-3)
    assert get_mutable(fault) == 0
    kernels.scatter_kv(put(keys), cache[:, :, 0], position, **paging)
    assert get_mutable(fault) == 1


def test_jax_arrays_are_never_changed():
    put, _ = on_card("jax")
    with pytest.raises(ValueError, match="cache is written to"):
        kernels.scatter_kv(put(random(1, 1, 4)), put(random(1, 2, 4)), 0)


def test_cupy_captures_a_product_on_its_current_stream():
    put, get = on_card("cupy")
    import cupy

    matrix = ternary(64, 256)
    weight = kernels.Weight.from_floats("tq1_0", matrix)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        tokens, out = put(random(2, 256)), cupy.zeros((2, 64), "float32")
        scratch = cupy.empty(weight.scratch_bytes(2), "uint8")
        stream.begin_capture()
        weight.matmul(tokens, out=out, scratch=scratch)
        graph = stream.end_capture()
        assert not get(out).any()
        graph.launch()
        assert_product(get(out), random(2, 256), matrix)
