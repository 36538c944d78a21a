"""Turning any reference into a GGUF that runs, and writing quantized variants."""

from workbench.convert.cache import cached_gguf
from workbench.convert.resolve import cached_models, resolve_gguf
from workbench.convert.staging import remove_leftovers

__all__ = ["cached_gguf", "cached_models", "remove_leftovers", "resolve_gguf"]
