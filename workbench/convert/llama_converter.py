"""Converting with llama.cpp's own converter, for the checkpoints that the workbench's does not cover.

That converter asks transformers to trust a repository's code, and reads pickles. So it never sees the checkpoint's
folder, only one that holds the safetensors files and the known configs, with every pointer to code taken out.
"""

import json
import re
import shutil
import tempfile
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from workbench.convert.llama_converter_process import load_model, run_converter
from workbench.core.jobs import Job
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.llama.install_note import install_under_way, wait_for_install
from workbench.models.checkpoint import Checkpoint
from workbench.models.config import Config, items, section
from workbench.models.file_names import CONFIG_FILES, POOLING_FILES, SIDE_FILES

_BYTES_PER_VALUE = {"F32": 4.0, "F16": 2.0, "BF16": 2.0, "Q8_0": 34 / 32}
_HEADER_ALLOWANCE = 50_000_000
_NEEDED_MODULES = {"torch": "torch", "transformers": "torch", "sentencepiece": "torch", "llama_cpp": "llama"}


def check_extras(what: object) -> None:
    """`what` is the part of the checkpoint that the workbench's own converter does not cover."""
    for module, extra in _NEEDED_MODULES.items():
        is_coming = extra == "llama" and install_under_way()
        if not (is_coming or find_spec(module)):  # importing torch would take seconds
            raise WorkbenchError(
                "Converting {what} takes llama.cpp's converter, which needs the '{extra}' extra. Install it (in the "
                "project's folder: make install), or use a GGUF of this model.",
                what=what,
                extra=extra,
            )


def check_architecture(config: Config, source: Path) -> None:
    """Refuse a model that the converter has no class for. Its table is read as text, since importing it takes torch."""
    table = (source / "conversion" / "__init__.py").read_text(encoding="utf-8").partition("\nMMPROJ_MODEL_MAP")[0]
    known = set(re.findall(r'^ +"([^"]+)": "', table, re.MULTILINE))
    parts = [config, *(section(config, key) for key in ("text_config", "llm_config", "lm_config", "language_config"))]
    names = [str(name) for part in parts for name in items(part, "architectures")[:1]]
    if names and not known.intersection(names):
        raise WorkbenchError(
            "llama.cpp does not know the architecture {name}, so it cannot be converted. Choose another model.",
            name=names[0][:80],
        )


class LlamaCppConversion:
    def __init__(self, checkpoint: Checkpoint, source: Path, *, wanted: str | None) -> None:
        """`source` is the folder of the converter."""
        from workbench.convert.gguf_writer import matrix_type  # imports gguf, which running a model does not need

        self._checkpoint, self._source = checkpoint, source
        config = checkpoint.read("config.json")
        check_architecture(config, source)
        tensors = checkpoint.tensors().values()
        matrices = [tensor for tensor in tensors if len(tensor.shape or ()) > 1]
        self.type = matrix_type(matrices, wanted)
        values = sum(tensor.count for tensor in tensors)
        self._expected_bytes = values * _BYTES_PER_VALUE[self.type]
        # Projectors, and matrices whose rows do not suit Q8_0, are stored as F16.
        self.size = int(max(self._expected_bytes, 2 * values)) + _HEADER_ALLOWANCE

    def write(self, path: Path, progress: OnProgress) -> None:
        def with_bytes_written(latest: Progress) -> None:
            written = 0
            with suppress(FileNotFoundError):  # a projector that failed is removed
                written = sum(file.stat().st_size for file in path.parent.glob("*.gguf"))
            progress(Progress(latest.stage, written, self._expected_bytes) if written else latest)

        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            folder = copy_without_code(self._checkpoint, Path(scratch) / "model")
            work = partial(run_converter, self._source, folder, path, self.type, self._checkpoint.name)
            Job(work).result(with_bytes_written)
        # The converter can succeed in writing a file that llama.cpp then refuses, or crashes on.
        wait_for_install(progress)
        Job(partial(load_model, path, self._checkpoint.name)).result(progress)


def copy_without_code(checkpoint: Checkpoint, folder: Path) -> Path:
    """The weights are linked, under names of our own, so that no index can point the converter at another file."""
    folder.mkdir()
    weights = sorted({part.path for tensor in checkpoint.tensors().values() for part in tensor.parts if part.path})
    for number, path in enumerate(weights, 1):
        name = "model" if len(weights) == 1 else f"model-{number:05}-of-{len(weights):05}"
        (folder / f"{name}.safetensors").symlink_to(path.absolute())
    configs = checkpoint.configs
    for name in (*SIDE_FILES, *POOLING_FILES):
        if not (checkpoint.folder / name).is_file():
            continue
        (folder / name).parent.mkdir(exist_ok=True)
        if name in CONFIG_FILES and name.endswith(".json"):
            (folder / name).write_text(json.dumps(_without_code(configs.json(name))))
        elif name in SIDE_FILES and name.endswith((".json", ".jinja", ".txt")):
            (folder / name).write_text(configs.text(name), encoding="utf-8")  # less any byte order mark
        else:
            shutil.copyfile(checkpoint.folder / name, folder / name)
    return folder


def _without_code(value: Any) -> Any:
    """`auto_map` names a repository's Python, and the other two send transformers to files of its choosing."""
    if not isinstance(value, dict):
        return value
    unsafe = ("auto_map", "configuration_files", "fast_tokenizer_files")
    return {key: _without_code(item) for key, item in value.items() if key not in unsafe}
