"""Writing quantized variants of a model: GGUF files through llama.cpp, and laya-ad's safetensors folders."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from workbench.convert.cache import cached_gguf
from workbench.convert.converters import check_config
from workbench.convert.resolve import source_weights
from workbench.convert.to_laya import VARIANTS, VariantWriter
from workbench.convert.weights import Weights, measure_weights
from workbench.core.machine import usable_threads
from workbench.core.progress import OnProgress, no_progress
from workbench.core.staging import check_disk, check_vacant, staged
from workbench.errors import WorkbenchError
from workbench.llama.quantize import FILE_TYPES, planned_bytes, quantize_file
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.file_names import own_projector, split_parts
from workbench.models.identify import projector_of
from workbench.models.store import file_stem
from workbench.settings import Settings, load_settings

_ALIASES = {"q3_k": "q3_k_m", "q4_k": "q4_k_m", "q5_k": "q5_k_m"}
_HEADER_ALLOWANCE = 20_000_000


@dataclass(frozen=True)
class Variant:
    source: str
    """The reference that it was made from."""
    path: Path
    type: str
    parameters: int
    bits_per_weight: float
    """What was really reached, scales included."""
    size_bytes: int
    source_bytes: int
    warnings: tuple[Message, ...]
    source_file: str = ""
    """Which of the reference's files that was, where it has several models."""

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "path": str(self.path), "warnings": [str(warning) for warning in self.warnings]}


def quantize(
    ref: str | Path,
    types: str | Sequence[str],
    output: str | Path,
    *,
    overwrite: bool = False,
    settings: Settings | None = None,
    progress: OnProgress = no_progress,
) -> list[Variant]:
    """Write one variant at `output`, or several into that folder. `bf16` alone is GGUF if `output` ends in .gguf."""
    names = _type_names([types] if isinstance(types, str) else types)
    path = Path(os.path.expanduser(output)).absolute()  # noqa: PTH111 - Path.expanduser raises on an unknown user
    named_gguf = path.suffix.lower() == ".gguf"
    if named_gguf:
        names = ["f16" if name == "fp16" else name for name in names]
        if len(names) > 1 or names[0] not in FILE_TYPES:
            raise WorkbenchError("{types} needs a folder as its output, not a .gguf file.", types=", ".join(names))
    as_gguf = named_gguf or any(name not in VARIANTS for name in names)
    into_folder = len(names) > 1 or (as_gguf and not named_gguf and path.is_dir())
    request = Request(ref, names, path, as_gguf=as_gguf, into_folder=into_folder, overwrite=overwrite)
    return write_variants(request, settings or load_settings(), progress)


@dataclass(frozen=True)
class Request:
    ref: str | Path
    types: Sequence[str]
    output: Path
    as_gguf: bool
    into_folder: bool = True
    """Whether `output` is a folder for variants that are named after the model and their type."""
    overwrite: bool = False


def write_variants(request: Request, settings: Settings, progress: OnProgress = no_progress) -> list[Variant]:
    types = _type_names(request.types)
    if not request.into_folder and not request.overwrite:
        check_vacant(request.output)  # before any download
    check = partial(check_config, cache=settings.cache, progress=progress) if request.as_gguf else None
    title, source = source_weights(request.ref, settings, progress, check, projector=True)
    as_gguf = request.as_gguf or isinstance(source, Path)
    if wrong := [name for name in types if name not in (FILE_TYPES if as_gguf else VARIANTS)]:
        raise WorkbenchError(
            "{type} is a safetensors variant: write it from a checkpoint, apart from GGUF types such as q8_0.",
            type=wrong[0],
        )
    weights = measure_weights(source)
    targets = {name: _target(request, source, weights, name, as_gguf) for name in types}
    for target in targets.values():
        _check_target(target, source, request.overwrite)
    writer = _Writer(str(request.ref), title, weights, request.overwrite, settings, progress)
    if isinstance(source, Path):
        return writer.gguf_files(source, targets)
    if not as_gguf:
        return writer.folders(source, targets)
    # From the checkpoint's own precision: going through the Q8_0 that chat uses would round twice.
    lossless = cached_gguf(source.path, settings.cache, name=source.name, lossless=True, progress=progress)
    return writer.gguf_files(lossless, targets)


@dataclass(frozen=True)
class _Writer:
    ref: str
    title: str
    source: Weights
    overwrite: bool
    settings: Settings
    progress: OnProgress

    def gguf_files(self, source: Path, targets: dict[str, Path]) -> list[Variant]:
        projector = projector_of(source)
        beside = _HEADER_ALLOWANCE + (projector.stat().st_size if projector else 0)
        needed = sum(planned_bytes(source, name) + beside for name in targets)
        check_disk(next(iter(targets.values())), needed)
        threads, variants = self.settings.threads or usable_threads(), []
        for name, target in targets.items():
            with staged(target, self.settings.cache, replace=self.overwrite) as draft:
                fallbacks = quantize_file(source, draft, name, threads=threads, progress=self.progress)
                weights = measure_weights(draft)  # also proves that the file is whole
            self._place_projector(projector, target)
            message = Message(
                "This file is larger than usual for {type}. That type needs rows that are a whole number of its "
                "blocks (256 values for K-quants), so {count:,} of the tensors were stored with more bits.",
                count=fallbacks,
                type=name,
            )
            variants.append(self._variant(target, name, weights, [message] if fallbacks else []))
        return variants

    def _place_projector(self, projector: Path | None, variant: Path) -> None:
        """Each variant has a copy, unquantized, so that it can be moved or removed without the others."""
        target = variant.with_name(own_projector(variant.name))
        if projector:
            with staged(target, self.settings.cache, replace=True) as draft:
                shutil.copyfile(projector, draft)
        elif self.overwrite:
            target.unlink(missing_ok=True)  # it belonged to the variant that was replaced

    def folders(self, source: Checkpoint, targets: dict[str, Path]) -> list[Variant]:
        writers = {name: VariantWriter(source, name) for name in targets}
        check_disk(next(iter(targets.values())), sum(writer.size for writer in writers.values()))
        variants = []
        for name, target in targets.items():
            with staged(target, self.settings.cache, replace=self.overwrite) as draft:
                warnings = writers[name].write(draft, self.progress)
                weights = measure_weights(Checkpoint(draft, target.name))
            variants.append(self._variant(target, name, weights, warnings))
        return variants

    def _variant(self, path: Path, name: str, weights: Weights, warnings: list[Message]) -> Variant:
        if self.source.quantized:
            again = Message(
                "The source is already quantized ({type}), so its errors add up. The full model gives a better result.",
                type=self.source.type,
            )
            warnings = [again, *warnings]
        figures = (weights.parameters, weights.bits_per_weight, weights.size_bytes, self.source.size_bytes)
        return Variant(self.ref, path, name, *figures, tuple(warnings), self.title)


def _type_names(typed: Sequence[str]) -> list[str]:
    spelled = (name.lower().replace("-", "_") for entry in typed for name in entry.replace(",", " ").split())
    names = list(dict.fromkeys(_ALIASES.get(name, name) for name in spelled))
    if not names:
        raise WorkbenchError("Choose at least one type to write, such as q4_k_m.")
    if unknown := [name for name in names if name not in FILE_TYPES and name not in VARIANTS]:
        raise WorkbenchError(
            "{type} is unknown, or needs an importance matrix. GGUF types: {gguf}. safetensors types: {safetensors}.",
            type=unknown[0],
            gguf=", ".join(FILE_TYPES),
            safetensors=", ".join(VARIANTS),
        )
    return names


def _target(request: Request, source: Path | Checkpoint, weights: Weights, name: str, as_gguf: bool) -> Path:
    if not request.into_folder:
        return request.output
    stem = source.name if isinstance(source, Checkpoint) else source.stem.partition("-00001-of-")[0]
    if stem.lower().endswith((f"-{weights.type}", f".{weights.type}")):
        stem = stem[: -len(weights.type) - 1]
    return request.output / f"{file_stem(stem)}-{f'{name.upper()}.gguf' if as_gguf else name}"


def _check_target(target: Path, source: Path | Checkpoint, overwrite: bool) -> None:
    """Overwriting replaces an earlier variant, and never the source or a folder of other things."""
    own = [source.with_name(part) for part in split_parts(source.name)] if isinstance(source, Path) else []
    if isinstance(source, Checkpoint):
        own = [part.path for tensor in source.tensors().values() for part in tensor.parts if part.path]
    places = {place for path in set(own) for place in (path.resolve(), path.parent.resolve() / path.name)}
    if any(place.is_relative_to(target.resolve()) for place in places):
        raise WorkbenchError("Writing {name} would replace the source. Choose another output.", name=target.name)
    if not overwrite:
        check_vacant(target)
        check_vacant(target.with_name(own_projector(target.name)))
    elif target.is_dir() and any(target.iterdir()) and not (target / "PRECISION.txt").is_file():
        raise WorkbenchError("{name} is a folder that holds other things. Choose another output.", name=target.name)
