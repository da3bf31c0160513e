"""A reply as it is being written."""

import array
import ctypes
import enum
import secrets
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self, TypeVar

from thinbit import _engine_api as api
from thinbit._handle import Handle
from thinbit._library import Error

# The library waits without the GIL, and Python handles signals only between such waits.
_POLL_MILLISECONDS = 50

_T = TypeVar("_T")
EventKind = Literal["token", "text", "reasoning", "tool_call", "tool_arguments"]
StopReason = Literal[
    "end_of_turn", "stop_string", "tool_calls", "max_tokens", "context_full", "cancelled"
]


class _Kind(enum.IntEnum):
    """thinbit_event_kind"""

    TIMEOUT = 0
    END = 1
    TOKEN = 2
    TEXT = 3
    REASONING = 4
    TOOL_CALL = 5
    TOOL_ARGUMENTS = 6
    LOGITS = 7
    WARNING = 8


_TEXT_KINDS: dict[int, EventKind] = {
    _Kind.TEXT: "text",
    _Kind.REASONING: "reasoning",
    _Kind.TOOL_CALL: "tool_call",
    _Kind.TOOL_ARGUMENTS: "tool_arguments",
}
# By thinbit_stop_reason.
_STOP_REASONS: dict[int, StopReason] = {
    1: "end_of_turn",
    2: "stop_string",
    3: "tool_calls",
    4: "max_tokens",
    5: "context_full",
    6: "cancelled",
}


@dataclass(frozen=True, slots=True)
class Event:
    """A token that was drawn, or a piece of text that tokens completed."""

    kind: EventKind
    text: str = ""  # of a tool call, the tool's name
    token: int | None = None
    logprob: float | None = None  # these two only if `logprobs` were asked for
    top_logprobs: dict[int, float] = field(default_factory=dict)  # the likeliest first


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # a JSON object, unless the reply was cut short


@dataclass(frozen=True, slots=True)
class Usage:
    prompt_tokens: int = 0
    cached_tokens: int = 0  # of those, the ones that did not have to be computed
    generated_tokens: int = 0
    drafted_tokens: int = 0  # guesses that were checked
    accepted_tokens: int = 0  # of those, the ones that saved a step


class Stream:
    """A thinbit_stream. Once closed, it no longer keeps its model loaded."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self._reading = threading.Lock()

    def close(self) -> None:
        with self._handle.use() as stream:
            self._handle.close()
            api.stream_cancel(stream)

    def read(self, convert: Callable[[api.Event], _T]) -> _T | None:
        """Waits for an event, which lasts only while it is converted. None once it is closed."""
        if not self._reading.acquire(blocking=False):
            raise Error("another thread is reading this reply")
        try:
            event = ctypes.POINTER(api.Event)()
            with self._handle.use() as stream:
                while stream is not None:
                    api.stream_next(stream, _POLL_MILLISECONDS, ctypes.byref(event))
                    if event.contents.kind != _Kind.TIMEOUT:
                        return convert(event.contents)
            return None
        except KeyboardInterrupt:
            self.close()
            raise
        finally:
            self._reading.release()

    @property
    def closed(self) -> bool:
        return self._handle.closed


def read_logits(stream: Stream) -> "array.array[float]":
    values = stream.read(lambda event: ctypes.string_at(event.logits, 4 * event.logit_count))
    stream.close()
    if not values:
        raise Error("the model was closed")
    return array.array("f", values)


class Reply:
    """Iterate over it for its text, piece by piece. The attributes hold what has been read so far.

    Dropping it, leaving its `with` block or pressing Ctrl-C while it waits cancels it.
    """

    def __init__(self, stream: Stream) -> None:
        self.text = ""
        self.reasoning = ""
        self.tool_calls: list[ToolCall] = []
        self.tokens: list[int] = []
        self.usage = Usage()
        self._stop_reason: StopReason | None = None
        self._stream = stream

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        return next(event.text for event in self.events() if event.kind == "text")

    def events(self) -> Iterator[Event]:
        """All that is yet to be read: tokens, text, reasoning and tool calls."""
        while not self._stream.closed:
            if event := self._stream.read(self._take):
                yield event

    def wait(self) -> Self:
        """Reads it to its end."""
        for _ in self.events():
            pass
        return self

    def cancel(self) -> None:
        """Stops the work, and drops what is unread. Any thread may call it."""
        self._stream.close()

    @property
    def stop_reason(self) -> StopReason | None:
        """None until it has been read to its end, or cancelled."""
        return self._stop_reason or ("cancelled" if self._stream.closed else None)

    @property
    def message(self) -> dict[str, Any]:
        """What has been read, as the assistant's message in the next turn's history."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in self.tool_calls
            ]
        return message

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()

    def __repr__(self) -> str:
        return f"<thinbit.Reply {self.text!r}, {self.stop_reason or 'not yet read to its end'}>"

    def _take(self, event: api.Event) -> Event | None:
        self.usage = Usage(*(getattr(event, count.name) for count in fields(Usage)))
        text = ctypes.string_at(event.text, event.length).decode()
        match event.kind:
            case _Kind.TOKEN:
                self.tokens.append(event.token)
                top = {e.token: e.value for e in event.top_logprobs[: event.top_logprob_count]}
                return Event("token", "", event.token, event.logprob if top else None, top)
            case _Kind.TEXT:
                self.text += text
            case _Kind.REASONING:
                self.reasoning += text
            case _Kind.TOOL_CALL:
                self.tool_calls.append(ToolCall(f"call_{secrets.token_hex(12)}", text, ""))
            case _Kind.TOOL_ARGUMENTS:
                call = self.tool_calls[-1]
                self.tool_calls[-1] = replace(call, arguments=call.arguments + text)
            case _Kind.WARNING:
                warnings.warn(text, RuntimeWarning, stacklevel=1)
            case _Kind.END:
                self._stop_reason = _STOP_REASONS[event.stop_reason]
                self._stream.close()
        return Event(_TEXT_KINDS[event.kind], text) if event.kind in _TEXT_KINDS else None
