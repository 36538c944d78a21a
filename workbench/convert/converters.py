"""The one place that chooses a converter for a checkpoint."""

from pathlib import Path
from typing import Protocol

from workbench.convert.architecture import read_decoder
from workbench.core.progress import OnProgress
from workbench.models.checkpoint import Checkpoint
from workbench.models.config import Config


class Conversion(Protocol):
    """Making one checks the checkpoint, and writes nothing."""

    type: str
    size: int
    """Bytes of disk that writing needs."""

    def write(self, path: Path, progress: OnProgress) -> None:
        """The model goes to `path`, and its projector, if it has one, beside it as `own_projector` names it."""


def check_config(config: Config) -> None:
    """Refuse what config.json rules out, which can be done before any weights are downloaded."""
    read_decoder(config)


def plan_conversion(checkpoint: Checkpoint, *, lossless: bool) -> Conversion:
    from workbench.convert.to_gguf import DecoderConversion  # imports gguf, which running a model does not need

    return DecoderConversion(checkpoint, lossless=lossless)
