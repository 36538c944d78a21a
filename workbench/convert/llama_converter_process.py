"""What runs in a child process while llama.cpp's converter does its work.

Nothing here may import `huggingface_hub` beforehand, since it reads its offline switch only once.
"""

import importlib
import logging
import os
import sys
from pathlib import Path
from typing import Any

from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.llama.model import Model
from workbench.messages import Message
from workbench.models.file_names import own_projector
from workbench.models.store import file_stem


class _LastError(logging.Handler):
    """Keeps the converter's log off the terminal. It explains some failures only there, and then exits."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        self.text = record.getMessage()


def run_converter(source: Path, folder: Path, path: Path, type_name: str, name: str, progress: OnProgress) -> None:
    """Write the model in `folder` to `path`, and its projector beside it if the converter knows how."""
    progress(Progress(Message("Converting {name} to {type} GGUF", name=name, type=type_name)))
    os.environ.update(HF_HUB_OFFLINE="1", TQDM_DISABLE="1", TRANSFORMERS_VERBOSITY="error")
    # An empty cache of downloads, so that no repository's code can be found there either.
    os.environ.update(dict.fromkeys(("HF_HOME", "HF_HUB_CACHE", "HF_MODULES_CACHE"), str(folder.parent / "hub")))
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    # The converter needs its own copy of gguf, and importing this package may have loaded the installed one.
    for module in [module for module in sys.modules if module.partition(".")[0] == "gguf"]:
        del sys.modules[module]
    log = _LastError(logging.ERROR)
    logging.basicConfig(handlers=[log], force=True)
    logging.captureWarnings(True)

    def run(output: Path, *options: str) -> None:
        sys.argv = ["convert", str(folder), "--outfile", str(output), "--model-name", file_stem(name), *options]
        importlib.import_module("convert_hf_to_gguf").main()

    def reason(error: BaseException) -> str:
        said = log.text if isinstance(error, SystemExit) else f"{type(error).__name__}: {error}"
        return " ".join(said.replace(f"{folder}/", "").replace(str(folder), name).split())[:300].rstrip(".")

    try:
        conversion = importlib.import_module("conversion")
        config = conversion.ModelBase.load_hparams(folder, False)
        text_class = conversion.get_model_class(conversion.get_model_architecture(config, conversion.ModelType.TEXT))
        if text_class.__name__ == "GPT2Model":
            _skip_attention_masks(text_class)
        # Chat does not use layers that predict several tokens, and many fine-tunes declare them and lack them.
        without_mtp = ["--no-mtp"] if text_class.supports_mtp_export else []
        run(path, "--outtype", type_name.lower(), "--sentence-transformers-dense-modules", *without_mtp)
    except (Exception, SystemExit) as error:  # another project's program, which can fail in any way
        raise _failure(name, reason(error)) from error

    vision_class = conversion.get_model_architecture(config, conversion.ModelType.MMPROJ)
    if config.get("vision_config") and vision_class in conversion.MMPROJ_MODEL_MAP:
        progress(Progress(Message("Converting the projector of {name}", name=name)))
        try:
            run(path.with_name(own_projector(path.name)), "--outtype", "f16", "--mmproj")
        except Exception as error:  # noqa: BLE001 - text-only fine-tunes often keep the config and drop the encoder
            path.with_name(own_projector(path.name)).unlink(missing_ok=True)
            print(f"{name} will take no pictures. Its projector did not convert: {reason(error)}", file=sys.stderr)


def _skip_attention_masks(text_class: Any) -> None:
    """OpenAI's GPT-2 stores its causal masks as tensors. The converter means to drop them, but fails on them."""
    keep = text_class.filter_tensors
    masks = (".attn.bias", ".attn.masked_bias")
    text_class.filter_tensors = staticmethod(lambda item: None if item[0].endswith(masks) else keep(item))


def load_model(path: Path, name: str, progress: OnProgress) -> None:
    try:
        Model(path, progress=progress).close()
    except WorkbenchError as error:
        raise _failure(name, Message("the result does not load: {reason}", reason=error.values["reason"])) from error


def _failure(name: str, reason: Message | str) -> WorkbenchError:
    return WorkbenchError(
        "llama.cpp's converter could not convert {name} ({reason}). Use a GGUF of this model: look under "
        "'Quantizations' on its huggingface.co page.",
        name=name,
        reason=reason,
    )
