"""The one place that chooses a converter for a checkpoint."""

from pathlib import Path
from typing import Protocol

from workbench.convert.architecture import read_decoder
from workbench.core.progress import OnProgress
from workbench.models.checkpoint import Checkpoint
from workbench.models.config import Config
from workbench.models.identify import checkpoint_kind


class Conversion(Protocol):
    """Making one checks the checkpoint, and writes nothing."""

    type: str
    size: int
    """Bytes of disk that writing needs."""

    def write(self, path: Path, progress: OnProgress) -> None:
        """The model goes to `path`, and its projector, if it has one, beside it as `own_projector` names it."""


def check_config(config: Config) -> None:
    """Refuse what config.json rules out, which can be done before any weights are downloaded."""
    if _is_bert_encoder(config):
        from workbench.convert.bert import read_sizes

        read_sizes(config)
    else:
        read_decoder(config)


def plan_conversion(checkpoint: Checkpoint, *, lossless: bool) -> Conversion:
    # These import gguf, which running a model does not need.
    from workbench.convert.bert import BertConversion
    from workbench.convert.to_gguf import DecoderConversion

    converter = BertConversion if _is_bert_encoder(checkpoint.read("config.json")) else DecoderConversion
    return converter(checkpoint, lossless=lossless)


def _is_bert_encoder(config: Config) -> bool:
    """With a head, BERT is a classifier or a masked language model, and makes no embeddings."""
    return config.get("model_type") == "bert" and checkpoint_kind(config) == "embedding"
