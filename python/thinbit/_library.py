"""Finds libthinbit, declares its functions, and turns their statuses into exceptions."""

import ctypes
import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar


class Error(RuntimeError):
    """A failure that the library reported. The message names the cause."""


class InvalidArgumentError(Error, ValueError):
    """The call was refused, and nothing was done."""


class UnsupportedError(Error):
    """This build of the library cannot do that."""


class BusyError(Error):
    """The same call may succeed later."""


# By thinbit_status.
_EXCEPTIONS: dict[int, type[Exception]] = {
    2: InvalidArgumentError,
    3: MemoryError,
    4: UnsupportedError,
    5: BusyError,
}


def log_notices(notices: bytes) -> None:
    """Warns of each thing that the library found second best while it loaded a model."""
    for line in notices.decode(errors="replace").splitlines():
        logging.getLogger("thinbit").warning("%s", line)


def _find() -> Path:
    """THINBIT_LIBRARY, or else the wheel's library, or else that of a checkout's build tree."""
    if chosen := os.environ.get("THINBIT_LIBRARY"):
        return Path(chosen)
    package = Path(__file__).resolve().parent
    for folder in (package / "lib", package.parents[1] / "build"):
        if (path := folder / "libthinbit.so.0").exists():
            return path
    raise ImportError(
        f"there is no libthinbit.so.0 in {package / 'lib'}: install thinbit with pip, "
        "or set THINBIT_LIBRARY to the library's path"
    )


try:
    # ctypes releases the GIL for every call of a CDLL.
    _library = ctypes.CDLL(os.fspath(_find()))
except OSError as error:
    raise ImportError(f"cannot load thinbit's library: {error}") from None


def function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A function of the library that cannot fail, given the ctypes of its result and parameters."""
    return ctypes.CFUNCTYPE(result, *parameters)((name, _library))


_last_error = function("thinbit_last_error", ctypes.c_char_p)
version: str = function("thinbit_version", ctypes.c_char_p)().decode()


def checked(name: str, *parameters: Any) -> Callable[..., None]:
    """A function of the library that returns a thinbit_status, and here raises instead."""
    bare = function(name, ctypes.c_int, *parameters)

    def call(*arguments: Any) -> None:
        if status := bare(*arguments):
            raise _EXCEPTIONS.get(status, Error)(_last_error().decode(errors="replace"))

    return call


class Options(ctypes.Structure):
    """The base of the versioned structs. It holds `size`, so `_fields_` lists those after it."""

    _fields_: ClassVar[Sequence[Any]] = (("size", ctypes.c_size_t),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)
