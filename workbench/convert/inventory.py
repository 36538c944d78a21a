"""Which models are on this machine, for a picker."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from workbench.convert.architecture import read_decoder
from workbench.convert.cache import converted_checkpoints
from workbench.errors import WorkbenchError
from workbench.models.checkpoint import Checkpoint
from workbench.models.file_names import gguf_sets, safetensors_sets, split_parts
from workbench.models.files import list_folder
from workbench.models.hub import Hub
from workbench.models.refs import HubRef
from workbench.settings import Settings


def cached_models(settings: Settings) -> list[str]:
    """References to the models that can be chatted with without the network. Only names and configs are read."""
    hub = replace(Hub.from_settings(settings), offline=True)
    repos = sorted(set(_cached_repos(hub)))
    refs = [ref for repo in repos for ref in _ready_refs(hub, repo)]
    refs += [str(found.path) for found in converted_checkpoints(settings.cache) if found.name not in refs]
    variants = variants_folder(settings)
    refs += [str(variants / name) for name in gguf_sets(list(list_folder(variants)))]
    return list(dict.fromkeys(refs))


def variants_folder(settings: Settings) -> Path:
    """Where the page writes quantized variants unless told otherwise."""
    return settings.cache / "variants"


def _cached_repos(hub: Hub) -> Iterator[str]:
    from huggingface_hub.constants import HF_HUB_CACHE

    for folder in Path(HF_HUB_CACHE).glob("models--*--*"):
        yield folder.name.removeprefix("models--").replace("--", "/", 1)
    if hub.mirror:
        yield from (f"{folder.parent.name}/{folder.name}" for folder in hub.mirror.glob("*/*/"))


def _ready_refs(hub: Hub, repo: str) -> Iterator[str]:
    ref = HubRef(repo)
    with suppress(WorkbenchError, OSError):
        names = hub.list_files(ref)
        yield from (f"{repo}/{name}" for name in gguf_sets(names) if set(split_parts(name)) <= set(names))
        if "tokenizer.json" in names and (config := hub.cached(ref, "config.json")) and safetensors_sets(names):
            checkpoint = Checkpoint(config.parent, repo)
            read_decoder(checkpoint.read("config.json"))
            checkpoint.tensors()  # raises if a shard has yet to arrive
            yield repo
