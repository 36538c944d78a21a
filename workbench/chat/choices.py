"""Which of the listed models Chat can run."""

from contextlib import suppress

from workbench.convert.converters import check_config
from workbench.core.policy import Policy
from workbench.errors import WorkbenchError
from workbench.models.checkpoint import Checkpoint
from workbench.models.file_names import TOKENIZER_FILES
from workbench.models.inventory import ListedModel
from workbench.models.refs import parse_ref


def can_chat(model: ListedModel) -> bool:
    """The operator's models are always offered, so that loading one says what is wrong with it."""
    if model.origin == "settings":
        return model.kind != "speech"
    if model.kind not in ("chat", "vision", "axera", "index"):
        return False
    if model.format != "safetensors" or model.path is None:
        return True
    try:
        check_config(Checkpoint(model.path, model.name).read("config.json"))
    except WorkbenchError:  # no converter on this machine can take it
        return False
    return any((model.path / name).is_file() for name in TOKENIZER_FILES)


def find_listed(ref: str, policy: Policy) -> str | None:
    """The operator's own spelling of a reference, if it is one of theirs."""
    for listed in policy.listed_models:
        with suppress(WorkbenchError):
            if parse_ref(listed) == parse_ref(ref):
                return listed
    return None
