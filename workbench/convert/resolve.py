"""From a reference to files on this machine: choosing among a repository's files, downloading and converting."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.checkpoints.bad_files import HEAD_BYTES, PICKLE_SUFFIXES, is_safetensors, pickle_refusal
from workbench.checkpoints.files import LocalFile, list_folder, read_json
from workbench.checkpoints.gguf_file import check_runnable, split_parts
from workbench.checkpoints.safetensors_file import INDEX_SUFFIX, SHARD, safetensors_sets
from workbench.convert.architecture import read_decoder
from workbench.convert.cache import cached_gguf, converted_checkpoints, find_conversion
from workbench.convert.checkpoint import CONVERSION_FILES, Checkpoint
from workbench.errors import WorkbenchError
from workbench.hub import Hub, HubError
from workbench.progress import OnProgress, no_progress
from workbench.refs import HubRef, LocalRef, parse_ref
from workbench.settings import Settings

# What a tokenizer or a classifier may need beside the weights. Never code, and never pickles.
SIDE_FILES = (
    *CONVERSION_FILES,
    "dual_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "spm.model",
)
_USUAL_QUANTS = ("Q4_K_M", "Q8_0")  # llama.cpp's own choice first
_NOT_A_MODEL = re.compile(r"mmproj|(^|[-_.])imatrix\.gguf$|^\.", re.IGNORECASE)

CheckConfig = Callable[[Mapping[str, Any]], object]


def model_ref(ref: str | Path) -> LocalRef | HubRef:
    parsed = parse_ref(ref)
    if not isinstance(parsed, LocalRef | HubRef):
        raise WorkbenchError("This needs a model's files, not a server's address. Give a path or a hub id.")
    return parsed


def resolve_gguf(
    ref: LocalRef | HubRef, settings: Settings, progress: OnProgress = no_progress, *, lossless: bool = False
) -> Path:
    """A GGUF that llama.cpp can run. A checkpoint becomes Q8_0, or with `lossless` keeps its own precision."""
    lossless &= not (isinstance(ref, HubRef) and ref.quant)
    if isinstance(ref, HubRef) and (done := _converted_before(ref, settings, lossless)):
        return done
    found = locate(ref, settings, progress, prefer_checkpoint=lossless, check_config=read_decoder)
    if isinstance(found, Path):
        return found
    return cached_gguf(found.path, settings.cache, name=found.name, lossless=lossless, progress=progress)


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
    if ref.path or ref.quant:  # these name one file, so a copy on this machine is the answer
        with suppress(WorkbenchError):
            return _locate_on_hub(replace(hub, offline=True), ref, progress, prefer_checkpoint, None, only_gguf=True)
    return _locate_on_hub(hub, ref, progress, prefer_checkpoint, check_config)


def cached_models(settings: Settings) -> list[str]:
    """References to the models that can be chatted with without the network. Only names and configs are read."""
    hub = replace(Hub.from_settings(settings), offline=True)
    repos = sorted(set(_cached_repos(hub)))
    refs = [ref for repo in repos for ref in _ready_refs(hub, repo)]
    refs += [str(found.path) for found in converted_checkpoints(settings.cache) if found.name not in refs]
    variants = variants_folder(settings)
    refs += [str(variants / name) for name in _ggufs(list(list_folder(variants)))]
    return list(dict.fromkeys(refs))


def variants_folder(settings: Settings) -> Path:
    """Where the page writes quantized variants unless told otherwise."""
    return settings.cache / "variants"


def _locate_on_disk(path: Path, prefer_checkpoint: bool) -> Path | Checkpoint:
    if not path.is_dir():
        if _stands_for_folder(path.name):
            return _checkpoint_in(path.parent)
        if is_safetensors(LocalFile(path).read(0, HEAD_BYTES)[0]) or path.suffix.lower() == ".safetensors":
            return Checkpoint(path, path.stem)
        return check_runnable(path)
    names = list(list_folder(path))
    ggufs = _ggufs(names)
    if safetensors_sets(names) and (len(ggufs) != 1 or prefer_checkpoint):
        return _checkpoint_in(path)
    if not ggufs:
        raise _no_weights(path.name, names)
    if len(ggufs) > 1:
        raise _several(path.name, ggufs)
    return check_runnable(path / ggufs[0])


def _checkpoint_in(folder: Path) -> Checkpoint:
    folder = folder.resolve()
    repo = folder.parent.parent.name  # a folder of the hub's cache is named after its commit
    in_hub_cache = folder.parent.name == "snapshots" and repo.startswith("models--")
    return Checkpoint(folder, repo.removeprefix("models--").replace("--", "/") if in_hub_cache else folder.name)


def _stands_for_folder(name: str) -> bool:
    return name in ("config.json", "model.safetensors") or name.endswith(INDEX_SUFFIX) or bool(SHARD.fullmatch(name))


def _locate_on_hub(
    hub: Hub,
    ref: HubRef,
    progress: OnProgress,
    prefer_checkpoint: bool,
    check_config: CheckConfig | None,
    only_gguf: bool = False,
) -> Path | Checkpoint:
    names = hub.list_files(ref)
    named = [name for name in names if name == ref.path] or [name for name in names if name.lower() == ref.path.lower()]
    if named and named[0].lower().endswith(".gguf"):
        return _fetch_gguf(hub, ref, named[0], progress)
    directory = posixpath.dirname(named[0]) if named else ref.path
    prefix = f"{directory}/" if directory else ""
    inside = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    if ref.path and not inside:
        raise HubError("{repo} has no file called {name}.", repo=ref.repo, name=ref.path)
    ggufs = [] if named else _ggufs(inside)
    sets = safetensors_sets([name for name in inside if "/" not in name])
    if ref.quant and (matches := _with_quant(ggufs, ref.quant)):
        if len(matches) > 1:
            raise _several(ref.repo, matches)
        return _fetch_gguf(hub, ref, matches[0], progress)
    if only_gguf or (ref.quant and not (sets and ref.quant.upper() == "Q8_0")):
        raise WorkbenchError(
            "{repo} has no {quant} GGUF (it has: {files}). Pick one of those, or make it with 'workbench quantize'.",
            repo=ref.repo,
            quant=ref.quant,
            files=_some(ggufs or sets),
        )
    if sets and (prefer_checkpoint or ref.quant or not ggufs):
        chosen = posixpath.basename(named[0]) if named else ""
        single = chosen.lower().endswith(".safetensors") and not _stands_for_folder(chosen)
        weights = chosen if single else sets[0]
        folder = _fetch_checkpoint(hub, ref, prefix, inside, weights, check_config, progress)
        return Checkpoint(folder / weights if single else folder, ref.repo)
    if not ggufs:
        raise _no_weights(ref.repo, inside)
    usual = next((matches for quant in _USUAL_QUANTS if (matches := _with_quant(ggufs, quant))), ggufs)
    if len(usual) > 1:
        raise _several(ref.repo, usual)
    return _fetch_gguf(hub, ref, prefix + usual[0], progress)


def _fetch_gguf(hub: Hub, ref: HubRef, name: str, progress: OnProgress) -> Path:
    return check_runnable(hub.fetch(ref, split_parts(name), progress=progress) / name)


def _fetch_checkpoint(
    hub: Hub,
    ref: HubRef,
    prefix: str,
    names: Sequence[str],
    weights: str,
    check_config: CheckConfig | None,
    progress: OnProgress,
) -> Path:
    def fetch(wanted: Sequence[str]) -> Path:
        return hub.fetch(ref, [prefix + name for name in wanted], progress=progress) / prefix

    config = fetch(["config.json"]) / "config.json"
    if check_config:
        check_config(read_json(LocalFile(config)))
    # One call, so that all come from one commit; the weights last, so that having them means having the rest.
    files = [name for name in SIDE_FILES if name in names]
    if weights.endswith(INDEX_SUFFIX):
        files.append(weights)
    stem = weights.removesuffix(INDEX_SUFFIX) if not (shard := SHARD.fullmatch(weights)) else shard["stem"]
    shards = [name for name in names if (part := SHARD.fullmatch(name)) and part["stem"] == stem]
    return fetch([*files, *(shards or [weights])])


def _converted_before(ref: HubRef, settings: Settings, lossless: bool) -> Path | None:
    config = None if ref.path or ref.quant else Hub.from_settings(settings).cached(ref, "config.json")
    return find_conversion(Checkpoint(config.parent, ref.repo), settings.cache, lossless=lossless) if config else None


def _ggufs(names: Sequence[str]) -> list[str]:
    """One name for each model among the files: of a split, the first part."""
    models = (name for name in names if name.lower().endswith(".gguf"))
    return sorted({split_parts(name)[0] for name in models if not _NOT_A_MODEL.search(posixpath.basename(name))})


def _with_quant(ggufs: Sequence[str], quant: str) -> list[str]:
    """Q4_K must not match Q4_K_M, nor F16 BF16. Of `x-Q4_0` and `x-UD-Q4_0`, the plain one is meant."""
    pattern = re.compile(rf"(?<![^\W_]){re.escape(quant)}(?!\w)", re.IGNORECASE)
    matches = [name for name in ggufs if pattern.search(name)]
    whole = [name for name in matches if split_parts(name) == [name]] or matches
    return [name for name in whole if f"-ud-{quant}".lower() not in name.lower()] or whole


def _several(where: str, ggufs: Sequence[str]) -> WorkbenchError:
    return WorkbenchError("{name} holds several models: {files}. Name one of them.", name=where, files=_some(ggufs))


def _no_weights(where: str, names: Sequence[str]) -> WorkbenchError:
    if pickles := [name for name in names if name.lower().endswith(PICKLE_SUFFIXES)]:
        return pickle_refusal(pickles[0])
    return WorkbenchError("{name} holds no GGUF or safetensors weights. Name a model's own folder.", name=where)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (", …" if len(names) > 12 else "") or "-"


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
        yield from (f"{repo}/{name}" for name in _ggufs(names) if set(split_parts(name)) <= set(names))
        if "tokenizer.json" in names and (config := hub.cached(ref, "config.json")) and safetensors_sets(names):
            checkpoint = Checkpoint(config.parent, repo)
            read_decoder(checkpoint.read("config.json"))
            checkpoint.tensors()  # raises if a shard has yet to arrive
            yield repo
