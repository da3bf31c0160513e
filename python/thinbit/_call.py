"""What DLPack leaves open about a call of a kernel: its stream, and where new arrays come from."""

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any

from thinbit import _kernel_api as api
from thinbit._dlpack import View, cuda_device
from thinbit._library import InvalidArgumentError

# Streams, as __dlpack__ numbers them.
_ALREADY_IN_ORDER = -1
_DEFAULT_STREAM = 1


@functools.cache
def open_gpu(device: int) -> ctypes.c_void_p:
    """It stays open, as the context does that it shares with other libraries."""
    handle = ctypes.c_void_p()
    api.gpu_open(api.GpuOptions(device=device), handle)
    return handle


def _library_with_streams(array: Any) -> Any:
    """The module torch or cupy, if the array is one of theirs."""
    for module, kind in (("torch", "Tensor"), ("cupy", "ndarray")):
        if isinstance(array, getattr(sys.modules.get(module), kind, ())):
            return sys.modules[module]
    return None


class Call:
    """Runs on the device and the current stream of its leading array.

    If all arrays are of that one's library, and that has streams, nothing waits. Otherwise leaving
    the `with` block does, since the others' owners cannot know when the kernel has ended.
    """

    def __init__(self, leader: Any, name: str) -> None:
        self.device = cuda_device(leader, name)
        self.gpu = open_gpu(self.device)
        self.stream = 0
        self._leader = leader
        self._library = library = _library_with_streams(leader)
        self._views: list[View] = []
        self._waits = False
        if library is not None and library.__name__ == "torch":
            self.stream = library.cuda.current_stream(self.device).cuda_stream
        elif library is not None:
            self.stream = library.cuda.get_current_stream(self.device).ptr

    def __enter__(self) -> "Call":
        return self

    def __exit__(self, *_: object) -> None:
        if self._waits:
            api.gpu_synchronize(self.gpu, self.stream)

    def view(self, array: Any, name: str) -> View:
        if (device := cuda_device(array, name)) != self.device:
            raise InvalidArgumentError(f"{name} is on device {device}, and not {self.device}")
        in_order = self._library is not None and _library_with_streams(array) is self._library
        self._waits |= not in_order
        view = View(array, name, _ALREADY_IN_ORDER if in_order else self.stream or _DEFAULT_STREAM)
        self._views.append(view)
        return view

    def target(self, array: Any, name: str) -> View:
        """An array of the caller's that is to be written."""
        if isinstance(array, getattr(sys.modules.get("jax"), "Array", ())):
            raise InvalidArgumentError(f"{name} is written to, and a JAX array must never change")
        return self.view(array, name)

    def output(self, given: Any, name: str, shape: Sequence[int], dtype: Any) -> tuple[Any, View]:
        """The caller's array, or if that is None a new one. `dtype` may be a name."""
        if given is not None:
            return given, self.target(given, name)
        library = self._library or self._leader.__array_namespace__()
        dtype = getattr(library, dtype) if isinstance(dtype, str) else dtype
        if library.__name__ == "cupy":
            with self._leader.device:
                array = library.empty(tuple(shape), dtype=dtype)
        else:
            array = library.empty(tuple(shape), dtype=dtype, device=self._leader.device)
        return array, self.view(array, name)

    def scratch(self, given: Any, size: int) -> tuple[int, int]:
        return self.output(given, "scratch", [size], "uint8")[1].memory()
