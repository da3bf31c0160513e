"""thinbit's GPU kernels, on arrays of PyTorch, CuPy or JAX. See docs/python-kernels.md."""

import array
import ctypes
import functools
import math
import weakref
from dataclasses import dataclass
from typing import Any

from thinbit import _kernel_api as api
from thinbit._call import Call, open_gpu
from thinbit._convert import int64, text
from thinbit._library import InvalidArgumentError

__all__ = [
    "PAGE_POSITIONS",
    "Q8Blocks",
    "Weight",
    "decode_attention",
    "encode",
    "quantize_q8_1",
    "scatter_kv",
    "weight_bytes",
]

Array = Any
"""On a CUDA device, and with `__dlpack__`."""
HostArray = Any
"""With the buffer protocol, as NumPy's arrays and `bytes` are."""

PAGE_POSITIONS = 64


def _size_from(function: Any, *arguments: Any) -> int:
    size = ctypes.c_size_t()
    function(*arguments, size)
    return size.value


def _host_bytes(source: HostArray) -> "ctypes.Array[ctypes.c_char]":
    view = memoryview(source)
    shareable = view.c_contiguous and not view.readonly
    return (ctypes.c_char * view.nbytes).from_buffer(view if shareable else bytearray(view))


def _float_shape(source: HostArray, name: str, rank: int) -> tuple[int, ...]:
    view = memoryview(source)
    if view.format.lstrip("@=<") != "f" or view.ndim != rank:
        raise InvalidArgumentError(f"{name} must be float32, of rank {rank}")
    return view.shape or ()


def weight_bytes(type: str, rows: int, columns: int) -> tuple[int, int]:
    """What a matrix takes as GGUF blocks, and on a card."""
    as_blocks, on_card = ctypes.c_size_t(), ctypes.c_size_t()
    shape = int64(rows, "rows"), int64(columns, "columns")
    api.weight_bytes(text(type, "type"), *shape, as_blocks, on_card)
    return as_blocks.value, on_card.value


def encode(type: str, values: HostArray) -> bytearray:
    """Rounds a float32 matrix to GGUF blocks, on the host."""
    rows, columns = _float_shape(values, "values", 2)
    blocks = bytearray(weight_bytes(type, rows, columns)[0])
    api.weight_encode(
        text(type, "type"), rows, columns, _host_bytes(values), _host_bytes(blocks), len(blocks)
    )
    return blocks


@dataclass(frozen=True)
class Q8Blocks:
    """A tensor of `shape` in Q8_1, whose bytes are `data`."""

    data: Array
    shape: tuple[int, ...]
    mmq: bool = False


def _q8_form(mmq: bool) -> api.Dtype:
    return api.Dtype.Q8_1_MMQ if mmq else api.Dtype.Q8_1


def _q8_tensor(call: Call, blocks: Q8Blocks) -> api.Tensor:
    address, size = call.view(blocks.data, "input").memory()
    tensor = api.Tensor.of(address, _q8_form(blocks.mmq), blocks.shape)
    if size < (needed := _size_from(api.q8_1_bytes, tensor, tensor.dtype)):
        raise InvalidArgumentError(f"input has {size} bytes, and its shape needs {needed}")
    return tensor


class Weight:
    """A matrix and its bias on a card, from GGUF blocks on the host.

    It allocates its own memory, unless it is given an array of weight_bytes()[1] bytes that no
    queued work uses.
    """

    def __init__(
        self,
        type: str,
        rows: int,
        columns: int,
        blocks: HostArray,
        *,
        bias: HostArray | None = None,
        device: int = 0,
        memory: Array | None = None,
    ) -> None:
        self.type, self.rows, self.columns, self.device = type, rows, columns, device
        block_bytes = _host_bytes(blocks)
        source = api.WeightSource(
            type=text(type, "type"),
            rows=int64(rows, "rows"),
            columns=int64(columns, "columns"),
            blocks=ctypes.addressof(block_bytes),
            block_bytes=len(block_bytes),
        )
        if bias is not None:
            if (shape := _float_shape(bias, "bias", 1)) != (rows,):
                raise InvalidArgumentError(f"bias has {shape[0]} values, for {rows} rows")
            bias_bytes = _host_bytes(bias)
            source.bias = ctypes.addressof(bias_bytes)
        self._memory = memory
        if memory is not None:
            with self._call(memory, "memory") as call:
                source.memory, source.memory_bytes = call.target(memory, "memory").memory()
        self._handle = ctypes.c_void_p()
        api.weight_pack(open_gpu(int64(device, "device")), source, self._handle)
        weakref.finalize(self, api.weight_free, self._handle).atexit = False

    @classmethod
    def from_floats(
        cls, type: str, values: HostArray, *, bias: HostArray | None = None, device: int = 0
    ) -> "Weight":
        rows, columns = _float_shape(values, "values", 2)
        return cls(type, rows, columns, encode(type, values), bias=bias, device=device)

    def __reduce__(self) -> Any:
        raise TypeError("a Weight cannot be copied or pickled: pack its blocks again")

    def scratch_bytes(self, tokens: int) -> int:
        return _size_from(api.matmul_scratch_bytes, self._handle, int64(tokens, "tokens"))

    def matmul(
        self, input: Array | Q8Blocks, *, out: Array | None = None, scratch: Array | None = None
    ) -> Array:
        """input @ weight.T + bias: by default in the input's type, and from Q8_1 in float32."""
        with self._call(input.data if isinstance(input, Q8Blocks) else input, "input") as call:
            if isinstance(input, Q8Blocks):
                tensor, dtype = _q8_tensor(call, input), "float32"
            else:
                tensor, dtype = call.view(input, "input").tensor(), input.dtype
            batch = tuple(input.shape[:-1])
            out, results = call.output(out, "out", (*batch, self.rows), dtype)
            memory = call.scratch(scratch, self.scratch_bytes(math.prod(batch)))
            api.matmul(self._handle, tensor, results.tensor(), *memory, call.stream)
        return out

    def gemv_host(self, input: HostArray) -> "array.array[float]":
        """The same for one float32 token on the host. Any threads may call it at once."""
        (columns,) = _float_shape(input, "input", 1)
        output = array.array("f", bytes(4 * self.rows))
        api.gemv_host(self._handle, _host_bytes(input), columns, _host_bytes(output), self.rows)
        return output

    def _call(self, leader: Array, name: str) -> Call:
        call = Call(leader, name)
        if call.device != self.device:
            raise InvalidArgumentError(
                f"{name} is on device {call.device}, and the weight on {self.device}"
            )
        return call


def quantize_q8_1(input: Array, *, mmq: bool = False, out: Array | None = None) -> Q8Blocks:
    """Quantises along the last dimension, into ggml's plain blocks or its blocks for MMQ."""
    with Call(input, "input") as call:
        tensor, form = call.view(input, "input").tensor(), _q8_form(mmq)
        out, blocks = call.output(out, "out", [_size_from(api.q8_1_bytes, tensor, form)], "uint8")
        api.quantize_q8_1(call.gpu, tensor, form, *blocks.memory(), call.stream)
    return Q8Blocks(out, tuple(input.shape), mmq)


@functools.cache
def _scatter(device: int, head_size: int, source: api.Dtype, cache: api.Dtype) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    api.scatter_create(open_gpu(device), head_size, source, cache, handle)
    return handle


def scatter_kv(
    source: Array,
    cache: Array,
    position: int | Array,
    *,
    page_table: Array | None = None,
    fault: Array | None = None,
) -> None:
    """Stores source[head, token] at cache[head, position + token], or through a page table.

    A `position` that is an array of one int32 is read when the kernel runs. That, or a page table,
    needs a `fault` of one int32, which is set to 1 if a token is out of range and so not written.
    """
    with Call(cache, "cache") as call:
        heads, stored = call.view(source, "source"), call.target(cache, "cache")
        arguments = api.ScatterArguments(
            source=ctypes.pointer(heads.tensor()), cache=ctypes.pointer(stored.tensor())
        )
        if hasattr(position, "__dlpack__"):
            arguments.device_position = call.view(position, "position").integer()
        else:
            arguments.position = int64(position, "position")
        if page_table is not None:
            arguments.page_table = ctypes.pointer(call.view(page_table, "page_table").tensor())
        if fault is not None:
            arguments.fault = call.target(fault, "fault").integer()
        head_size = heads.shape[-1] if heads.shape else 0
        scatter = _scatter(call.device, head_size, heads.dtype, stored.dtype)
        api.scatter_kv(scatter, arguments, call.stream)


def decode_attention(
    queries: Array,
    cache: Array,
    page_table: Array,
    positions: Array,
    *,
    keys: Array | None = None,
    values: Array | None = None,
    scale: float | None = None,
    fault: Array | None = None,
    out: Array | None = None,
    scratch: Array | None = None,
) -> Array:
    """Grouped-query attention for one token of each sequence, which it may also store."""
    if scale == 0:
        raise InvalidArgumentError("the scale is 0; leave it out for 1 / sqrt(head size)")
    with Call(queries, "queries") as call:
        inputs = {"queries": queries, "page_table": page_table, "positions": positions}
        inputs |= {"keys": keys, "values": values}
        views = {name: call.view(each, name) for name, each in inputs.items() if each is not None}
        views["cache"] = (call.view if keys is None else call.target)(cache, "cache")
        out, views["output"] = call.output(out, "out", queries.shape, queries.dtype)
        arguments = api.AttentionArguments(
            scale=scale or 0,
            **{name: ctypes.pointer(view.tensor()) for name, view in views.items()},
        )
        if fault is not None:
            arguments.fault = call.target(fault, "fault").integer()
        memory = call.scratch(scratch, _size_from(api.attention_scratch_bytes, arguments))
        api.decode_attention(call.gpu, arguments, *memory, call.stream)
    return out
