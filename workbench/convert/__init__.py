"""Turning any reference into a GGUF that runs, and writing quantized variants."""

from workbench.convert.cache import cached_gguf
from workbench.convert.calibration.sample import Calibration
from workbench.convert.resolve import cached_models, resolve_gguf
from workbench.convert.variants import Variant, quantize
from workbench.core.staging import remove_leftovers

__all__ = ["Calibration", "Variant", "cached_gguf", "cached_models", "quantize", "remove_leftovers", "resolve_gguf"]
