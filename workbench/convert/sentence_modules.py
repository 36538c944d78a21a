"""The modules that a sentence-transformers checkpoint applies after its model.

One that is left out gives wrong vectors.
"""

import json

from workbench.errors import WorkbenchError
from workbench.models.checkpoint import Checkpoint
from workbench.models.config import ConfigFiles, items, text, whole
from workbench.models.file_names import DENSE_FOLDERS
from workbench.models.files import list_folder
from workbench.models.gguf_layout import TRUNCATION_KEY

# The engine normalizes every vector, and dropout does nothing outside training.
_ALWAYS_APPLIED = ("Transformer", "Normalize", "Dropout")


def listed_modules(checkpoint: Checkpoint) -> list[tuple[str, str]]:
    """Each one's class and folder, in the order in which they are applied."""
    try:
        modules = json.loads(checkpoint.configs.text("modules.json") or "[]")
        return [(module["type"].rpartition(".")[2], module.get("path", "")) for module in modules]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise WorkbenchError("modules.json is not a list of modules. Repair it or download it again.") from error


def truncation_metadata(checkpoint: Checkpoint) -> dict[str, int]:
    """Where sentence-transformers cuts a text, which is often well before the model's last position."""
    for file, key in (("sentence_bert_config.json", "max_seq_length"), ("tokenizer_config.json", "model_max_length")):
        length = whole(checkpoint.configs.json(file), key) if checkpoint.configs.has(file) else None
        if length and 0 < length < 2**31:  # a tokenizer with no limit states 10 to the 30th
            return {TRUNCATION_KEY: length}
    return {}


def check_modules(checkpoint: Checkpoint) -> None:
    """Refuse a checkpoint unless its GGUF will apply every module."""
    modules = listed_modules(checkpoint)
    dense = [folder for kind, folder in modules if kind == "Dense"]
    for place, (kind, folder) in enumerate(modules):
        is_last_or_harmless = kind != "Normalize" or not any(later == "Dense" for later, _ in modules[place:])
        is_applied = (kind in _ALWAYS_APPLIED and is_last_or_harmless) or (kind, folder) == ("Pooling", "1_Pooling")
        if not (is_applied or (kind == "Dense" and _runs_dense(checkpoint, dense))):
            raise WorkbenchError(
                "{model} has a {kind} module ({folder}) that llama.cpp cannot apply, so its vectors would be wrong. "
                "Choose another embedding model.",
                model=checkpoint.name,
                kind=kind[:60],
                folder=str(folder)[:60],
            )


def _runs_dense(checkpoint: Checkpoint, folders: list[str]) -> bool:
    """llama.cpp has room for EmbeddingGemma's two: plain matrices that end at the model's own width."""
    config = checkpoint.read("config.json")
    if items(config, "architectures") != ["Gemma3TextModel"] or tuple(folders) != DENSE_FOLDERS:
        return False
    for name in (f"{folder}/{file}" for folder in folders for file in ("config.json", "model.safetensors")):
        if not (checkpoint.folder / name).is_file():
            raise WorkbenchError(
                "{model} has no {name}. Put that file beside the weights.", model=checkpoint.name, name=name
            )
    layers = [ConfigFiles(list_folder(checkpoint.folder / folder)).json("config.json") for folder in folders]
    are_plain = all(
        layer.get("bias") is False
        and text(layer, "activation_function").endswith("Identity")
        and not layer.get("use_residual")
        for layer in layers
    )
    return are_plain and whole(layers[-1], "out_features") == whole(config, "hidden_size")
