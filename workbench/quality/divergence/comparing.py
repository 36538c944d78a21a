"""Comparing models with the first one named: finding them, describing them, and telling which kind they are."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from workbench.cases.reading import holds_cases
from workbench.cases.texts import read_examples
from workbench.checkpoints import inspect_checkpoint
from workbench.convert.cache import cached_gguf
from workbench.convert.converters import check_config
from workbench.convert.resolve import source_weights
from workbench.convert.weights import measure_weights
from workbench.core.progress import OnProgress, no_progress
from workbench.core.text import read_text
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.identify import writes_text
from workbench.quality.classifiers.agreement import compare_classifiers
from workbench.quality.classifiers.classification import open_classifier
from workbench.quality.classifiers.on_llama_cpp import is_classifier_file
from workbench.quality.divergence.engine_peak import engine_peak
from workbench.quality.divergence.language_models import compare_language_models
from workbench.quality.divergence.result import Comparison, Score
from workbench.quality.samples import SAMPLE_PASSAGE, SAMPLE_SENTENCES
from workbench.settings import Settings, load_settings

DEFAULT_WINDOW = 512
SMALLEST_WINDOW, LARGEST_WINDOW = 16, 131_072


def compare(
    refs: Sequence[str | Path],
    text: str | Path | None = None,
    *,
    window: int = DEFAULT_WINDOW,
    device: str = "cpu",
    dtype: str = "float32",
    measure_memory: bool = False,
    settings: Settings | None = None,
    progress: OnProgress = no_progress,
) -> Comparison:
    """`text` is a file's path. `window` applies to language models, and `device` and `dtype` to classifiers.

    `measure_memory` also starts each language model in the chat engine for a moment, to see what it really takes.
    """
    if len(refs) < 2:
        raise WorkbenchError("Name at least two models: the baseline first, then its variants.")
    if not SMALLEST_WINDOW <= window <= LARGEST_WINDOW:
        raise WorkbenchError("The window must be {low} to {high:,} tokens.", low=SMALLEST_WINDOW, high=LARGEST_WINDOW)
    settings = settings or load_settings()
    limit = settings.limits.request_bytes
    passage = read_text(Path(text or SAMPLE_PASSAGE), limit)  # before any download
    check = partial(_check_language_model, cache=settings.cache, progress=progress)
    models = [source_weights(ref, settings, progress, check)[1] for ref in refs]
    scores = _with_distinct_names([_describe(str(ref), model) for ref, model in zip(refs, models, strict=True)])
    classifiers = [
        model
        for model in models
        if (is_classifier_file(model) if isinstance(model, Path) else not writes_text(model.read("config.json")))
    ]
    if not classifiers:
        if text and holds_cases(Path(text), limit):
            raise WorkbenchError(
                "{name} holds cases, not prose: scoring it as text would not say which answers are right. "
                "Evaluate the models on those cases instead.",
                name=Path(text).name,
                flags="workbench eval REF... --cases FILE",
            )
        # llama-perplexity drops a file's last newline too.
        return _language_models(scores, models, passage.removesuffix("\n"), window, measure_memory, settings, progress)
    if len(classifiers) < len(models):
        raise WorkbenchError("Some of these are classifiers and some language models. Compare one kind at a time.")
    examples = read_examples(Path(text or SAMPLE_SENTENCES), limit)
    load = partial(open_classifier, device=device, dtype=dtype, settings=settings)
    return compare_classifiers(list(zip(scores, classifiers, strict=True)), examples, load, progress)


def _language_models(
    scores: Sequence[Score],
    models: Sequence[Path | Checkpoint],
    passage: str,
    window: int,
    measure_memory: bool,
    settings: Settings,
    progress: OnProgress,
) -> Comparison:
    entrants = []
    notes = [Message("Memory is an estimate for chatting with up to {context:,} tokens.", context=settings.context)]
    for score, model in zip(scores, models, strict=True):
        if isinstance(model, Checkpoint):
            model = cached_gguf(model.path, settings.cache, name=model.name, lossless=True, progress=progress)
            kind = measure_weights(model).type.upper()
            notes.append(Message("{name} was run as a lossless {type} GGUF.", name=score.name, type=kind))
        entrants.append((replace(score, memory_bytes=_memory_needed(model, settings)), model))
    comparison = compare_language_models(entrants, passage, window, settings, progress)
    measured = comparison.models
    if measure_memory:
        peaks = [engine_peak(path, score.name, passage, settings, progress) for score, path in entrants]
        measured = [replace(score, peak_memory_bytes=peak) for score, peak in zip(measured, peaks, strict=True)]
        notes.insert(1, Message("Peak memory was measured, and is that of the engine's process alone."))
    return replace(comparison, models=measured, notes=comparison.notes + notes)


def _memory_needed(path: Path, settings: Settings) -> int:
    """The figure that inspecting gives, where it can give one."""
    report = inspect_checkpoint(path, settings=settings)
    return report.fit.total if report.fit else sum(report.files.values())


def _check_language_model(config: Mapping[str, Any], cache: Path, progress: OnProgress) -> None:
    if writes_text(config):
        check_config(config, cache, progress)


def _describe(ref: str, model: Path | Checkpoint) -> Score:
    weights = measure_weights(model)
    return Score(
        ref=ref,
        name=model.stem if isinstance(model, Path) else model.name.rpartition("/")[2],
        type=weights.type,
        size_bytes=weights.size_bytes,
        bits_per_weight=weights.bits_per_weight,
        memory_bytes=weights.size_bytes,
    )


def _with_distinct_names(scores: Sequence[Score]) -> list[Score]:
    """Variants are often `model.gguf` in different folders."""
    uses = Counter(score.name for score in scores)
    return [
        replace(score, name=f"{score.name} ({number})") if uses[score.name] > 1 else score
        for number, score in enumerate(scores, 1)
    ]
