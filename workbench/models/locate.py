"""The one place that decides which files a reference means. Nothing is downloaded here: see `fetch`.

A folder and a hub repository go through the same rules, which docs/models.md states.
"""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from workbench.errors import WorkbenchError
from workbench.models import file_names
from workbench.models.file_names import SIDE_FILES, TOKENIZER_FILES, WEIGHT_SUFFIXES, name_some, with_quant
from workbench.models.files import File, HubFile, Listing, LocalFile, files_in, list_folder
from workbench.models.formats import axera_folder, axera_tokenizer, bad_files, index_file, whisper_file
from workbench.models.hub import Hub, MissingFileError
from workbench.models.refs import HubRef, LocalRef, Ref, parse_ref
from workbench.models.store import find_named
from workbench.settings import LOCAL_LIMITS, Settings

Format = Literal["gguf", "safetensors", "axera", "index", "whisper", "tokenizer"]
_USUAL_QUANTS = ("Q4_K_M", "Q8_0")  # llama.cpp's own choice first
_DEPTH = 3


@dataclass(frozen=True)
class Located:
    format: Format
    """`tokenizer` is for files without weights, which are found only when `need_weights` is off."""
    listing: Listing
    """The folder or repository in which the model was found."""
    path: str
    """In the listing: the file to start from, or for Axera the folder that was asked for."""
    title: str
    """Tells the user what was opened, and gives away no path of this machine."""
    ref: LocalRef | HubRef
    hub: Hub
    others: tuple[str, ...] = ()
    """Other models in the same place."""
    tied: tuple[str, ...] = ()
    """If the rules leave several models, all of them. The first may be looked at, but is not downloaded or run."""

    @property
    def entry(self) -> str:
        return posixpath.basename(self.path)

    @cached_property
    def axera(self) -> axera_folder.AxeraFolder:
        return axera_folder.find_parts(self.listing, self.path)

    @property
    def folder(self) -> str:
        """In the listing, where the configs and the tokenizer are."""
        if self.format == "axera":
            return self.axera.tokenizer_directory or ""
        return posixpath.dirname(self.path)

    @cached_property
    def files(self) -> Listing:
        """The files in `folder`, by their own names."""
        return files_in(self.listing, self.folder)

    @cached_property
    def package_tokenizer(self) -> str | None:
        """In the listing, an Axera package's tokenizer.txt, unless there is a tokenizer.json, which says more."""
        if self.format != "axera" or "tokenizer.json" in self.files:
            return None
        return axera_tokenizer.find_tokenizer_file(self.listing, self.axera)

    @property
    def weights(self) -> Sequence[str]:
        if self.format == "axera":
            return self.axera.weights
        if self.format == "gguf":
            return file_names.split_parts(self.path)
        if self.format == "index":
            return (self.path,)
        return file_names.safetensors_parts(self.path, self.listing) if self.format == "safetensors" else ()

    @cached_property
    def projector(self) -> File | None:
        """The GGUF beside this one that lets it see images."""
        if self.format != "gguf":
            return None
        from workbench.models.formats.gguf_file import read_set
        from workbench.models.identify import find_projector

        metadata = read_set(self.files, self.entry, LOCAL_LIMITS.header_bytes).metadata
        name = find_projector(self.files, self.entry, metadata)
        return self.files[name] if name else None


def read_ref(text: str | os.PathLike[str], settings: Settings) -> Ref:
    """Parse what the machine's owner typed, which may also be a name that `workbench models` lists."""
    typed = os.fspath(text).strip()
    if "/" not in typed and not os.path.exists(typed) and (named := find_named(typed, settings)):  # noqa: PTH110
        return LocalRef(named.path)
    return parse_ref(text)


def find_model(
    ref: Ref | str | os.PathLike[str], settings: Settings, *, prefer_checkpoint: bool = False, need_weights: bool = True
) -> Located:
    """`locate` on the hub that the settings give, for a reference or for what the machine's owner typed."""
    parsed = ref if isinstance(ref, Ref) else read_ref(ref, settings)
    return locate(parsed, Hub.from_settings(settings), prefer_checkpoint=prefer_checkpoint, need_weights=need_weights)


def locate(ref: Ref, hub: Hub, *, prefer_checkpoint: bool = False, need_weights: bool = True) -> Located:
    """With `prefer_checkpoint`, safetensors weights win over GGUFs beside them, since they have the full precision.

    With `need_weights` off, a tokenizer alone will do.
    """
    if not isinstance(ref, LocalRef | HubRef):
        raise WorkbenchError("This needs a model's files, not a server's address. Give a path or a hub id.")
    search = _Search(ref, hub, prefer_checkpoint, need_weights)
    return search.on_hub(ref) if isinstance(ref, HubRef) else search.on_disk(ref.path)


@dataclass(frozen=True)
class _Search:
    ref: LocalRef | HubRef
    hub: Hub
    prefer_checkpoint: bool
    need_weights: bool

    def on_disk(self, path: Path) -> Located:
        if not path.is_dir():
            return self._file_on_disk(path)
        listing: Listing = list_folder(path)
        if not any(name.lower().endswith(WEIGHT_SUFFIXES) for name in listing):
            listing = list_folder(path, _DEPTH)
        within = ""
        if "" in axera_folder.list_builds(listing):
            listing, within = axera_folder.with_companions(path, listing)
        return self._choose(listing, within, path.name)

    def on_hub(self, ref: HubRef) -> Located:
        """A model that was downloaded is used as it is, even if the repository has changed since."""
        if found := self._downloaded(ref, self.hub.remembered_files):
            return found
        names = self.hub.list_files(ref)
        # Another program may have downloaded it, and kept no list.
        return self._downloaded(ref, lambda _ref, _copy: names) or self._in_repository(ref, names)

    def _downloaded(self, ref: HubRef, listed: Callable[[HubRef, Path], list[str]]) -> Located | None:
        models = list(self._in_copies(ref, listed))
        for found in models:
            with suppress(WorkbenchError):
                is_whole = found.weights and not (found.format == "axera" and found.axera.missing)
                if is_whole and all(found.hub.cached(ref, name) for name in found.weights):
                    return found
        if self.need_weights:
            return None
        return next((found for found in models if found.format != "gguf" and _has_tokenizer(found, here=True)), None)

    def _in_copies(self, ref: HubRef, listed: Callable[[HubRef, Path], list[str]]) -> Iterator[Located]:
        for copy in self.hub.local_copies(ref):
            if names := listed(ref, copy):
                search = replace(self, hub=replace(self.hub, copy=copy))
                with suppress(WorkbenchError):
                    yield search._in_repository(ref, [*names, *list_folder(copy, _DEPTH)])

    def _in_repository(self, ref: HubRef, names: Sequence[str]) -> Located:
        listing = {name: HubFile(self.hub, ref, name) for name in names if not posixpath.basename(name).startswith(".")}
        spelled = [name for name in listing if name.lower() == ref.path.lower()]
        if not spelled:
            if ref.path and not any(name.startswith(f"{ref.path}/") for name in listing):
                raise MissingFileError("{repo} has no file called {name}.", repo=ref.repo, name=ref.path)
            return self._choose(listing, ref.path, posixpath.join(ref.repo, ref.path).rstrip("/"), ref.quant)
        name = ref.path if ref.path in listing else spelled[0]
        if name.lower().endswith(WEIGHT_SUFFIXES):
            return self._found(_format_of(name), listing, name, f"{ref.repo}/{name}")
        if self.need_weights and name.lower().endswith(bad_files.PICKLE_SUFFIXES):
            raise bad_files.pickle_refusal(name)
        folder = posixpath.dirname(name)
        title = posixpath.join(ref.repo, folder).rstrip("/")
        return self._around(name)._choose(listing, folder, title)

    def _file_on_disk(self, path: Path) -> Located:
        name, file = path.name, LocalFile(path)
        head = file.read(0, bad_files.HEAD_BYTES)[0]
        listing = {**list_folder(path.parent), name: file}
        if (name == "config.json" or axera_tokenizer.is_tokenizer_name(name)) and axera_folder.list_builds(listing):
            return replace(self, ref=LocalRef(path.parent))._around(name).on_disk(path.parent)
        # Only a file that is named outright: an index names paths and servers, which an upload or a hub's must not.
        if self.need_weights and index_file.is_index(head):
            return self._found("index", listing, name, name)
        is_index = name.lower().endswith(file_names.INDEX_SUFFIX)
        if not self.need_weights and not is_index and (name in SIDE_FILES or name.lower().endswith(".json")):
            own_name = "tokenizer.json" if name in SIDE_FILES else name
            return self._found("tokenizer", listing, own_name, name)
        if name == "config.json" or name.endswith(".axmodel"):
            return replace(self, ref=LocalRef(path.parent))._around(name).on_disk(path.parent)
        if self.need_weights and whisper_file.is_whisper(head):
            return self._found("whisper", listing, name, name)
        bad_files.refuse_impostor(name, head)
        if bad_files.is_archive(head):
            raise WorkbenchError("{name} is an archive. Unpack it, and name the model's folder.", name=name)
        if bad_files.is_gguf(head):
            return self._found("gguf", listing, name, name)
        if bad_files.is_safetensors(head):
            return self._found("safetensors", listing, name, name)
        if not self.need_weights:
            raise WorkbenchError(
                "{name} is not a tokenizer. Name a tokenizer.json, its folder or a GGUF file.", name=name
            )
        return self._found(_format_of(name), listing, name, name)  # its reader will say what is wrong with it

    def _around(self, name: str) -> "_Search":
        """A config or a tokenizer belongs to the checkpoint in its folder, and not to the GGUFs there."""
        return replace(self, prefer_checkpoint=not name.endswith(".axmodel"))

    def _choose(self, listing: Listing, within: str, title: str, quant: str = "") -> Located:
        """The model under the folder `within`, or if need be a tokenizer in that folder."""
        tokenizer = self._found("tokenizer", listing, posixpath.join(within, "tokenizer.json"), title)
        try:
            found = self._choose_weights(listing, within, title, quant)
        except WorkbenchError:
            if self.need_weights or quant:
                raise
            return tokenizer
        return found if self.need_weights or _has_tokenizer(found) else tokenizer

    def _choose_weights(self, listing: Listing, within: str, title: str, quant: str) -> Located:
        names = [name for name in listing if not within or name.startswith(f"{within}/")]
        ggufs = _without_side_files(listing, file_names.gguf_sets(names))
        checkpoints = file_names.safetensors_sets(names)
        if axera_folder.list_builds(names) and not quant and not (self.prefer_checkpoint and checkpoints):
            return self._found("axera", listing, within, title)
        models = sorted([*ggufs, *checkpoints], key=lambda name: name.count("/"))
        if not models:
            raise _no_weights(title, names)
        nearest = [name for name in models if name.count("/") == models[0].count("/")]
        if isinstance(self.ref, LocalRef):
            # A repository keeps one model's variants in folders, while folders on a disk may hold anything.
            if len(folders := sorted({posixpath.dirname(name) for name in nearest})) > 1:
                raise WorkbenchError(
                    "{name} holds several models, in {folders}. Give one of those folders.",
                    name=title,
                    folders=name_some(folders),
                )
            ggufs = [name for name in ggufs if name in nearest]
        best_checkpoint = [name for name in nearest if name in checkpoints][:1]
        if not quant:
            best = self._by_preference(ggufs, best_checkpoint)
        elif not (best := with_quant(ggufs, quant) or with_quant(checkpoints, quant)):
            if not best_checkpoint or quant.upper() != "Q8_0":  # which is what a checkpoint is converted to
                raise MissingFileError(
                    "{repo} has no {quant} GGUF (it has: {files}). Pick one of those, or quantize the model.",
                    repo=title,
                    quant=quant,
                    files=name_some(models),
                )
            best = best_checkpoint

        path = best[0]
        if path in ggufs or len(models) > 1:
            title += "/" + path.removeprefix(f"{within}/")
        found = self._found(_format_of(path), listing, path, title)
        others = tuple(name for name in models if name != path)
        if isinstance(self.ref, LocalRef):
            is_whole_folder = not others and path in checkpoints
            found = replace(found, ref=LocalRef(self.ref.path / (found.folder if is_whole_folder else path)))
        return replace(found, others=others, tied=tuple(best) if len(best) > 1 else ())

    def _by_preference(self, ggufs: list[str], checkpoint: list[str]) -> list[str]:
        if checkpoint and self.prefer_checkpoint:
            return checkpoint
        for quant in _USUAL_QUANTS:
            if matches := with_quant(ggufs, quant):
                return matches
        return ggufs if len(ggufs) == 1 else checkpoint or ggufs

    def _found(self, kind: Format, listing: Listing, path: str, title: str) -> Located:
        return Located(kind, listing, path, title, self.ref, self.hub)


def _format_of(name: str) -> Format:
    return "gguf" if name.lower().endswith(".gguf") else "safetensors"


def _without_side_files(listing: Listing, ggufs: list[str]) -> list[str]:
    if not ggufs:
        return []
    from workbench.models.identify import is_side_file  # brings numpy, which counting tokens otherwise does without

    return [name for name in ggufs if not is_side_file(listing, name)]


def _has_tokenizer(found: Located, *, here: bool = False) -> bool:
    try:
        files = [found.files[name] for name in TOKENIZER_FILES if name in found.files]
        files += [found.listing[found.package_tokenizer]] if found.package_tokenizer else []
    except WorkbenchError:  # several Axera builds, which may well share one tokenizer
        return False
    return found.format == "gguf" or any(not here or file.path for file in files)


def _no_weights(title: str, names: Sequence[str]) -> WorkbenchError:
    if any(name.endswith(".axmodel") for name in names):
        return axera_folder.no_layers()
    if pickles := [name for name in names if name.lower().endswith(bad_files.PICKLE_SUFFIXES)]:
        return bad_files.pickle_refusal(pickles[0])
    return WorkbenchError("{name} holds no GGUF or safetensors weights. Name a model's own folder.", name=title)
