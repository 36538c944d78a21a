"""What is to be counted, and the choices that change the count."""

import math
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.errors import WorkbenchError
from workbench.prompts.media import Media
from workbench.prompts.messages import Tool, Turn


@dataclass(frozen=True)
class Prompt:
    text: str = ""
    turns: tuple[Turn, ...] | None = None
    """The conversation that `text` spells, which goes through the chat template; None for plain text."""
    media: tuple[Media, ...] = ()
    tools: tuple[Tool, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves a choice to the model."""

    generation_prompt: bool = True
    thinking: bool | None = None
    context: int | None = None
    family: str | None = None
    min_pixels: int | None = None
    max_pixels: int | None = None
    image_tokens: int | None = None
    """Count images as Chat does with this budget for each, and not as the model's own processor does."""
    fps: float | None = None
    pipeline: str | None = None
    """For Qwen's video: "transformers" or "qwen-vl-utils"."""
    settings: Mapping[str, object] = field(default_factory=dict)
    """Any of the family's own settings, by name."""

    def __post_init__(self) -> None:
        for value in (self.context, self.min_pixels, self.max_pixels):
            if value is not None and (not isinstance(value, int) or not 0 < value <= 10**12):
                raise WorkbenchError("The context and the pixel limits must be whole numbers from 1 to 10^12.")
        if self.image_tokens is not None and not (isinstance(self.image_tokens, int) and self.image_tokens > 0):
            raise WorkbenchError("The budget for an image must be a whole number above zero.")
        if self.fps is not None and not (isinstance(self.fps, int | float) and 0 < self.fps <= 10_000):
            raise WorkbenchError("The frame rate must be a number above zero.")
        if self.min_pixels and self.max_pixels and self.min_pixels > self.max_pixels:
            raise WorkbenchError("The minimum of pixels is above the maximum. Swap them.")


def parse_settings(text: str) -> dict[str, object]:
    """Settings as typed: "longest_edge=1024, split=false"."""
    settings: dict[str, object] = {}
    for entry in filter(str.strip, text.replace(";", ",").split(",")):
        name, equals, value = entry.lower().encode(errors="replace").decode().replace(":", "=").partition("=")
        if not equals:
            raise WorkbenchError("Write each setting as name=value, such as longest_edge=1024.")
        settings[name.strip()] = value.strip()
    return settings


def parse_amount(text: str) -> int | None:
    """A whole number as typed, or a product as in Qwen's own examples: "1,003,520" or "1280*28*28"."""
    plain = re.sub(r"[,_\s](?=\d{3}(?!\d))", "", unicodedata.normalize("NFKC", text[:100]).strip())
    if not plain:
        return None
    factors = [factor.strip() for factor in re.split(r"[*xX×]", plain)]
    if not all(factor.isdecimal() for factor in factors):
        raise WorkbenchError("The context and the pixel limits must be whole numbers from 1 to 10^12.")
    return math.prod(map(int, factors))


def parse_rate(text: str) -> float | None:
    try:
        return float(text.lower().replace(",", ".").replace("fps", "")) if text.strip() else None
    except ValueError as error:
        raise WorkbenchError("The frame rate must be a number above zero.") from error
