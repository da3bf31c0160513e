"""Turns arguments into C values, and refuses what ctypes would silently cut short."""

import array
import operator
import os
from collections.abc import Iterable, Sequence
from ctypes import c_int32
from typing import Any

from thinbit._library import InvalidArgumentError


def utf8(value: str, name: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    try:
        return value.encode()
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"{name} holds a lone surrogate, at {error.start}") from None


def text(value: str, name: str) -> bytes:
    """For a string that has no length beside it."""
    data = utf8(value, name)
    if b"\0" in data:
        raise InvalidArgumentError(f"{name} holds a NUL character")
    return data


def optional_text(value: str | None, name: str) -> bytes | None:
    return None if value is None else text(value, name)


def path(value: str | os.PathLike[str], name: str) -> bytes:
    if b"\0" in (data := os.fsencode(value)):
        raise InvalidArgumentError(f"{name} holds a NUL character")
    return data


def integer(value: int, name: str, least: int = 0, most: int = 2**31 - 1) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    number = operator.index(value)
    if not least <= number <= most:
        raise InvalidArgumentError(f"{name} must be from {least} to {most}, not {number}")
    return number


def int64(value: int, name: str) -> int:
    return integer(value, name, -(2**63), 2**63 - 1)


def real(value: float, name: str) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)


def optional_count(value: int | None, name: str) -> int:
    """The library takes zero for the default."""
    return 0 if value is None else integer(value, name, 1, 2**63 - 1)


def sized(kind: Any, items: Sequence[Any]) -> tuple[Any, int]:
    """A C array, which keeps its items' strings alive, and its length."""
    return (kind * len(items))(*items), len(items)


def tokens(ids: Iterable[int]) -> tuple[Any, int]:
    if isinstance(ids, str | bytes | bytearray):
        raise TypeError(f"tokens must be integers, not {type(ids).__name__}")
    try:
        packed = array.array("i", iter(ids))
    except OverflowError:
        raise InvalidArgumentError("a token is outside the vocabulary") from None
    return (c_int32 * len(packed)).from_buffer(packed), len(packed)
