"""Owns a model or a stream of the library, which several threads may be using."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from ctypes import c_void_p
from typing import Any, NoReturn


class _Owner:
    def __init__(self, free: Callable[..., None]) -> None:
        self.pointer = c_void_p()
        self._free = free

    def __del__(self) -> None:
        self._free(self.pointer)


class Handle:
    """What `make` creates. It is freed once it is closed or dropped, and no thread is using it."""

    def __init__(self, make: Callable[..., None], free: Callable[..., None], *arguments: Any):
        self._owner: _Owner | None = _Owner(free)
        make(*arguments, ctypes.byref(self._owner.pointer))

    @contextlib.contextmanager
    def use(self) -> Iterator[c_void_p | None]:
        """Gives None if it is closed."""
        owner = self._owner
        try:
            yield owner.pointer if owner else None
        finally:
            del owner  # a traceback would keep it, and with it a model's memory

    def close(self) -> None:
        self._owner = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("a model or a reply cannot be pickled: load the model where it is used")

    @property
    def closed(self) -> bool:
        return self._owner is None
