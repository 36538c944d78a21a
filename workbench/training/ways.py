"""Which way of training suits the cases, and which model it starts from."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from workbench.cases.task import Case
from workbench.core.progress import OnProgress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.config import ConfigFiles, text
from workbench.models.fetch import fetch_files
from workbench.models.files import list_folder
from workbench.models.identify import identify
from workbench.models.locate import find_model
from workbench.settings import Settings
from workbench.training.encoder.shape import UnsuitedError, form_of
from workbench.training.language import is_english

WAYS = {"encoder": "workbench.training.encoder.way", "lora": "workbench.training.lora.way"}
CHAT_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class Choice(NamedTuple):
    method: str
    base: str
    reason: Message


def choose(cases: Sequence[Case], base: str | None, settings: Settings, progress: OnProgress) -> Choice:
    if base and not _is_encoder(base, settings, progress):
        return Choice("lora", base, Message("The base is a chat model."))
    try:
        form = form_of(cases)
    except UnsuitedError as error:
        if base:
            raise WorkbenchError(
                "An encoder cannot give these answers. {reason} Name a chat model as the base, or none.",
                reason=error.message,
            ) from error
        return Choice(
            "lora", CHAT_BASE, Message("{reason} So a chat model learns to write them.", reason=error.message)
        )
    reason = Message("The answers are labels, so a small encoder can pick them.")
    if form.pieces:
        reason = Message("The answers are made of labels and pieces of the prompt, so a small encoder can pick them.")
    usual = ENGLISH_ENCODER if is_english([case.prompt for case in cases]) else MULTILINGUAL_ENCODER
    return Choice("encoder", base or usual, reason)


def _is_encoder(base: str, settings: Settings, progress: OnProgress) -> bool:
    found = find_model(base, settings, prefer_checkpoint=True)
    if found.format != "safetensors" or "config.json" not in found.files:
        return found.format == "gguf" and identify(found).kind in ("embedding", "classifier")
    folder = fetch_files(found, [posixpath.join(found.folder, "config.json")], progress=progress) / found.folder
    return "bert" in text(ConfigFiles(list_folder(folder)).json("config.json"), "model_type")
