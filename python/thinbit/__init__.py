"""A fast inference engine for quantised language models, and its kernels."""

from thinbit._library import BusyError, Error, InvalidArgumentError, UnsupportedError

__all__ = ["BusyError", "Error", "InvalidArgumentError", "UnsupportedError"]
