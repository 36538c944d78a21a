"""From a reference to files on this machine: a GGUF, or a checkpoint and its conversion."""

from pathlib import Path

from workbench.convert.architecture import read_decoder
from workbench.convert.cache import cached_gguf, find_conversion
from workbench.core.progress import OnProgress, no_progress
from workbench.errors import WorkbenchError
from workbench.models.checkpoint import Checkpoint
from workbench.models.file_names import gguf_models, no_weights, several_models, stands_for_folder
from workbench.models.files import LocalFile, list_folder
from workbench.models.formats.bad_files import HEAD_BYTES, is_archive, is_gguf, is_safetensors, refuse_impostor
from workbench.models.formats.gguf_file import check_runnable
from workbench.models.formats.safetensors_file import safetensors_sets
from workbench.models.hub import Hub
from workbench.models.refs import HubRef, LocalRef, parse_ref
from workbench.models.repository import CheckConfig, Repository
from workbench.settings import Settings


def model_ref(ref: str | Path) -> LocalRef | HubRef:
    parsed = parse_ref(ref)
    if not isinstance(parsed, LocalRef | HubRef):
        raise WorkbenchError("This needs a model's files, not a server's address. Give a path or a hub id.")
    return parsed


def resolve_gguf(ref: LocalRef | HubRef, settings: Settings, progress: OnProgress = no_progress) -> Path:
    """A GGUF that llama.cpp can run. A checkpoint becomes Q8_0."""
    found = locate(ref, settings, progress, check_config=read_decoder)
    if isinstance(found, Path):
        return found
    return cached_gguf(found.path, settings.cache, name=found.name, progress=progress)


def locate(
    ref: LocalRef | HubRef,
    settings: Settings,
    progress: OnProgress = no_progress,
    *,
    prefer_checkpoint: bool = False,
    check_config: CheckConfig | None = None,
) -> Path | Checkpoint:
    """A checked GGUF file or a checkpoint. `check_config` may refuse a hub model before its weights are fetched."""
    if isinstance(ref, LocalRef):
        return _locate_on_disk(ref.path, prefer_checkpoint)
    hub = Hub.from_settings(settings)
    if not (ref.path or ref.quant) and (config := hub.cached(ref, "config.json")):
        checkpoint = Checkpoint(config.parent, ref.repo)
        if find_conversion(checkpoint, settings.cache):  # so it is complete, and the hub need not be asked
            return checkpoint
    found = Repository(hub, ref, progress).fetch_model(prefer_checkpoint, check_config)
    if ref.quant and isinstance(found, Checkpoint):
        return cached_gguf(found.path, settings.cache, name=found.name, progress=progress)
    return found


def _locate_on_disk(path: Path, prefer_checkpoint: bool) -> Path | Checkpoint:
    if not path.is_dir():
        if stands_for_folder(path.name):
            return _checkpoint_in(path.parent)
        head = LocalFile(path).read(0, HEAD_BYTES)[0]
        refuse_impostor(path.name, head)
        if is_archive(head):
            raise WorkbenchError("{name} is an archive. Unpack it, and name the model's folder.", name=path.name)
        if not is_gguf(head) and (is_safetensors(head) or path.suffix.lower() == ".safetensors"):
            return Checkpoint(path, path.stem)
        return check_runnable(path)
    names = list(list_folder(path))
    ggufs = gguf_models(names)
    if safetensors_sets(names) and (len(ggufs) != 1 or prefer_checkpoint):
        return _checkpoint_in(path)
    if not ggufs:
        raise no_weights(path.name, names)
    if len(ggufs) > 1:
        raise several_models(path.name, ggufs)
    return check_runnable(path / ggufs[0])


def _checkpoint_in(folder: Path) -> Checkpoint:
    folder = folder.resolve()
    repo = folder.parent.parent.name  # a folder of the hub's cache is named after its commit
    in_hub_cache = folder.parent.name == "snapshots" and repo.startswith("models--")
    return Checkpoint(folder, repo.removeprefix("models--").replace("--", "/") if in_hub_cache else folder.name)
