"""Writing quantized variants of a model: GGUF files through llama.cpp, and laya-ad's safetensors folders."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from workbench.convert.cache import cached_gguf
from workbench.convert.calibration.mix import Budget
from workbench.convert.calibration.sample import Calibration
from workbench.convert.converters import check_config
from workbench.convert.gguf_variants import GgufVariants, Goal
from workbench.convert.resolve import source_weights
from workbench.convert.to_laya import VARIANTS, VariantWriter
from workbench.convert.weights import Weights, measure_weights
from workbench.core.progress import OnProgress, no_progress
from workbench.core.sizes import parse_size
from workbench.core.staging import check_disk, check_vacant, naming_failures, staged
from workbench.errors import WorkbenchError
from workbench.llama.quantize import CALIBRATED_TYPES, GGUF_TYPES
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.file_names import own_projector, split_parts
from workbench.models.identify import projector_of
from workbench.models.store import file_stem
from workbench.settings import Settings, load_settings

_ALIASES = {"q3_k": "q3_k_m", "q4_k": "q4_k_m", "q5_k": "q5_k_m"}
MIX = "mix"
"""The type of a variant that was made for a budget."""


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
    tensor_types: Mapping[str, str] = field(default_factory=dict)
    """For a budget: the type that was chosen for each tensor."""

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "path": str(self.path), "warnings": [str(warning) for warning in self.warnings]}


def quantize(
    ref: str | Path,
    types: str | Sequence[str],
    output: str | Path,
    *,
    sizes: Sequence[int | str] = (),
    memories: Sequence[int | str] = (),
    calibration: Calibration | None = None,
    save_imatrix: str | Path | None = None,
    overwrite: bool = False,
    settings: Settings | None = None,
    progress: OnProgress = no_progress,
) -> list[Variant]:
    """Write one variant at `output`, or several into that folder. `bf16` alone is GGUF if `output` ends in .gguf.

    There is one for each type, each of the files' `sizes`, and each of the engine's `memories`. Those two are bytes or
    such text as "100MB". They imply a calibration, as `save_imatrix` does.
    """
    file_bytes, memory_bytes = _in_bytes(sizes), _in_bytes(memories)
    budgets = _budgets(file_bytes, memory_bytes)
    names, path = _type_names([types] if isinstance(types, str) else types, budgets), _absolute(output)
    named_gguf = path.suffix.lower() == ".gguf"
    if named_gguf:
        names = ["f16" if name == "fp16" else name for name in names]
    goals = _goals(names, budgets)
    if named_gguf and (len(goals) > 1 or any(name not in GGUF_TYPES for name in names)):
        raise WorkbenchError("{types} needs a folder as its output, not a .gguf file.", types=", ".join(goals))
    as_gguf = named_gguf or any(name not in VARIANTS for name in goals)
    into_folder = len(goals) > 1 or (as_gguf and not named_gguf and path.is_dir())
    imatrix = _absolute(save_imatrix) if save_imatrix else None
    request = Request(ref, names, path, as_gguf, into_folder, overwrite, file_bytes, memory_bytes, calibration, imatrix)
    return write_variants(request, settings or load_settings(), progress)


@dataclass(frozen=True)
class Request:
    ref: str | Path
    types: Sequence[str]
    output: Path
    as_gguf: bool
    into_folder: bool = True
    """Whether `output` is a folder for variants that are named after the model and their type or size."""
    overwrite: bool = False
    sizes: Sequence[int] = ()
    """A GGUF of at most so many bytes is written for each."""
    memories: Sequence[int] = ()
    """And one for each of these, with which the chat engine is estimated to take at most so many bytes."""
    calibration: Calibration | None = None
    save_imatrix: Path | None = None


def write_variants(request: Request, settings: Settings, progress: OnProgress = no_progress) -> list[Variant]:
    budgets = _budgets(request.sizes, request.memories)
    types = _type_names(request.types, budgets)
    request = _with_calibration(request, types)
    if not request.into_folder and not request.overwrite:
        check_vacant(request.output)  # before any download
    check = partial(check_config, cache=settings.cache, progress=progress) if request.as_gguf else None
    title, source = source_weights(request.ref, settings, progress, check, projector=True)
    as_gguf = request.as_gguf or isinstance(source, Path)
    if wrong := [name for name in types if name not in (GGUF_TYPES if as_gguf else VARIANTS)]:
        raise WorkbenchError(
            "{type} is a safetensors variant: write it from a checkpoint, apart from GGUF types such as q8_0.",
            type=wrong[0],
        )
    weights = measure_weights(source)
    goals = _goals(types, budgets)
    targets = {goal: _target(request, source, weights, label, as_gguf) for label, goal in goals.items()}
    for target in filter(None, [*targets.values(), request.save_imatrix]):
        _check_target(target, source, request.overwrite)
    outputs = [path.resolve() for path in (request.output, *targets.values())]
    if request.save_imatrix and request.save_imatrix.resolve() in outputs:
        raise WorkbenchError("The importance matrix needs a path of its own, apart from the output's.")
    writer = _Writer(request, title, weights, settings, progress)
    if isinstance(source, Path):
        return writer.gguf_files(source, targets)
    if not as_gguf:
        return writer.folders(source, {name: targets[name] for name in types})
    # From the checkpoint's own precision: going through the Q8_0 that chat uses would round twice.
    lossless = cached_gguf(source.path, settings.cache, name=source.name, lossless=True, progress=progress)
    return writer.gguf_files(lossless, targets)


def _with_calibration(request: Request, types: Sequence[str]) -> Request:
    """The request with the calibration that it implies. Raises if its parts do not go together."""
    is_implied = request.sizes or request.memories or request.save_imatrix
    calibration = request.calibration or (Calibration() if is_implied else None)
    if calibration is None:
        if needy := [name for name in types if name in CALIBRATED_TYPES]:
            raise WorkbenchError(
                "{type} needs an importance matrix. Calibrate it, or choose a type such as q4_k_m.",
                type=needy[0],
                flags="--calibrate",
            )
        return request
    if plain := [name for name in types if name not in GGUF_TYPES]:
        raise WorkbenchError("{type} is a safetensors variant, and only GGUF types are calibrated.", type=plain[0])
    if calibration.imatrix and request.save_imatrix:
        raise WorkbenchError("{name} is already an importance matrix, so none is saved.", name=calibration.imatrix.name)
    return replace(request, calibration=calibration, as_gguf=True)


@dataclass(frozen=True)
class _Writer:
    request: Request
    title: str
    source: Weights
    settings: Settings
    progress: OnProgress

    def gguf_files(self, source: Path, targets: dict[Goal, Path]) -> list[Variant]:
        request, cache, first = self.request, self.settings.cache, next(iter(targets.values()))
        files = GgufVariants(source, list(targets), self.settings, self.progress)
        projector = projector_of(source)
        projector_bytes = projector.stat().st_size if projector else 0
        check_disk(first, files.disk_bytes(request.calibration) + projector_bytes * len(targets))
        variants = []
        with ExitStack() as stack:
            if request.calibration:
                with naming_failures(first):
                    model = stack.enter_context(files.calibrated(request.calibration, first.parent))
                if request.save_imatrix:
                    with staged(request.save_imatrix, cache, replace=request.overwrite) as draft:
                        model.save_imatrix(draft)
            for goal, target in targets.items():
                with staged(target, cache, replace=request.overwrite) as draft:
                    written = files.write(goal, draft)
                    weights = measure_weights(draft)  # also proves that the file is whole
                self._place_projector(projector, target)
                variant = self._variant(target, goal if isinstance(goal, str) else MIX, weights, written.warnings)
                variants.append(replace(variant, tensor_types=written.tensor_types))
        return variants

    def _place_projector(self, projector: Path | None, variant: Path) -> None:
        """Each variant has a copy, unquantized, so that it can be moved or removed without the others."""
        target = variant.with_name(own_projector(variant.name))
        if projector:
            with staged(target, self.settings.cache, replace=True) as draft:
                shutil.copyfile(projector, draft)
        elif self.request.overwrite:
            target.unlink(missing_ok=True)  # it belonged to the variant that was replaced

    def folders(self, source: Checkpoint, targets: dict[str, Path]) -> list[Variant]:
        writers = {name: VariantWriter(source, name) for name in targets}
        check_disk(next(iter(targets.values())), sum(writer.size for writer in writers.values()))
        variants = []
        for name, target in targets.items():
            with staged(target, self.settings.cache, replace=self.request.overwrite) as draft:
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
        return Variant(str(self.request.ref), path, name, *figures, tuple(warnings), self.title)


def _in_bytes(sizes: Sequence[int | str]) -> list[int]:
    listed = [sizes] if isinstance(sizes, str) else sizes
    return [parse_size(size) if isinstance(size, str) else int(size) for size in listed]


def _budgets(sizes: Sequence[int], memories: Sequence[int]) -> list[Budget]:
    return [*map(Budget, sizes), *(Budget(memory, of_memory=True) for memory in memories)]


def _absolute(path: str | Path) -> Path:
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 - Path.expanduser raises on an unknown user


def _goals(types: Sequence[str], budgets: Sequence[Budget]) -> dict[str, Goal]:
    """By their labels, such as q4_0 and 100MB. Of budgets that are spelled alike, the smallest serves for all."""
    goals: dict[str, Goal] = {name: name for name in types}
    return goals | {budget.label: min(other for other in budgets if other.label == budget.label) for budget in budgets}


def _type_names(typed: Sequence[str], budgets: Sequence[Budget]) -> list[str]:
    spelled = (name.lower().replace("-", "_") for entry in typed for name in entry.replace(",", " ").split())
    names = list(dict.fromkeys(_ALIASES.get(name, name) for name in spelled))
    if not names and not budgets:
        raise WorkbenchError("Choose at least one type to write, such as q4_k_m.")
    if unknown := [name for name in names if name not in GGUF_TYPES and name not in VARIANTS]:
        raise WorkbenchError(
            "{type} is unknown. GGUF types: {gguf}. safetensors types: {safetensors}.",
            type=unknown[0],
            gguf=", ".join(GGUF_TYPES),
            safetensors=", ".join(VARIANTS),
        )
    return names


def _target(request: Request, source: Path | Checkpoint, weights: Weights, name: str, as_gguf: bool) -> Path:
    if not request.into_folder:
        return request.output
    stem = source.name if isinstance(source, Checkpoint) else source.stem.partition("-00001-of-")[0]
    if stem.lower().endswith((f"-{weights.type}", f".{weights.type}")):
        stem = stem[: -len(weights.type) - 1]
    label = name.upper() if as_gguf and name in GGUF_TYPES else name
    return request.output / f"{file_stem(stem)}-{label}{'.gguf' if as_gguf else ''}"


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
