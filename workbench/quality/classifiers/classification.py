"""Running a classifier over texts, and each label's probability."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.convert.architecture import UnsupportedError
from workbench.convert.cache import cached_gguf
from workbench.core.cores import CoreShare, short_spinning
from workbench.core.machine import threads_for
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.classifier_head import head_of
from workbench.quality.classifiers.classifier import MULTI_HEAD_CONFIG, find_classifier, load_checkpoint
from workbench.quality.classifiers.on_llama_cpp import MAIN_HEAD, GgufClassifier
from workbench.settings import Settings, load_settings

MAX_TOKENS = 512
_BATCH_TEXTS = 16
_MAX_CHARACTERS = 200 * MAX_TOKENS  # far more than can fit, and spares tokenizing a whole book


@dataclass(frozen=True)
class Prediction:
    label: str
    scores: dict[str, float]


@dataclass(frozen=True)
class ClassifiedText:
    text: str
    heads: dict[str, Prediction]
    """Under `MAIN_HEAD`, and under the name of each other active head."""
    truncated: bool

    def to_dict(self) -> dict[str, Any]:
        others = {name: vars(prediction) for name, prediction in self.heads.items() if name != MAIN_HEAD}
        return {"text": self.text, **vars(self.heads[MAIN_HEAD]), **others, "truncated": self.truncated}


@dataclass(frozen=True)
class Classification:
    results: list[ClassifiedText]
    notes: list[Message]

    def to_dict(self) -> dict[str, Any]:
        return {"results": [result.to_dict() for result in self.results], "notes": list(map(str, self.notes))}


class Classifier:
    """A loaded model with its tokenizer."""

    def __init__(self, checkpoint: Checkpoint, device: str, dtype: str, settings: Settings) -> None:
        self.name = checkpoint.name
        with short_spinning():  # this is where torch is loaded
            self._model, self._tokenizer = load_checkpoint(checkpoint, device, dtype)
        self._cores = CoreShare(threads_for(settings.threads))
        config = self._model.config
        self.labels = [str(label) for _, label in sorted(config.id2label.items())]
        self.independent_labels = len(self.labels) == 1 or config.problem_type == "multi_label_classification"
        self.notes: list[Message] = list(getattr(self._model, "assumptions", ()))
        positions = getattr(config, "max_position_embeddings", MAX_TOKENS)
        self.max_tokens = min(MAX_TOKENS, self._tokenizer.model_max_length, positions)

    def vocabulary(self) -> dict[str, int]:
        return dict(self._tokenizer.get_vocab())

    def head_labels(self, head: str, count: int) -> list[str]:
        labels = self.labels if head == MAIN_HEAD else getattr(self._model, f"{head}_labels")
        return labels or [str(index) for index in range(count)]

    def run(self, texts: Sequence[str], progress: OnProgress) -> tuple[dict[str, NDArray[np.float64]], list[bool]]:
        """For each head a row of probabilities per text, and which texts were cut."""
        import torch

        stage = Message("Classifying with {name}", name=self.name)
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))  # less padding
        step = _BATCH_TEXTS if self._tokenizer.pad_token else 1
        batches: dict[str, list[NDArray[np.float64]]] = {}
        cut: list[bool] = []
        for start in range(0, len(order), step):
            progress(Progress(stage, start, len(order)))
            torch.set_num_threads(self._cores.threads())
            chosen = order[start : start + step]
            batch = [texts[index][:_MAX_CHARACTERS].encode(errors="replace").decode() for index in chosen]
            lengths = self._tokenizer(batch, truncation=True, max_length=self.max_tokens + 1)["input_ids"]
            cut += (len(ids) > self.max_tokens for ids in lengths)
            with torch.inference_mode():
                for head, logits in self._logits(batch).items():
                    independent = self.independent_labels and head == MAIN_HEAD
                    batches.setdefault(head, []).append(
                        (logits.sigmoid() if independent else logits.softmax(-1)).numpy()
                    )
        restore = np.argsort(order)
        rows = {head: np.concatenate(parts)[restore] for head, parts in batches.items()}
        if not all(np.isfinite(values).all() for values in rows.values()):
            raise WorkbenchError("{name} gives NaN. Run it in float32, or scan it for damage.", name=self.name)
        return rows, [cut[index] for index in restore]

    def _logits(self, batch: list[str]) -> dict[str, Any]:
        options = {"padding": len(batch) > 1, "truncation": True, "max_length": self.max_tokens, "return_tensors": "pt"}
        try:
            output = self._model(**self._tokenizer(batch, **options).to(self._model.device))
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            raise WorkbenchError(
                "{name} failed to run: {reason}. Check that the tokenizer is the model's own.",
                name=self.name,
                reason=str(error).partition("\n")[0][:300].rstrip("."),
            ) from error
        return {
            key.removesuffix("logits").removesuffix("_") or MAIN_HEAD: logits.cpu().double()
            for key, logits in output.items()
            if key.endswith("logits")
        }


AnyClassifier = Classifier | GgufClassifier


def open_classifier(model: Path | Checkpoint, device: str, dtype: str, settings: Settings) -> AnyClassifier:
    if isinstance(model, Path):
        return GgufClassifier(model, model.name, settings)
    return Classifier(model, device, dtype, settings)


def cut_note(classifier: AnyClassifier, count: int) -> Message:
    return Message("Texts cut at {limit} tokens: {count:,}.", limit=classifier.max_tokens, count=count)


def _without_torch(checkpoint: Checkpoint, settings: Settings, progress: OnProgress) -> Path | Checkpoint:
    """Its GGUF, if llama.cpp can run it."""
    if head_of(checkpoint.read("config.json")) and not checkpoint.configs.has(MULTI_HEAD_CONFIG):
        with suppress(UnsupportedError):
            return cached_gguf(checkpoint.path, settings.cache, name=checkpoint.name, progress=progress)
    return checkpoint


def classify(
    ref: str | Path,
    texts: Sequence[str],
    *,
    device: str = "cpu",
    dtype: str = "float32",
    settings: Settings | None = None,
    progress: OnProgress = no_progress,
) -> Classification:
    texts = [texts] if isinstance(texts, str) else texts
    if not texts:
        raise WorkbenchError("Give at least one text to classify.")
    settings = settings or load_settings()
    model = find_classifier(ref, settings, progress)
    if isinstance(model, Checkpoint) and (device, dtype) == ("cpu", "float32"):
        model = _without_torch(model, settings, progress)
    progress(Progress(Message("Loading {name}", name=model.name)))
    classifier = open_classifier(model, device, dtype, settings)
    heads, cut = classifier.run(texts, progress)

    def prediction(head: str, row: NDArray[np.float64]) -> Prediction:
        labels = classifier.head_labels(head, len(row))
        return Prediction(labels[row.argmax()], dict(zip(labels, row.tolist(), strict=True)))

    results = [
        ClassifiedText(text, {head: prediction(head, rows[index]) for head, rows in heads.items()}, cut[index])
        for index, text in enumerate(texts)
    ]
    return Classification(results, classifier.notes + ([cut_note(classifier, sum(cut))] if any(cut) else []))
