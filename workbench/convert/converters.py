"""The one place that chooses a converter: the workbench's own where it covers a checkpoint, and else llama.cpp's."""

from pathlib import Path
from typing import Protocol

from workbench.convert.architecture import UnsupportedError, read_decoder, unsupported
from workbench.convert.llama_converter import LlamaCppConversion, check_architecture, check_extras
from workbench.convert.sentence_modules import check_modules, listed_modules
from workbench.core.progress import OnProgress, no_progress
from workbench.errors import WorkbenchError
from workbench.llama.source import converter_source
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.classifier_head import head_of
from workbench.models.config import Config
from workbench.models.identify import checkpoint_kind, is_reranker


class Conversion(Protocol):
    """Making one checks the checkpoint, and writes nothing."""

    type: str
    size: int
    """Bytes of disk that writing needs."""

    def write(self, path: Path, progress: OnProgress) -> None:
        """The model goes to `path`, and its projector, if it has one, beside it as `own_projector` names it."""


def check_config(config: Config, cache: Path | None = None, progress: OnProgress = no_progress) -> None:
    """Refuse what config.json rules out, which can be done before any weights are downloaded.

    With `cache`, llama.cpp's converter is fetched if the model needs it, and asked whether it knows the architecture.
    """
    if _is_bert_encoder(config):
        from workbench.convert.bert import read_sizes

        read_sizes(config)
        return
    try:
        read_decoder(config)
    except UnsupportedError as uncovered:
        _check_for_llama_cpp(config, uncovered)
        if cache:
            check_architecture(config, converter_source(cache, progress))


def plan_conversion(
    checkpoint: Checkpoint, cache: Path, progress: OnProgress, *, wanted: str | None, offline: bool
) -> Conversion:
    """`wanted` is the matrices' GGUF type. With None they keep the checkpoint's own precision."""
    # These import gguf, which running a model does not need.
    from workbench.convert.bert import BertConversion
    from workbench.convert.to_gguf import DecoderConversion

    config = checkpoint.read("config.json")
    check_modules(checkpoint)
    if _is_bert_encoder(config):  # what it refuses, llama.cpp's converter would drop without a word
        return BertConversion(checkpoint, wanted=wanted)
    try:
        if listed_modules(checkpoint):  # the workbench's own converter would write a chat model
            raise unsupported(Message("a decoder that makes embeddings"))
        return DecoderConversion(checkpoint, wanted=wanted)
    except UnsupportedError as uncovered:
        _check_for_llama_cpp(config, uncovered)
    return LlamaCppConversion(checkpoint, converter_source(cache, progress, offline=offline), wanted=wanted)


def _is_bert_encoder(config: Config) -> bool:
    """One that embeds, reranks or classifies. Nothing here runs BERT's other heads."""
    if head_of(config):
        return True
    if is_reranker(config):
        return config.get("model_type") in ("bert", "xlm-roberta")
    return config.get("model_type") == "bert" and checkpoint_kind(config) == "embedding"


def _check_for_llama_cpp(config: Config, uncovered: UnsupportedError) -> None:
    # llama.cpp converts some of these, but nothing in the workbench could run the result.
    if config.get("is_encoder_decoder"):
        raise WorkbenchError("This is an encoder-decoder model, like T5 or Whisper. Choose a decoder-only model.")
    check_extras(uncovered.values["what"])
