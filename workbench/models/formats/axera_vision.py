"""What an ax-llm package's config says of its vision encoder."""

import re
from dataclasses import dataclass, replace

from workbench.models.config import Config, as_text, whole

# In the order of the numbers that a config may give instead.
_KINDS = ("", "Qwen2_5VL", "Qwen3VL", "InternVL3", "FastVLM", "SmolVLM2", "PaddleOCRVL", "Gemma4VL", "MiniCPMV46VL")
# The kinds whose encoder is run: the usual side of a tile, of a patch, and how many patches across make a token.
_USUAL = {"Qwen3VL": (384, 16, 2), "InternVL3": (448, 14, 2), "SmolVLM2": (512, 16, 4)}
ENCODER_KEYS = ("filename_image_encoder_axmodel", "filename_image_encoder_axmodedl")  # ax-llm takes both spellings


@dataclass(frozen=True)
class PackageVision:
    """Every picture is stretched to the one size that the encoder was compiled for."""

    kind: str
    width: int
    height: int
    patch_size: int
    merge_size: int
    tile_tokens: int
    size_is_known: bool
    """Otherwise it is the usual one of this kind."""

    def compiled(self, width: int, height: int, tile_tokens: int, patch_size: int | None = None) -> "PackageVision":
        sized = replace(self, width=width, height=height, tile_tokens=tile_tokens, size_is_known=True)
        return replace(sized, patch_size=patch_size or self.patch_size)


def vision_kind(package: Config) -> str:
    """Empty for a text model. Names match as loosely as in ax-llm, and an unknown one is returned as it is written."""
    stated = as_text(package.get("vlm_type") or package.get("VLM_TYPE") or "")
    known = {key: kind for number, kind in enumerate(_KINDS) for key in (str(number), _loosely(kind or "None"))}
    return known.get(_loosely(stated), stated[:40])


def package_vision(package: Config) -> PackageVision | None:
    """None unless the kind is one whose encoder is run."""
    kind = vision_kind(package)
    if kind not in _USUAL:
        return None
    side, patch, merge = _USUAL[kind]
    width, height = whole(package, "vision_width"), whole(package, "vision_height")
    is_known = bool(width and height)
    width, height = width or side, height or side
    if kind == "SmolVLM2" and width == 384:  # the 2.2B model's encoder
        patch, merge = 14, 3
    tokens = max(1, (width // patch // merge) * (height // patch // merge))
    return PackageVision(kind, width, height, patch, merge, tokens, is_known)


def _loosely(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
