"""What a classifier's GGUF says of its head, as JSON under `CLASSIFIER_KEY`. llama.cpp's own keys say too little."""

from typing import Literal

import msgspec

from workbench.errors import WorkbenchError
from workbench.models.config import Config, section, text
from workbench.models.identify import checkpoint_kind, is_reranker

CLASSIFIER_KEY = "workbench.classifier"


class Head(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    labels: tuple[str, ...]
    activation: Literal["tanh", "relu"]
    """Between its two layers."""
    independent: bool
    """Whether several labels can hold at once."""


def head_of(config: Config) -> Head | None:
    """None unless the config is that of a BERT or DistilBERT classifier."""
    family = text(config, "model_type")
    if family not in ("bert", "distilbert") or checkpoint_kind(config) != "classifier" or is_reranker(config):
        return None
    names = section(config, "id2label")
    return Head(
        labels=tuple(str(names.get(str(number), f"LABEL_{number}")) for number in range(len(names) or 2)),
        activation="tanh" if family == "bert" else "relu",
        independent=config.get("problem_type") == "multi_label_classification",
    )


def read_head(stored: str, name: str) -> Head:
    try:
        return msgspec.json.decode(stored, type=Head)
    except ValueError as error:
        raise WorkbenchError(
            "The head of {name} is damaged, or from a later release. Convert the classifier again.", name=name
        ) from error
