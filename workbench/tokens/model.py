"""A model as counting sees it: a tokenizer or the reason for having none, a vision family, and a context."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.models.config import ConfigFiles
from workbench.models.fetch import fetch_files, fetch_tokenizer
from workbench.models.file_names import CONFIG_FILES, VOCABULARY_FILES
from workbench.models.files import list_folder
from workbench.models.formats.axera_vision import package_vision
from workbench.models.hub import Hub, HubError
from workbench.models.locate import Located, locate
from workbench.models.refs import HubRef, LocalRef, Ref
from workbench.prompts.tokenizers.axera import PackageTokenizer
from workbench.prompts.tokenizers.contract import Tokenizer, template_of
from workbench.prompts.tokenizers.folder import FolderTokenizer
from workbench.settings import Settings
from workbench.tokens.downloads import RecentDownloads, fetch_gguf_vocabulary
from workbench.tokens.isolated import Isolated
from workbench.tokens.legacy import open_with_transformers
from workbench.tokens.presets import family_by_name, preset_for
from workbench.tokens.vision import FAMILIES, family_of, family_of_projector, vision_configs
from workbench.tokens.vision.compiled import compiled_family
from workbench.tokens.vision.family import Configs, Family

if TYPE_CHECKING:
    from workbench.prompts.templates import ChatTemplate


@dataclass(frozen=True)
class Model:
    name: str
    tokenizer: Tokenizer | None = None
    why_no_tokenizer: Message | None = None
    family: Family | None = None
    """With its built-in settings; `configs` holds the model's own."""
    family_is_guessed: bool = False
    configs: Configs = field(default_factory=Configs)
    context: int | None = None
    image_tokens: int | None = None
    """The budget for an image, if this is a GGUF with a projector: it is then counted as Chat runs it."""

    @cached_property
    def template(self) -> "ChatTemplate | Isolated":
        facts = self.tokenizer.facts if self.tokenizer else None
        if not facts or not facts.chat_template:
            raise WorkbenchError("{model} has no chat template. Count the text as plain text.", model=self.name)
        return self.tokenizer if isinstance(self.tokenizer, Isolated) else template_of(facts)


@dataclass(frozen=True)
class Opener:
    """With `isolate`, every tokenizer gets a process of its own; a GGUF's always does."""

    settings: Settings
    isolate: bool = False

    def open(self, ref: Ref, *, trusted: bool = True, progress: OnProgress = no_progress) -> Model:
        """What an untrusted reference downloads is bounded in size, and removed again as others arrive."""
        hub = Hub.from_settings(self.settings)
        if isinstance(ref, LocalRef):
            found = locate(ref, hub, need_weights=False)
            return _as_compiled(self._open(found, None, trusted, progress), found)
        if not isinstance(ref, HubRef):
            raise WorkbenchError("A server's address gives no tokenizer. Name its model's hub id instead.")
        downloads = RecentDownloads(self.settings.cache / "tokenizers")
        header = downloads.folder_for(ref) / "vocabulary.gguf"
        if ref.anonymous or not trusted:
            hub = replace(hub, cache=header.parent, max_file_bytes=self.settings.limits.header_bytes // 2)
        try:
            found = locate(ref, hub, need_weights=False)
            model = _as_compiled(self._open(found, header, trusted, progress), found)
        except (HubError, LimitError) as error:
            if header.is_file():  # read while the hub could be reached
                model = _described(Model(str(ref), _open_gguf(header, trusted)), None)
            else:
                config = hub.cached(ref, "preprocessor_config.json") or hub.cached(ref, "config.json")
                model = _described(Model(str(ref), why_no_tokenizer=error.message), config and config.parent)
        finally:
            downloads.remove_old(ref)
        return _with_assumptions(model, ref.repo)

    def _open(self, found: Located, header: Path | None, trusted: bool, progress: OnProgress) -> Model:
        """`header` is where to keep the start of a GGUF that is not on this machine."""
        name = found.title
        if self.isolate:
            progress(Progress(Message("Opening the tokenizer of {name}", name=name)))
        if found.format == "gguf":
            first = found.listing.get(found.weights[0], found.listing[found.path])  # a split's vocabulary is there
            limit = self.settings.limits.header_bytes
            path = fetch_gguf_vocabulary(first, header, limit, progress) if header else first.path
            assert path
            # Configs beside a GGUF describe it only in a checkpoint's folder, and not in one of assorted downloads.
            in_checkpoint = "tokenizer.json" in found.files and "config.json" in found.files
            folder = fetch_files(found, [], CONFIG_FILES, progress) / found.folder if in_checkpoint else None
            return self._with_projector(_described(Model(name, _open_gguf(path, trusted)), folder), found)
        if found.package_tokenizer:
            path = fetch_files(found, [found.package_tokenizer], progress=progress) / found.package_tokenizer
            opener = partial(PackageTokenizer, package=found.axera.package)
            return _described(Model(name, self._start(opener, path, trusted)), None)
        folder = fetch_tokenizer(found, progress)
        json_name = found.entry if found.format == "tokenizer" else "tokenizer.json"
        if json_name in found.files:
            return _described(Model(name, self._start(FolderTokenizer, folder / json_name, trusted)), folder)
        try:
            return _described(Model(name, self._open_legacy(found, folder, trusted)), folder)
        except WorkbenchError as error:
            if not found.files.keys() & {*CONFIG_FILES, *VOCABULARY_FILES}:
                raise
            return _described(Model(name, why_no_tokenizer=error.message), folder)

    def _with_projector(self, model: Model, found: Located) -> Model:
        # Looking for one reads the model's header again, which on the hub is a download.
        if (
            not (isinstance(found.ref, LocalRef) or any("mmproj" in name.lower() for name in found.files))
            or not found.projector
        ):
            return model
        from workbench.models.formats.gguf_file import read_header

        family = family_of_projector(read_header(found.projector, self.settings.limits.header_bytes).metadata)
        return replace(model, family=model.family or family, image_tokens=self.settings.image_tokens)

    def _open_legacy(self, found: Located, folder: Path, trusted: bool) -> Tokenizer:
        if not found.files.keys() & VOCABULARY_FILES:
            raise WorkbenchError("{name} holds no tokenizer.json. Name the folder that does.", name=found.title)
        if not trusted:  # its config files can name any file of this machine for transformers to read
            raise WorkbenchError("This server opens only tokenizer.json and GGUF files, and this model has neither.")
        return self._start(open_with_transformers, folder, trusted)

    def _start(self, opener: Callable[[Path], Tokenizer], path: Path, trusted: bool) -> Tokenizer:
        return Isolated(opener, path, trusted=trusted) if self.isolate else opener(path)


def _open_gguf(path: Path, trusted: bool) -> Tokenizer:
    from workbench.prompts.tokenizers.gguf import GgufTokenizer

    return Isolated(GgufTokenizer, path, trusted=trusted)


def _described(model: Model, folder: Path | None) -> Model:
    context = model.tokenizer.facts.context if model.tokenizer else None
    if folder is None:
        return replace(model, context=context)
    files = ConfigFiles(list_folder(folder))
    configs = vision_configs(files)
    return replace(model, family=family_of(configs), configs=configs, context=context or files.context())


def _as_compiled(model: Model, found: Located) -> Model:
    """An Axera package takes every picture at one size, whatever the original model's files say."""
    vision = package_vision(found.axera.package) if found.format == "axera" else None
    return replace(model, family=compiled_family(vision)) if vision else model


def _with_assumptions(model: Model, repo: str) -> Model:
    """Fill in what the files did not say, from the preset of that name or from a relative's."""
    if preset := preset_for(repo):
        family = model.family or FAMILIES.get(preset.family or "")
        return replace(model, family=family, context=model.context or preset.context)
    if model.tokenizer is None and not model.configs.model and not model.family and (name := family_by_name(repo)):
        return replace(model, family=FAMILIES[name], family_is_guessed=True)
    return model
