"""thinbit/engine.h in ctypes, and conversions that refuse what ctypes would silently cut short."""

import array
import contextlib
import ctypes
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from ctypes import POINTER, c_char_p, c_float, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, NoReturn

from thinbit._library import InvalidArgumentError, Options, checked, function

ADD_BOS = 1
PARSE_CONTROL = 2


class ModelOptions(Options):
    _fields_ = (
        ("device", c_char_p),
        ("context", c_size_t),
        ("sequences", c_size_t),
        ("batch_size", c_size_t),
        ("threads", c_size_t),
        ("max_vram", c_size_t),
        ("key_type", c_char_p),
        ("value_type", c_char_p),
        ("quant", c_char_p),
        ("q2_layout", c_char_p),
        ("chat_template", c_char_p),
        ("drafts", c_char_p),
        ("no_draft_backoff", c_int32),
        ("draft_model", c_char_p),
    )


class ModelInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("device", c_char_p),
        ("notices", c_char_p),
        ("parameters", c_size_t),
        ("vocabulary", c_size_t),
        ("context", c_size_t),
        ("sequences", c_size_t),
        ("memory_bytes", c_size_t),
        ("gpu", c_int32),
    )


class Sampling(Options):
    _fields_ = (
        ("seed", c_uint64),
        ("temperature", c_float),
        ("top_k", c_int32),
        ("top_p", c_float),
        ("min_p", c_float),
        ("repeat_penalty", c_float),
        ("presence_penalty", c_float),
        ("frequency_penalty", c_float),
        ("penalty_window", c_int32),
    )


class TokenValue(ctypes.Structure):
    _fields_ = (("token", c_int32), ("value", c_float))


class ReplyOptions(Options):
    _fields_ = (
        ("max_tokens", c_size_t),
        ("sampling", POINTER(Sampling)),
        ("stop", POINTER(c_char_p)),
        ("stop_count", c_size_t),
        ("logit_bias", POINTER(TokenValue)),
        ("logit_bias_count", c_size_t),
        ("logprobs", c_int32),
        ("ignore_eos", c_int32),
    )


class ToolCall(ctypes.Structure):
    _fields_ = (("id", c_char_p), ("name", c_char_p), ("arguments", c_char_p))


class Message(ctypes.Structure):
    _fields_ = (
        ("role", c_char_p),
        ("content", c_char_p),
        ("reasoning", c_char_p),
        ("tool_calls", POINTER(ToolCall)),
        ("tool_call_count", c_size_t),
        ("tool_call_id", c_char_p),
    )


class Tool(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("parameters", c_char_p),
        ("strict", c_int32),
    )


class Conversation(Options):
    _fields_ = (
        ("messages", POINTER(Message)),
        ("message_count", c_size_t),
        ("tools", POINTER(Tool)),
        ("tool_count", c_size_t),
        ("tool_choice", c_char_p),
        ("tool_name", c_char_p),
        ("json_schema", c_char_p),
        ("reasoning_effort", c_char_p),
        ("reasoning_budget", c_size_t),
        ("template_variables", c_char_p),
        ("single_tool_call", c_int32),
        ("continue_last_message", c_int32),
    )


class Event(ctypes.Structure):
    _fields_ = (
        ("kind", c_int32),
        ("stop_reason", c_int32),
        ("text", c_void_p),
        ("length", c_size_t),
        ("token", c_int32),
        ("logprob", c_float),
        ("top_logprobs", POINTER(TokenValue)),
        ("top_logprob_count", c_size_t),
        ("logits", c_void_p),
        ("logit_count", c_size_t),
        ("prompt_tokens", c_size_t),
        ("cached_tokens", c_size_t),
        ("generated_tokens", c_size_t),
        ("drafted_tokens", c_size_t),
        ("accepted_tokens", c_size_t),
    )


_NEW = POINTER(c_void_p)
_TOKENS = (POINTER(c_int32), c_size_t)
_BUFFER = (c_void_p, c_size_t, POINTER(c_size_t))

model_load = checked("thinbit_model_load", c_char_p, POINTER(ModelOptions), _NEW)
model_free = function("thinbit_model_free", None, c_void_p)
model_describe = checked("thinbit_model_describe", c_void_p, POINTER(POINTER(ModelInfo)))
model_sampling = checked("thinbit_model_sampling", c_void_p, POINTER(Sampling))
tokenize = checked("thinbit_tokenize", c_void_p, c_char_p, c_size_t, c_uint32, *_BUFFER)
detokenize = checked("thinbit_detokenize", c_void_p, *_TOKENS, *_BUFFER)
chat = checked("thinbit_chat", c_void_p, POINTER(Conversation), POINTER(ReplyOptions), _NEW)
complete = checked("thinbit_complete", c_void_p, *_TOKENS, POINTER(ReplyOptions), _NEW)
logits = checked("thinbit_logits", c_void_p, *_TOKENS, _NEW)
stream_next = checked("thinbit_stream_next", c_void_p, c_int32, POINTER(POINTER(Event)))
stream_cancel = function("thinbit_stream_cancel", None, c_void_p)
stream_free = function("thinbit_stream_free", None, c_void_p)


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
