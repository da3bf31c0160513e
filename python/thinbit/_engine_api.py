"""thinbit/engine.h, for ctypes."""

import ctypes
from ctypes import POINTER, c_char_p, c_float, c_int32, c_size_t, c_uint32, c_uint64, c_void_p

from thinbit._library import Options, checked, function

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
        ("mmproj", c_char_p),
        ("image_max_tokens", c_size_t),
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
        ("takes_images", c_int32),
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
        ("top_n_sigma", c_float),
        ("typical_p", c_float),
        ("xtc_probability", c_float),
        ("xtc_threshold", c_float),
        ("dry_multiplier", c_float),
        ("dry_base", c_float),
        ("dry_allowed_length", c_int32),
        ("dry_window", c_int32),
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


class Image(ctypes.Structure):
    _fields_ = (
        ("file", c_char_p),
        ("length", c_size_t),
        ("message", c_size_t),
        ("offset", c_size_t),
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
        ("images", POINTER(Image)),
        ("image_count", c_size_t),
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


class EmbedderOptions(Options):
    _fields_ = (
        ("pooling", c_char_p),
        ("context", c_size_t),
        ("threads", c_size_t),
        ("quant", c_char_p),
        ("device", c_char_p),
        ("max_vram", c_size_t),
    )


class EmbedderInfo(ctypes.Structure):
    _fields_ = (
        ("dimensions", c_size_t),
        ("context", c_size_t),
        ("ranks", c_int32),
        ("device", c_char_p),
        ("notices", c_char_p),
    )


_TEXTS = (POINTER(c_char_p), c_size_t)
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
embedder_load = checked("thinbit_embedder_load", c_char_p, POINTER(EmbedderOptions), _NEW)
embedder_free = function("thinbit_embedder_free", None, c_void_p)
embedder_describe = checked("thinbit_embedder_describe", c_void_p, POINTER(POINTER(EmbedderInfo)))
embed = checked("thinbit_embed", c_void_p, *_TEXTS, c_size_t, POINTER(c_float))
rerank = checked("thinbit_rerank", c_void_p, c_char_p, *_TEXTS, POINTER(c_float))
