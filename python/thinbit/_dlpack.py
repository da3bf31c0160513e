"""Looks at other libraries' arrays through DLPack."""

import ctypes
import math
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any

from thinbit._kernel_api import Dtype, Tensor
from thinbit._library import InvalidArgumentError

_CUDA_DEVICES = (2, 13)  # kDLCUDA, and kDLCUDAManaged
# By DLDataTypeCode and bits.
_DTYPES = {(2, 32): Dtype.F32, (2, 16): Dtype.F16, (4, 16): Dtype.BF16, (0, 32): Dtype.I32}
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


class _DLTensor(ctypes.Structure):
    """With which a DLManagedTensor begins."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(POINTER(_DLTensor), ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def cuda_device(array: Any, name: str) -> int:
    if not hasattr(array, "__dlpack_device__"):
        raise TypeError(f"{name} is a {type(array).__name__}, which does not support DLPack")
    kind, index = array.__dlpack_device__()
    if kind not in _CUDA_DEVICES:
        raise InvalidArgumentError(f"{name} is not on a CUDA device")
    return int(index)


class View:
    """An array's memory, held for as long as this lives. `stream` is as for `__dlpack__`."""

    def __init__(self, array: Any, name: str, stream: int | None) -> None:
        # The capsule is never marked as used, so it releases the array when it is dropped.
        self._capsule = array.__dlpack__(stream=stream)
        described = _capsule_pointer(self._capsule, b"dltensor").contents
        rank = described.ndim
        self._name = name
        self._type = (described.code, described.bits * described.lanes)
        self.address: int = (described.data or 0) + described.byte_offset
        self.shape: list[int] = described.shape[:rank]
        self.strides: list[int] | None = described.strides[:rank] if described.strides else None

    @property
    def dtype(self) -> Dtype:
        if self._type not in _DTYPES:
            code, bits = self._type
            raise InvalidArgumentError(
                f"{self._name} holds {_KINDS.get(code, 'numbers of bit width ')}{bits}, and the "
                "kernels take float32, float16, bfloat16 and int32"
            )
        return _DTYPES[self._type]

    def tensor(self) -> Tensor:
        return Tensor.of(self.address, self.dtype, self.shape, self.strides)

    def memory(self) -> tuple[int, int]:
        """The address and the size of an array of any type, which must be contiguous."""
        for axis, stride in enumerate(self.strides or ()):
            if self.shape[axis] > 1 and stride != math.prod(self.shape[axis + 1 :]):
                raise InvalidArgumentError(f"{self._name} must be contiguous")
        return self.address, math.prod(self.shape) * self._type[1] // 8

    def integer(self) -> int:
        """The address of an array that must be a single int32."""
        if self.dtype != Dtype.I32 or math.prod(self.shape) != 1:
            raise InvalidArgumentError(f"{self._name} must be a single int32")
        return self.address
