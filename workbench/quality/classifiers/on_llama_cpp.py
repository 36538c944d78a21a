"""A classifier's GGUF, with the same face as the classifiers that run in torch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench.core.progress import OnProgress, Progress
from workbench.engines.encoder.answerer import PublishedClassifier
from workbench.errors import WorkbenchError
from workbench.llama.model import Model
from workbench.messages import Message
from workbench.models.classifier_head import CLASSIFIER_KEY
from workbench.models.formats.gguf_file import open_gguf
from workbench.prompts.tokenizers.wordpiece import rebuild_wordpiece
from workbench.settings import Settings

MAIN_HEAD = "label"


def is_classifier_file(path: Path) -> bool:
    return CLASSIFIER_KEY in open_gguf(path).metadata


class GgufClassifier:
    def __init__(self, path: Path, name: str, settings: Settings) -> None:
        if not is_classifier_file(path):
            raise WorkbenchError(
                "{name} was not converted from a BERT or DistilBERT classifier here. Name that, or use Chat.",
                name=path.name,
            )
        self.name, self._model = name, Model(path)
        self._classifier = PublishedClassifier(self._model, path, settings)
        self.labels, self.max_tokens = list(self._classifier.head.labels), self._classifier.limit
        self.independent_labels = self._classifier.head.independent
        self.notes: list[Message] = []

    def vocabulary(self) -> dict[str, int]:
        return dict(rebuild_wordpiece(self._model).get_vocab())

    def head_labels(self, head: str, count: int) -> list[str]:
        return self.labels

    def run(self, texts: Sequence[str], progress: OnProgress) -> tuple[dict[str, NDArray[np.float64]], list[bool]]:
        rows, cut = [], []
        for done, text in enumerate(texts):
            progress(Progress(Message("Classifying with {name}", name=self.name), done, len(texts)))
            logits, tokens = self._classifier.logits(text.encode(errors="replace").decode())
            rows.append(self._classifier.probabilities(logits))
            cut.append(tokens > self.max_tokens)
        return {MAIN_HEAD: np.array(rows)}, cut
