"""A model as counting sees it: a tokenizer or the reason for having none, a vision family, and a context."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.models.hub import Hub, HubError, MissingFileError
from workbench.models.refs import HubRef, LocalRef, Ref
from workbench.settings import Settings
from workbench.tokens.configs import read_context
from workbench.tokens.files import (
    CONFIG_FILES,
    VOCABULARY_FILES,
    Shelf,
    fetch_gguf_vocabulary,
    fetch_tokenizer_files,
    pick_gguf,
)
from workbench.tokens.folder import FolderTokenizer
from workbench.tokens.isolated import Isolated
from workbench.tokens.legacy import open_with_transformers
from workbench.tokens.presets import family_by_name, preset_for
from workbench.tokens.tokenizer import Tokenizer, template_of
from workbench.tokens.vision import FAMILIES, family_of, read_configs
from workbench.tokens.vision.family import Configs, Family

if TYPE_CHECKING:
    from workbench.tokens.templates import ChatTemplate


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
        if isinstance(ref, LocalRef):
            try:
                return self._open_path(ref.path, ref.path.name, trusted, progress)
            except OSError as error:
                raise WorkbenchError(
                    "Cannot read {name}: {reason}.", name=ref.path.name, reason=error.strerror
                ) from error
        if not isinstance(ref, HubRef):
            raise WorkbenchError("A server's address gives no tokenizer. Name its model's hub id instead.")
        shelf = Shelf(self.settings.cache / "tokenizers")
        hub = Hub.from_settings(self.settings)
        if not trusted:
            hub = replace(hub, cache=shelf.place(ref), max_file_bytes=self.settings.limits.header_bytes // 2)
        name = ref.repo + (f"/{ref.path}" if ref.path else "") + (f":{ref.quant}" if ref.quant else "")
        try:
            model = self._open_path(self._fetch(ref, hub, shelf.place(ref), progress), name, trusted, progress)
        except (HubError, LimitError) as error:
            settings_file = hub.cached(ref, "preprocessor_config.json") or hub.cached(ref, "config.json")
            model = _described(Model(name, why_no_tokenizer=error.message), settings_file and settings_file.parent)
        finally:
            shelf.tidy(ref)
        return _with_assumptions(model, ref.repo)

    def _fetch(self, ref: HubRef, hub: Hub, shelf: Path, progress: OnProgress) -> Path:
        if not (ref.quant or ref.path.lower().endswith(".gguf") or (shelf / "vocabulary.gguf").is_file()):
            is_file = ref.path.endswith((".json", ".safetensors", ".bin", ".model", ".txt", ".md"))
            inside = ref.path.rpartition("/")[0] if is_file else ref.path
            try:
                return fetch_tokenizer_files(replace(ref, path=inside), hub, progress)[0] / inside
            except MissingFileError:
                pass  # a repository of GGUF files has no other tokenizer
        return fetch_gguf_vocabulary(ref, hub, shelf, self.settings.limits.header_bytes, progress)

    def _open_path(self, path: Path, name: str, trusted: bool, progress: OnProgress) -> Model:
        if self.isolate:
            progress(Progress(Message("Opening the tokenizer of {name}", name=name)))
        if path.name in (*CONFIG_FILES, *VOCABULARY_FILES):
            path = path.parent
        if not path.is_dir():
            if path.suffix.lower() == ".json":
                return _described(Model(name, self._start(FolderTokenizer, path, trusted)), path.parent)
            return _described(Model(name, self._open_gguf(path, trusted)), None)
        names = [entry.name for entry in path.iterdir()]
        if "tokenizer.json" in names:
            return _described(Model(name, self._start(FolderTokenizer, path, trusted)), path)
        if gguf := pick_gguf(names):
            return _described(Model(name, self._open_gguf(path / gguf, trusted)), path)
        if not set(names) & {*CONFIG_FILES, *VOCABULARY_FILES}:
            raise WorkbenchError("{name} holds no tokenizer.json. Name the folder that does.", name=name)
        try:
            if not set(names) & set(VOCABULARY_FILES):
                raise WorkbenchError("{name} holds no tokenizer.json. Name the folder that does.", name=name)
            if not trusted:  # its config files can name any file of this machine for transformers to read
                raise WorkbenchError(
                    "This server opens only tokenizer.json and GGUF files, and this model has neither."
                )
            return _described(Model(name, self._start(open_with_transformers, path, trusted)), path)
        except WorkbenchError as error:
            return _described(Model(name, why_no_tokenizer=error.message), path)

    def _open_gguf(self, path: Path, trusted: bool) -> Tokenizer:
        from workbench.models.formats.gguf_file import split_parts
        from workbench.tokens.gguf import GgufTokenizer

        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise WorkbenchError(
                    "{name} is not a tokenizer. Name a tokenizer.json, its folder or a GGUF file.", name=path.name
                )
        return Isolated(GgufTokenizer, path.with_name(split_parts(path.name)[0]), trusted=trusted)

    def _start(self, opener: Callable[[Path], Tokenizer], path: Path, trusted: bool) -> Tokenizer:
        return Isolated(opener, path, trusted=trusted) if self.isolate else opener(path)


def _described(model: Model, folder: Path | None) -> Model:
    context = model.tokenizer.facts.context if model.tokenizer else None
    if folder is None:
        return replace(model, context=context)
    configs = read_configs(folder)
    return replace(model, family=family_of(configs), configs=configs, context=context or read_context(folder))


def _with_assumptions(model: Model, repo: str) -> Model:
    """Fill in what the files did not say, from the preset of that name or from a relative's."""
    if preset := preset_for(repo):
        family = model.family or FAMILIES.get(preset.family or "")
        return replace(model, family=family, context=model.context or preset.context)
    if model.tokenizer is None and not model.configs.model and not model.family and (name := family_by_name(repo)):
        return replace(model, family=FAMILIES[name], family_is_guessed=True)
    return model
