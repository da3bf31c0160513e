"""A model on a device."""

import array
import atexit
import contextlib
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self, TypedDict, Unpack

from thinbit import _convert, _messages
from thinbit import _engine_api as api
from thinbit._convert import integer, optional_count, optional_text, real, sized
from thinbit._handle import Handle
from thinbit._library import Error, InvalidArgumentError, log_notices
from thinbit._messages import Object, json_text
from thinbit._reply import Reply, Stream, read_logits


@dataclass(frozen=True, slots=True)
class ModelInfo:
    name: str
    device: str  # for people: "CPU (AVX2, 8 threads)"
    gpu: int | None  # the CUDA device's number
    parameters: int
    vocabulary: int
    context: int  # the most tokens of a prompt and its reply
    sequences: int  # requests computed at once
    memory_bytes: int
    takes_images: bool


class ReplyOptions(TypedDict, total=False):
    """What `chat` and `complete` share. Whatever is absent or None keeps the model's default."""

    max_tokens: int | None
    stop: str | Sequence[str] | None
    seed: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repeat_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    penalty_window: int | None
    top_n_sigma: float | None
    typical_p: float | None
    xtc_probability: float | None
    xtc_threshold: float | None
    dry_multiplier: float | None
    dry_base: float | None
    dry_allowed_length: int | None
    dry_window: int | None
    logit_bias: Mapping[int, float] | None
    logprobs: bool | None
    ignore_eos: bool | None


class Model:
    """A GGUF file or a safetensors folder, loaded. Any threads may use it at once, and their
    requests are computed together. No call holds the GIL while it works or waits."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        context: int | None = None,
        sequences: int | None = None,
        batch_size: int | None = None,
        threads: int | None = None,
        max_vram: int | None = None,
        key_type: str = "f16",
        value_type: str = "f16",
        quant: str | None = None,
        q2_layout: str | None = None,
        chat_template: str | None = None,
        drafts: str = "auto",
        no_draft_backoff: bool = False,
        draft_model: str | os.PathLike[str] | None = None,
        mmproj: str | os.PathLike[str] | None = None,
        image_max_tokens: int | None = None,
    ) -> None:
        options = api.ModelOptions(
            device=optional_text(device, "device"),
            context=optional_count(context, "context"),
            sequences=optional_count(sequences, "sequences"),
            batch_size=optional_count(batch_size, "batch_size"),
            threads=optional_count(threads, "threads"),
            max_vram=optional_count(max_vram, "max_vram"),
            key_type=optional_text(key_type, "key_type"),
            value_type=optional_text(value_type, "value_type"),
            quant=optional_text(quant, "quant"),
            q2_layout=optional_text(q2_layout, "q2_layout"),
            chat_template=optional_text(chat_template, "chat_template"),
            drafts=optional_text(drafts, "drafts"),
            no_draft_backoff=bool(no_draft_backoff),
            draft_model=None if draft_model is None else _convert.path(draft_model, "draft_model"),
            mmproj=None if mmproj is None else _convert.path(mmproj, "mmproj"),
            image_max_tokens=optional_count(image_max_tokens, "image_max_tokens"),
        )
        self._handle = _load(_convert.path(path, "the path"), options)
        self._streams: set[weakref.ref[Stream]] = set()
        with self._use() as model:
            self.info = _describe(model)
        _open_models.add(self)

    def chat(
        self,
        messages: str | Iterable[Object],
        *,
        tools: Iterable[Object] | None = None,
        tool_choice: str | Object = "auto",
        parallel_tool_calls: bool = True,
        json_schema: Object | str | None = None,
        reasoning_effort: str | None = None,
        reasoning_budget: int | None = None,
        template_variables: Object | None = None,
        continue_last_message: bool = False,
        **options: Unpack[ReplyOptions],
    ) -> Reply:
        """Starts the assistant's next message, and returns at once.

        Messages and tools are as in OpenAI's chat completions; a string is one message of the user.
        A part {"type": "image", "image": ...} takes a file's bytes, or a Path.
        """
        if isinstance(messages, Mapping) or isinstance(tools, Mapping):
            raise TypeError("messages and tools must be lists of dicts, even if there is only one")
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        conversation = api.Conversation(
            json_schema=json_text(json_schema, "json_schema"),
            reasoning_effort=optional_text(reasoning_effort, "reasoning_effort"),
            reasoning_budget=optional_count(reasoning_budget, "reasoning_budget"),
            template_variables=json_text(template_variables, "template_variables"),
            single_tool_call=not parallel_tool_calls,
            continue_last_message=bool(continue_last_message),
        )
        images: list[api.Image] = []
        conversation.messages, conversation.message_count = sized(
            api.Message, [_messages.message(each, i, images) for i, each in enumerate(messages)]
        )
        conversation.images, conversation.image_count = sized(api.Image, images)
        conversation.tools, conversation.tool_count = sized(
            api.Tool, [_messages.tool(each, i) for i, each in enumerate(tools or ())]
        )
        conversation.tool_choice, conversation.tool_name = _messages.tool_choice(tool_choice)
        return Reply(self._start(api.chat, conversation, self._reply_options(options)))

    def complete(self, prompt: str | Iterable[int], **options: Unpack[ReplyOptions]) -> Reply:
        """Starts to continue a prompt, with no template. A text may name control tokens."""
        reply_options = self._reply_options(options)
        return Reply(self._start(api.complete, *self._prompt(prompt), reply_options))

    def logits(self, prompt: str | Iterable[int]) -> "array.array[float]":
        """The logits that follow a prompt, one for each token of the vocabulary."""
        return read_logits(self._start(api.logits, *self._prompt(prompt)))

    def tokenize(
        self, text: str, *, add_bos: bool = True, parse_control: bool = False
    ) -> list[int]:
        """`add_bos` starts with a BOS token, if the model's texts do. `parse_control` lets a name
        such as "<|im_end|>" stand for its control token."""
        data = _convert.utf8(text, "the text")
        flags = api.ADD_BOS * bool(add_bos) | api.PARSE_CONTROL * bool(parse_control)
        with self._use() as model:
            arguments = (model, data, len(data), flags)
            return list(_fetch(api.tokenize, arguments, ctypes.c_int32, guess=len(data) + 2))

    def detokenize(self, tokens: Iterable[int]) -> str:
        """Control tokens become their names, and parts of characters U+FFFD."""
        ids, count = _convert.tokens(tokens)
        with self._use() as model:
            data: bytes = _fetch(api.detokenize, (model, ids, count), ctypes.c_char, 8 * count)
        return data.decode(errors="replace")

    def close(self) -> None:
        """Cancels its replies and releases its memory."""
        self._handle.close()
        for reference in self._streams.copy():
            if stream := reference():
                stream.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<thinbit.Model {self.info.name!r} on {self.info.device}>"

    @contextlib.contextmanager
    def _use(self) -> Iterator[ctypes.c_void_p]:
        with self._handle.use() as model:
            if model is None:
                raise Error("the model is closed")
            yield model

    def _prompt(self, prompt: str | Iterable[int]) -> tuple[Any, int]:
        if isinstance(prompt, str):
            prompt = self.tokenize(prompt, parse_control=True)
        return _convert.tokens(prompt)

    def _start(self, function: Callable[..., None], *arguments: Any) -> Stream:
        with self._use() as model:
            stream = Stream(Handle(function, api.stream_free, model, *arguments))
        self._streams.add(weakref.ref(stream, self._streams.discard))
        if self._handle.closed:  # another thread has closed the model meanwhile
            stream.close()
        return stream

    def _reply_options(self, options: ReplyOptions) -> api.ReplyOptions:
        if unknown := options.keys() - ReplyOptions.__optional_keys__:
            raise TypeError(f"there is no option {min(unknown)!r}")
        given: dict[str, Any] = {k: v for k, v in options.items() if v is not None}
        sampling = api.Sampling()
        with self._use() as model:
            api.model_sampling(model, sampling)
        for name, kind, *_ in api.Sampling._fields_:
            if name in given and kind is ctypes.c_float:
                setattr(sampling, name, real(given[name], name))
            elif name in given:
                most = 2**64 - 1 if name == "seed" else 2**31 - 1
                setattr(sampling, name, integer(given[name], name, most=most))

        result = api.ReplyOptions(
            max_tokens=optional_count(given.get("max_tokens"), "max_tokens"),
            sampling=ctypes.pointer(sampling),
            logprobs=bool(given.get("logprobs")),
            ignore_eos=bool(given.get("ignore_eos")),
        )
        stop = given.get("stop", ())
        stop = [stop] if isinstance(stop, str) else stop
        result.stop, result.stop_count = sized(
            ctypes.c_char_p, [_convert.text(each, "a stop string") for each in stop]
        )
        biases = [
            (integer(token, "a biased token"), real(bias, "a logit bias"))
            for token, bias in given.get("logit_bias", {}).items()
        ]
        result.logit_bias, result.logit_bias_count = sized(api.TokenValue, biases)
        return result


def _load(path: bytes, options: api.ModelOptions) -> Handle:
    """On another thread, so that Ctrl-C need not wait. A model nobody waits for is freed."""
    loaded: Future[Handle] = Future()

    def load() -> None:
        try:
            loaded.set_result(Handle(api.model_load, api.model_free, path, options))
        except Exception as error:
            loaded.set_exception(error)

    loader = threading.Thread(target=load, name="thinbit loader", daemon=True)
    loader.start()
    loader.join()
    return loaded.result()


def _describe(model: ctypes.c_void_p) -> ModelInfo:
    pointer = ctypes.POINTER(api.ModelInfo)()
    api.model_describe(model, ctypes.byref(pointer))
    info = pointer.contents
    log_notices(info.notices)
    return ModelInfo(
        name=info.name.decode(errors="replace"),
        device=info.device.decode(errors="replace"),
        gpu=None if info.gpu < 0 else info.gpu,
        parameters=info.parameters,
        vocabulary=info.vocabulary,
        context=info.context,
        sequences=info.sequences,
        memory_bytes=info.memory_bytes,
        takes_images=bool(info.takes_images),
    )


def _fetch(function: Callable[..., None], arguments: tuple[Any, ...], kind: Any, guess: int) -> Any:
    """Calls a function that fills a buffer, and again if the guess was too small."""
    buffer, size = (kind * guess)(), ctypes.c_size_t()
    try:
        function(*arguments, buffer, guess, size)
    except InvalidArgumentError:
        if size.value <= guess:
            raise
        return _fetch(function, arguments, kind, size.value)
    return buffer[: size.value]


_open_models: weakref.WeakSet[Model] = weakref.WeakSet()


@atexit.register
def _close_models() -> None:
    """An engine that is still computing must not see the process, and the driver, shut down."""
    for model in list(_open_models):
        model.close()
