"""Telling from names alone which files of a folder or repository are a model."""

import posixpath
import re
from collections.abc import Sequence

from workbench.errors import WorkbenchError
from workbench.models.formats.axera_folder import is_axera
from workbench.models.formats.bad_files import PICKLE_SUFFIXES, pickle_refusal
from workbench.models.formats.gguf_file import split_parts
from workbench.models.formats.safetensors_file import INDEX_SUFFIX, SHARD
from workbench.models.refs import has_quant

_NOT_A_MODEL = re.compile(r"mmproj|(^|[-_.])imatrix\.gguf$|^\.", re.IGNORECASE)


def gguf_models(names: Sequence[str]) -> list[str]:
    """One name for each model among the files: of a split, the first part."""
    models = (name for name in names if name.lower().endswith(".gguf"))
    return sorted({split_parts(name)[0] for name in models if not _NOT_A_MODEL.search(posixpath.basename(name))})


def with_quant(ggufs: Sequence[str], quant: str) -> list[str]:
    """Of `x-Q4_0` and `x-UD-Q4_0`, the plain one is meant."""
    matches = [name for name in ggufs if has_quant(name, quant)]
    whole = [name for name in matches if split_parts(name) == [name]] or matches
    return [name for name in whole if f"-ud-{quant}".lower() not in name.lower()] or whole


def several_models(where: str, ggufs: Sequence[str]) -> WorkbenchError:
    return WorkbenchError("{name} holds several models: {files}. Name one of them.", name=where, files=name_some(ggufs))


def no_weights(where: str, names: Sequence[str]) -> WorkbenchError:
    if is_axera(names):
        return WorkbenchError("{name} is compiled for an Axera NPU. Name the model that it was built from.", name=where)
    if pickles := [name for name in names if name.lower().endswith(PICKLE_SUFFIXES)]:
        return pickle_refusal(pickles[0])
    return WorkbenchError("{name} holds no GGUF or safetensors weights. Name a model's own folder.", name=where)


def name_some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (", …" if len(names) > 12 else "") or "-"


def stands_for_folder(name: str) -> bool:
    return name in ("config.json", "model.safetensors") or name.endswith(INDEX_SUFFIX) or bool(SHARD.fullmatch(name))
