"""An embedding model or a reranker."""

import array
import contextlib
import ctypes
import os
from collections.abc import Iterable, Iterator
from typing import Any, Self

from thinbit import _convert
from thinbit import _engine_api as api
from thinbit._convert import integer, optional_count, optional_text, sized
from thinbit._handle import Handle
from thinbit._library import Error, log_notices


class Embedder:
    """A GGUF file or a safetensors folder, on the GPU if there is one that it fits. Any threads may
    use it at once. A text of more than `context` tokens is refused, never cut."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        device: str = "auto",
        max_vram: int | None = None,
        pooling: str | None = None,
        context: int | None = None,
        threads: int | None = None,
        quant: str | None = None,
    ) -> None:
        options = api.EmbedderOptions(
            device=optional_text(device, "device"),
            max_vram=optional_count(max_vram, "max_vram"),
            pooling=optional_text(pooling, "pooling"),
            context=optional_count(context, "context"),
            threads=optional_count(threads, "threads"),
            quant=optional_text(quant, "quant"),
        )
        name = _convert.path(path, "the path")
        self._handle = Handle(api.embedder_load, api.embedder_free, name, options)
        info = ctypes.POINTER(api.EmbedderInfo)()
        with self._use() as embedder:
            api.embedder_describe(embedder, ctypes.byref(info))
        self.dimensions: int = info.contents.dimensions
        self.context: int = info.contents.context
        self.ranks = bool(info.contents.ranks)
        self.device: str = info.contents.device.decode(errors="replace")
        log_notices(info.contents.notices)

    def embed(
        self, texts: Iterable[str], *, dimensions: int | None = None
    ) -> "list[array.array[float]]":
        """A vector for each text. With `dimensions`, each is cut before it is normalised."""
        size = self.dimensions
        if dimensions is not None:
            size = integer(dimensions, "dimensions", 1, size)
        pointers, count = _texts(texts)
        values = (ctypes.c_float * (count * size))()
        with self._use() as embedder:
            api.embed(embedder, pointers, count, size, values)
        joined = array.array("f", bytes(values))
        return [joined[start : start + size] for start in range(0, len(joined), size)]

    def rerank(self, query: str, documents: Iterable[str]) -> list[float]:
        """A logit for each document, in their order: the higher, the more relevant."""
        pointers, count = _texts(documents)
        scores = (ctypes.c_float * count)()
        with self._use() as embedder:
            api.rerank(embedder, _convert.text(query, "the query"), pointers, count, scores)
        return list(scores)

    def close(self) -> None:
        """Releases its memory."""
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _use(self) -> Iterator[ctypes.c_void_p]:
        with self._handle.use() as embedder:
            if embedder is None:
                raise Error("the model is closed")
            yield embedder


def _texts(texts: Iterable[str]) -> tuple[Any, int]:
    if isinstance(texts, str):
        raise TypeError("give a list of texts, even if there is only one")
    return sized(ctypes.c_char_p, [_convert.text(t, f"text {i}") for i, t in enumerate(texts)])
