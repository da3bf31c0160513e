"""thinbit/kernels.h, for ctypes."""

import enum
from collections.abc import Sequence
from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_void_p,
)

from thinbit._library import Options, checked, function


class Dtype(enum.IntEnum):
    F32 = 1
    F16 = 2
    BF16 = 3
    I32 = 4
    Q8_1 = 5
    Q8_1_MMQ = 6


class GpuOptions(Options):
    _fields_ = (("device", c_int64), ("context", c_void_p))


class Tensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_int),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
    )

    @classmethod
    def of(
        cls, data: int, dtype: int, shape: Sequence[int], strides: Sequence[int] | None = None
    ) -> "Tensor":
        extents = c_int64 * len(shape)
        return cls(data, dtype, len(shape), extents(*shape), extents(*strides) if strides else None)


class WeightSource(Options):
    _fields_ = (
        ("type", c_char_p),
        ("rows", c_int64),
        ("columns", c_int64),
        ("blocks", c_void_p),
        ("block_bytes", c_size_t),
        ("values", c_void_p),
        ("bias", c_void_p),
        ("memory", c_void_p),
        ("memory_bytes", c_size_t),
    )


_tensor = POINTER(Tensor)


class ScatterArguments(Options):
    _fields_ = (
        ("source", _tensor),
        ("cache", _tensor),
        ("page_table", _tensor),
        ("position", c_int64),
        ("device_position", c_void_p),
        ("fault", c_void_p),
    )


class AttentionArguments(Options):
    _fields_ = (
        ("queries", _tensor),
        ("keys", _tensor),
        ("values", _tensor),
        ("cache", _tensor),
        ("page_table", _tensor),
        ("positions", _tensor),
        ("output", _tensor),
        ("scale", c_double),
        ("fault", c_void_p),
    )


_handle = _stream = c_void_p
_made = POINTER(c_void_p)
_size = POINTER(c_size_t)
_matrix = (c_char_p, c_int64, c_int64)
_memory = (c_void_p, c_size_t)

gpu_open = checked("thinbit_gpu_open", POINTER(GpuOptions), _made)
gpu_synchronize = checked("thinbit_gpu_synchronize", _handle, _stream)
weight_bytes = checked("thinbit_weight_bytes", *_matrix, _size, _size)
weight_encode = checked("thinbit_weight_encode", *_matrix, c_void_p, *_memory)
weight_pack = checked("thinbit_weight_pack", _handle, POINTER(WeightSource), _made)
weight_free = function("thinbit_weight_free", None, _handle)
matmul_scratch_bytes = checked("thinbit_matmul_scratch_bytes", _handle, c_int64, _size)
matmul = checked("thinbit_matmul", _handle, _tensor, _tensor, *_memory, _stream)
gemv_host = checked("thinbit_gemv_host", _handle, *_memory, *_memory)
q8_1_bytes = checked("thinbit_q8_1_bytes", _tensor, c_int, _size)
quantize_q8_1 = checked("thinbit_quantize_q8_1", _handle, _tensor, c_int, *_memory, _stream)
scatter_create = checked("thinbit_scatter_create", _handle, c_int64, c_int, c_int, _made)
scatter_kv = checked("thinbit_scatter_kv", _handle, POINTER(ScatterArguments), _stream)
attention_scratch_bytes = checked(
    "thinbit_attention_scratch_bytes", POINTER(AttentionArguments), _size
)
decode_attention = checked(
    "thinbit_decode_attention", _handle, POINTER(AttentionArguments), *_memory, _stream
)
