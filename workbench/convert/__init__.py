"""Turning any reference into a GGUF that runs, and writing quantized variants."""

from workbench.convert.calibration.sample import Calibration
from workbench.convert.variants import quantize

__all__ = ["Calibration", "quantize"]
