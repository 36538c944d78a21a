"""Which tokenizer a build gets: the one in the settings, its own tokenizer.json, or its package's tokenizer.txt."""

from contextlib import suppress
from pathlib import Path

from workbench.core.progress import OnProgress
from workbench.errors import WorkbenchError
from workbench.models.config import Config
from workbench.models.fetch import fetch_files, fetch_tokenizer
from workbench.models.files import LocalFile
from workbench.models.formats.axera_tokenizer import find_tokenizer_file, read_tokenizer_file
from workbench.models.formats.axera_tokenizer_types import tokenizer_type
from workbench.models.locate import Located, find_model
from workbench.models.refs import HubRef, LocalRef
from workbench.prompts.tokenizers.axera import PackageTokenizer, spell_tokens
from workbench.prompts.tokenizers.folder import FolderTokenizer
from workbench.settings import DEFAULT_MODEL, Settings


def choose_tokenizer(found: Located, settings: Settings, progress: OnProgress) -> Path:
    """Its file on this machine, with any configs beside it.

    The setting belongs to the `model` setting. Another build gets it only if it has no tokenizer that can be used,
    and the `model` setting is no Axera build, so that the tokenizer cannot have been meant for that.
    """
    if not settings.tokenizer:
        return _own(found, progress)
    owner = _named_build(settings)
    if owner != found.ref:
        try:
            return _own(found, progress)
        except WorkbenchError:
            if owner:
                raise
    return _borrowed(found, settings.tokenizer, settings, progress)


def open_tokenizer(path: Path, package: Config) -> FolderTokenizer:
    return PackageTokenizer(path, package) if is_package_file(path) else FolderTokenizer(path)


def is_package_file(path: Path) -> bool:
    return path.suffix.lower() == ".txt"


def _named_build(settings: Settings) -> LocalRef | HubRef | None:
    """The `model` setting, if it is an Axera build."""
    if settings.model != DEFAULT_MODEL:
        with suppress(WorkbenchError):
            named = find_model(settings.model, settings)
            return named.ref if named.format == "axera" else None
    return None


def _own(found: Located, progress: OnProgress) -> Path:
    if not (name := found.package_tokenizer):
        return _json_of(found, progress)
    tokenizer_type(found.axera.package)
    path = fetch_files(found, [name], progress=progress) / name
    read_tokenizer_file(LocalFile(path))  # so that a damaged one is refused before the weights are downloaded
    return path


def _borrowed(found: Located, ref: str, settings: Settings, progress: OnProgress) -> Path:
    lender = find_model(ref, settings, prefer_checkpoint=True, need_weights=False)
    path = _json_of(lender, progress)
    borrowed = FolderTokenizer(path)
    for token, own in _ordinary_tokens(found, progress).items():
        if (theirs := borrowed.token_text(token)) != own:
            raise WorkbenchError(
                "The tokenizer in the settings is another model's: its token {token} is {theirs}, and the package's "
                "is {own}. Leave out the tokenizer setting (WORKBENCH_TOKENIZER), or name the original model.",
                flags="--tokenizer",
                token=token,
                theirs=repr(theirs[:40]),
                own=repr(own[:40]),
            )
    return path


def _ordinary_tokens(found: Located, progress: OnProgress) -> dict[int, str]:
    """The package's own spellings by id. None if its file is damaged, which is a good reason to borrow one."""
    if name := find_tokenizer_file(found.listing, found.axera):
        with suppress(WorkbenchError):
            file = read_tokenizer_file(LocalFile(fetch_files(found, [name], progress=progress) / name))
            spellings = spell_tokens(file)
            # The exporter writes "▁" pieces in the tiktoken form with losses, and fills gaps with "<unk>".
            if file.form != "tiktoken" or "<0x0A>" not in spellings:
                ordinary = (token for token in range(len(spellings)) if token not in file.special_ids)
                return {token: spellings[token] for token in ordinary if spellings[token] != "<unk>"}
    return {}


def _json_of(found: Located, progress: OnProgress) -> Path:
    name = found.entry if found.format == "tokenizer" else "tokenizer.json"
    if name not in found.files:
        raise WorkbenchError(
            "No Hugging Face tokenizer (tokenizer.json) was found for this model. Name the original model's folder or "
            "hub id in the tokenizer setting (WORKBENCH_TOKENIZER), such as Qwen/Qwen3-0.6B.",
            flags="--tokenizer",
        )
    return fetch_tokenizer(found, progress) / name
