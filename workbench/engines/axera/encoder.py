"""A vision package's encoder: the pixels that it was compiled for, and the tiles that it turns into rows."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from workbench.engines.axera.inputs import PictureRows
from workbench.engines.axera.runtime import Array, Session, Signature, Tensor, npu_failed, signatures
from workbench.engines.axera.shapes import unexpected
from workbench.engines.worker.backend import Vocabulary
from workbench.engines.worker.vision import Tile, Vision
from workbench.models.formats.axera_vision import PackageVision
from workbench.prompts.media import Media
from workbench.tokens.vision.compiled import compiled_family

if TYPE_CHECKING:
    from PIL.Image import Image

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_DEEPSTACK_LAYERS = 3
_FRAMES = 2  # Qwen's encoder takes frames in pairs, so a picture goes in twice


class AxeraTile(Tile):
    """The NPU takes a tile in one short call, which cannot be paused."""

    values: PictureRows

    def __init__(self, rows: int, run: Callable[[Array], PictureRows], pixels: Array) -> None:
        super().__init__(rows)
        self._run, self._pixels = run, pixels

    def encode(self) -> None:
        self.values = self._run(self._pixels)
        self.encoded = True
        del self._pixels


class AxeraVision(Vision[AxeraTile]):
    def __init__(
        self, session: Session, name: str, stated: PackageVision, hidden_size: int, vocabulary: Vocabulary
    ) -> None:
        """`stated` is what the package's config says. The encoder's own shapes overrule its sizes."""
        super().__init__()
        self._session = session
        signature = signatures(session)[0]
        if len(signature.inputs) > 1:
            raise unexpected(name, 0, signature.inputs[1])
        self._input = signature.inputs[0]
        self._outputs = 1 + _DEEPSTACK_LAYERS if stated.kind == "Qwen3VL" else 1
        self._rows = _rows_of(name, signature, self._outputs, hidden_size)
        compiled = (_patches_size if stated.kind == "Qwen3VL" else _picture_size)(self._input, stated, self._rows)
        if compiled is None:
            raise unexpected(name, 0, self._input)
        self.compiled = compiled
        family, size = compiled_family(compiled), (compiled.width, compiled.height)
        cost = family.image(*size, alone=True)
        self.picture_tokens = cost.placeholders
        start = len(vocabulary.encode_prompt(""))
        markers = family.spell(Media(*size), cost).split(family.placeholders[0])
        self._markers = [vocabulary.encode_prompt(marker)[start:] for marker in markers]

    def split(self, image: "Image") -> list[Sequence[int] | AxeraTile]:
        parts: list[Sequence[int] | AxeraTile] = [self._markers[0]]
        for tile, marker in zip(self._cut(image), self._markers[1:], strict=True):
            parts += [AxeraTile(self._rows, self._encode, np.asarray(tile)), marker]
        return parts

    def _cut(self, image: "Image") -> list["Image"]:
        """Stretched to the compiled size, with the filter that the family's own processor uses."""
        from PIL.Image import Resampling

        width, height = size = (self.compiled.width, self.compiled.height)
        if self.compiled.kind != "SmolVLM2":
            return [image.resize(size, Resampling.BICUBIC)]
        image = image.resize((2 * width, 2 * height), Resampling.LANCZOS)
        quarters = [image.crop((x, y, x + width, y + height)) for y in (0, height) for x in (0, width)]
        return [*quarters, image.resize(size, Resampling.LANCZOS)]

    def _encode(self, pixels: Array) -> PictureRows:
        compiled, (name, dtype, shape) = self.compiled, self._input
        if compiled.kind == "Qwen3VL":
            pixels = _as_patches(pixels, compiled.patch_size, compiled.merge_size)
        elif shape[-1] != 3:
            if dtype == "float32":
                pixels = (pixels / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
            pixels = pixels.transpose(2, 0, 1)
        try:
            results = self._session.run(None, {name: np.ascontiguousarray(pixels, dtype).reshape(shape)})
        except RuntimeError as error:
            raise npu_failed(error) from error
        embedded, *deepstack = (result.reshape(self._rows, -1).copy() for result in results[: self._outputs])
        return PictureRows(embedded, deepstack, compiled.width // (compiled.patch_size * compiled.merge_size))


def _rows_of(name: str, signature: Signature, used: int, hidden_size: int) -> int:
    rows = math.prod(signature.outputs[0].shape[:-1])
    for tensor in signature.outputs[:used]:
        if tensor.dtype not in ("float32", "bfloat16") or _squeezed(tensor) != (rows, hidden_size):
            raise unexpected(name, 0, tensor)
    return rows


def _picture_size(tensor: Tensor, stated: PackageVision, rows: int) -> PackageVision | None:
    """Bytes in either order of axes. Only InternVL3 is known to have builds that take normalized numbers."""
    match _squeezed(tensor), tensor.dtype, stated.kind:
        case ((height, width, 3), "uint8", _) | ((3, height, width), "uint8", _):
            return stated.compiled(width, height, rows)
        case (3, height, width), "float32", "InternVL3":
            return stated.compiled(width, height, rows)
    return None


def _patches_size(tensor: Tensor, stated: PackageVision, rows: int) -> PackageVision | None:
    """The shape gives only the number of patches. They make the picture that the config states, or else a square."""
    match _squeezed(tensor), tensor.dtype:
        case (patches, pixels, 3), "uint8":
            patch = math.isqrt(pixels // _FRAMES)
            cell = patch * stated.merge_size
            if _FRAMES * patch**2 == pixels and patches == rows * stated.merge_size**2:
                for width, height in ((stated.width, stated.height), (math.isqrt(rows) * cell,) * 2):
                    if width % cell == height % cell == 0 and width * height == rows * cell**2:
                        return stated.compiled(width, height, rows, patch)
    return None


def _as_patches(pixels: Array, patch: int, merge: int) -> Array:
    """Cell by cell, and within a cell patch by patch. Each patch holds both frames, with the colours last."""
    height, width, _ = pixels.shape
    cells = pixels.reshape(height // (merge * patch), merge, patch, width // (merge * patch), merge, patch, 3)
    patches = cells.transpose(0, 3, 1, 4, 2, 5, 6).reshape(-1, patch * patch, 3)
    return np.concatenate([patches] * _FRAMES, axis=1)


def _squeezed(tensor: Tensor) -> tuple[int, ...]:
    return tuple(length for length in tensor.shape if length != 1)
