"""What a GGUF file, a checkpoint or an Axera folder is. Headers and configs decide, since names are often wrong."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from workbench.errors import WorkbenchError
from workbench.models.config import Config, ConfigFiles, items, section, text, whole
from workbench.models.file_names import OWN_PROJECTOR_SUFFIX, own_projector, split_parts
from workbench.models.files import File, Listing, list_folder
from workbench.models.findings import Finding
from workbench.models.formats import axera_folder, gguf_file, index_file, safetensors_file, whisper_file
from workbench.models.precision import checkpoint_precision, gguf_precision
from workbench.models.schemes import UNKNOWN, fold
from workbench.models.schemes.module import Contents
from workbench.models.side_files import SideFiles
from workbench.models.stored import Container
from workbench.settings import LOCAL_LIMITS

if TYPE_CHECKING:
    from workbench.models.locate import Located

ModelKind = Literal["chat", "vision", "embedding", "classifier", "axera", "index", "speech", "other"]
SideKind = Literal["projector", "importance matrix", "draft head", "per-layer embeddings", "adapter"]
MODEL_KINDS: tuple[ModelKind, ...] = get_args(ModelKind)

_HEADER_BYTES = LOCAL_LIMITS.header_bytes
_SIDE_TYPES: dict[str, SideKind] = {"mmproj": "projector", "imatrix": "importance matrix", "adapter": "adapter"}
_DRAFT_ARCHITECTURES = ("eagle3", "dflash", "gemma4-assistant")
_SIDE_FILE_NAME = re.compile(
    r"mmproj|(^|[-_.])imatrix\.gguf$|^(imatrix|mtp|dflash|eagle3|dspark|ple)[-_.]", re.IGNORECASE
)
_RANK_POOLING = 4  # llama.cpp's LLAMA_POOLING_TYPE_RANK: the model scores a text


@dataclass(frozen=True)
class Identity:
    kind: ModelKind | SideKind
    precision: str
    size: int
    """Bytes of the weights: every part or shard, and the projector."""
    projector: str | None = None
    """For a vision GGUF, its projector's name in the listing."""
    complete: bool = True
    """False if a part is missing or cut short."""

    @property
    def is_model(self) -> bool:
        return self.kind in MODEL_KINDS


def identify(found: "Located", max_header_bytes: int = _HEADER_BYTES) -> Identity:
    if found.format == "axera":
        return identify_axera(found.listing, found.path)
    if found.format == "index":
        path = found.listing[found.path].path
        assert path
        index_file.read_header(path)  # raises if it is damaged
        return Identity("index", "int8", path.stat().st_size)
    if found.format == "whisper":
        head, size = found.listing[found.path].read(0, whisper_file.HEAD_BYTES)
        return Identity("speech", whisper_file.precision(head) or UNKNOWN, size)
    read = identify_gguf if found.format == "gguf" else identify_checkpoint
    return read(found.files, found.entry, max_header_bytes)


def is_speech_model(found: "Located") -> bool:
    """Only its config is read. One that cannot be read is left for its converter to explain."""
    with suppress(WorkbenchError):
        if found.format == "safetensors":
            return checkpoint_kind(ConfigFiles(found.files).json("config.json")) == "speech"
    return found.format == "whisper"


def identify_gguf(files: Listing, name: str, max_header_bytes: int = _HEADER_BYTES) -> Identity:
    """`name` is any part of the model. A chat model is a vision model if a projector that fits it lies beside it."""
    container = gguf_file.read_set(files, name, max_header_bytes)
    kind, size = gguf_kind(container), sum(container.file_sizes.values())
    projector = None
    if kind == "chat" and (projector := find_projector(files, name, container.metadata, max_header_bytes)):
        kind, size = "vision", size + files[projector].read(0, 1)[1]
    return Identity(kind, gguf_precision(container).name, size, projector, _no_errors(container.findings))


def identify_checkpoint(files: Listing, name: str, max_header_bytes: int = _HEADER_BYTES) -> Identity:
    """`files` is the checkpoint's own folder, and `name` its index, first shard or only safetensors file."""
    container, beside = safetensors_file.read_set(files, name, max_header_bytes), SideFiles(files)
    config = beside.model_config()
    tensors = fold(Contents(container.tensors, config, beside.declared_precision())).tensors
    kind: ModelKind | SideKind = checkpoint_kind(config)
    if beside.has("dual_config.json"):
        kind = "classifier"
    elif beside.has("modules.json") and kind != "classifier":  # sentence-transformers, whatever the model inside
        kind = "embedding"
    elif beside.has("adapter_config.json") and name.startswith("adapter"):
        kind = "adapter"
    size = sum(container.file_sizes.values())
    return Identity(kind, checkpoint_precision(tensors), size, complete=_no_errors(container.findings))


def identify_axera(files: Listing, within: str = "") -> Identity:
    """The precision of compiled layers can be read only on the NPU."""
    parts = axera_folder.find_parts(files, within)
    size = sum(files[name].read(0, 1)[1] for name in parts.weights)
    return Identity("axera", UNKNOWN, size, complete=not parts.missing)


def is_side_file(files: Listing, name: str, max_header_bytes: int = _HEADER_BYTES) -> bool:
    """Whether a GGUF only accompanies a model.

    A file that is still on the hub is judged by its name, since each header there is megabytes to fetch. So is a
    damaged one, which lets whoever opens a damaged model say what is wrong with it.
    """
    if files[name].path:
        with suppress(WorkbenchError):
            return gguf_kind(gguf_file.read_set(files, name, max_header_bytes)) not in MODEL_KINDS
    return bool(_SIDE_FILE_NAME.search(posixpath.basename(name)))


def check_runnable(path: Path) -> Path:
    """The file to hand to llama.cpp, which is the first part of a split. Raises unless it is a whole model."""
    container = gguf_file.open_gguf(path)
    if not container.tensors:
        raise WorkbenchError("{name} holds a vocabulary but no weights. Give the model's own GGUF.", name=path.name)
    if gguf_kind(container) not in MODEL_KINDS:
        raise WorkbenchError(
            "{name} only accompanies a model, as a projector or an importance matrix does. Give the model's own GGUF.",
            name=path.name,
        )
    return path.with_name(split_parts(path.name)[0])


def gguf_kind(container: Container) -> ModelKind | SideKind:
    """From one model's header alone, so never "vision", which takes a second file."""
    metadata, tensors = container.metadata, container.tensors
    architecture = text(metadata, "general.architecture")
    if side_kind := _SIDE_TYPES.get(text(metadata, "general.type")):
        return side_kind
    if architecture == "clip":
        return "projector"
    if architecture in _DRAFT_ARCHITECTURES or _holds_only_prediction_layers(container):
        return "draft head"
    if list(tensors) == ["per_layer_token_embd.weight"]:
        return "per-layer embeddings"
    if not tensors:
        return "other"
    pooling = whole(metadata, f"{architecture}.pooling_type")
    if pooling == _RANK_POOLING or f"{architecture}.classifier.output_labels" in metadata:
        return "classifier"
    if pooling or metadata.get(f"{architecture}.attention.causal") is False:
        return "embedding"
    return "chat"


def writes_text(config: Config) -> bool:
    classes = str(config.get("architectures"))
    return bool(re.search("ForCausalLM|ForConditionalGeneration|LMHeadModel|ChatModel", classes))


def is_reranker(config: Config) -> bool:
    """A classifier with one output, which is its score for a pair of texts."""
    return checkpoint_kind(config) == "classifier" and len(section(config, "id2label")) == 1


def checkpoint_kind(config: Config) -> ModelKind:
    """From config.json alone, which is enough to refuse a hub model before its weights are fetched."""
    classes = " ".join(map(str, items(config, "architectures")))
    if "ForSequenceClassification" in classes:
        return "classifier"
    if config.get("model_type") == "whisper":
        return "speech"
    if section(config, "vision_config"):
        return "vision" if writes_text(config) else "other"
    if writes_text(config):
        return "chat"
    # A text encoder with no head, such as BertModel, gives only its hidden states.
    return "embedding" if classes.endswith("Model") and whole(config, "vocab_size") else "other"


def find_projector(files: Listing, name: str, metadata: Config, max_header_bytes: int = _HEADER_BYTES) -> str | None:
    """The projector beside a model whose output is as wide as the model's input. The likest name wins among several."""
    width = whole(metadata, f"{text(metadata, 'general.architecture')}.embedding_length")
    fitting = []
    for other, projector in _projectors_beside(files, name, max_header_bytes):
        sees = projector.get("clip.has_vision_encoder") is not False
        # A folder of variants holds unrelated models, some of which are equally wide.
        owner = other.removesuffix(OWN_PROJECTOR_SUFFIX)
        is_anothers = owner != other and not name.startswith(owner)
        if sees and not is_anothers and whole(projector, "clip.vision.projection_dim") in (width, None):
            fitting.append(other)

    def likeness(other: str) -> tuple[bool, int, bool]:
        # Few CPUs compute in BF16, so F16 settles a tie.
        return other == own_projector(name), len(_words(other) & _words(name)), "f16" in _words(other)

    return max(fitting, key=likeness, default=None)


def projector_of(model: Path) -> Path | None:
    """The projector of a GGUF on this machine, such as one that `runnable_gguf` gave. None if it cannot see."""
    name = find_projector(list_folder(model.parent), model.name, gguf_file.open_gguf(model).metadata)
    return model.with_name(name) if name else None


def _projectors_beside(files: Listing, name: str, max_header_bytes: int) -> Iterator[tuple[str, Config]]:
    for other, file in sorted(files.items()):
        is_neighbour = other != name and posixpath.dirname(other) == posixpath.dirname(name)
        if is_neighbour and other.lower().endswith(".gguf"):
            with suppress(WorkbenchError):
                if _may_be_projector(file):
                    header = gguf_file.read_header(file, max_header_bytes)
                    if gguf_kind(header) == "projector":
                        yield other, header.metadata


def _may_be_projector(file: File) -> bool:
    """Saves reading every variant's vocabulary: writers put the architecture at the very start of the header."""
    return b"clip" in file.read(0, 4096)[0] if file.path else "mmproj" in file.name.lower()


def _holds_only_prediction_layers(container: Container) -> bool:
    """A multi-token prediction head that was split from its model keeps the layer numbers that follow the model's."""
    names = container.tensors
    return any(".nextn." in name for name in names) and not any(name.startswith("blk.0.") for name in names)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^-.]+", posixpath.basename(name).lower()))


def _no_errors(findings: list[Finding]) -> bool:
    return not any(finding.severity == "error" for finding in findings)
