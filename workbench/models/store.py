"""The folders in which the workbench keeps the models that it wrote, and the short names that stand for paths."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from workbench.errors import WorkbenchError
from workbench.models.file_names import OWN_PROJECTOR_SUFFIX, split_parts
from workbench.models.formats import index_file
from workbench.settings import Settings

Origin = Literal["settings", "upload", "indexed", "taught", "variant", "converted", "hub", "mirror"]


@dataclass(frozen=True)
class NamedPath:
    name: str
    long_name: str
    """Tells two models of one name apart. It always works, but is listed only where it is needed."""
    origin: Origin
    path: Path


def conversions_folder(cache: Path) -> Path:
    return cache / "converted"


def variants_folder(cache: Path) -> Path:
    """Where the page writes quantized variants unless told otherwise."""
    return cache / "variants"


def taught_folder(settings: Settings) -> Path:
    """Where the Teach tab writes its models. They are the user's own work, so they are kept out of the cache."""
    return settings.data.absolute() / "taught"


def uploads_folder(settings: Settings) -> Path:
    """Each upload has a folder of its own here, named as the upload is listed."""
    return settings.data.absolute() / "uploads"


def indexes_folder(settings: Settings) -> Path:
    """Where the page writes indexes of documents. Each file there that ends in `index_file.SUFFIX` is listed."""
    return settings.data.absolute() / "indexes"


def damage_mark(path: Path, settings: Settings) -> Path | None:
    """The file that is there once a scan has found this kept upload damaged. None for any other model."""
    uploads = uploads_folder(settings)
    return next((one / ".damaged" for one in (path, *path.parents) if one.parent == uploads), None)


def file_stem(name: str) -> str:
    """A model's name as the start of a file's."""
    return re.sub(r"[^\w.-]+", "-", name.rpartition("/")[2]).strip(".-")[:60] or "model"


def named_paths(settings: Settings) -> list[NamedPath]:
    """The operator's own files and all that the workbench wrote, each under a name that means nothing else."""
    found = _candidates(settings)
    uses = Counter(named.name for named in found)
    # A file of that name in the working directory would win over the name.
    return [
        named if uses[named.name] == 1 and not _is_another_file(named) else replace(named, name=named.long_name)
        for named in found
    ]


def find_named(name: str, settings: Settings) -> NamedPath | None:
    """What a name from `workbench models` stands for. No file is opened."""
    matches = [named for named in _candidates(settings) if name in (named.name, named.long_name)]
    if len(matches) > 1:
        names = ", ".join(named.long_name for named in matches)
        raise WorkbenchError("Several models are called {name}. Name one of these: {names}.", name=name, names=names)
    return matches[0] if matches else None


def _candidates(settings: Settings) -> list[NamedPath]:
    written = [named for named in _written(settings) if not named.path.name.endswith(OWN_PROJECTOR_SUFFIX)]
    written_paths = {named.path for named in written}
    return [named for named in _configured(settings) if named.path not in written_paths] + written


def _configured(settings: Settings) -> Iterator[NamedPath]:
    typed = (os.path.expanduser(ref) for ref in (settings.model, *settings.models) if ref)  # noqa: PTH111
    paths = dict.fromkeys(Path(os.path.abspath(path)) for path in typed if os.path.exists(path))  # noqa: PTH100, PTH110
    for number, path in enumerate(paths, 1):
        yield NamedPath(path.name, f"settings-{number}:{path.name}", "settings", path)


def _written(settings: Settings) -> Iterator[NamedPath]:
    cache = settings.cache.absolute()
    not_yet_moved = [folder for folder in (cache / "uploads").glob("[!.]*/") if not folder.is_symlink()]
    for folder in sorted({*uploads_folder(settings).glob("[!.]*/"), *not_yet_moved}):
        yield NamedPath(folder.name, f"upload:{folder.name}", "upload", folder)
    for path in sorted(indexes_folder(settings).glob(f"[!.]*{index_file.SUFFIX}")):
        yield NamedPath(path.name, f"index:{path.name}", "indexed", path)
    for path in sorted(taught_folder(settings).glob("[!.]*.gguf")):
        yield NamedPath(path.name, f"taught:{path.name}", "taught", path)
    for path in sorted(variants_folder(cache).glob("[!.]*")):
        is_first_part = path.suffix.lower() == ".gguf" and split_parts(path.name)[0] == path.name
        if is_first_part or (path / "PRECISION.txt").is_file():  # every safetensors variant has that file
            yield NamedPath(path.name, f"variant:{path.name}", "variant", path)
    for path in sorted(conversions_folder(cache).glob("[!.]*/*.gguf")):
        # The prefix keeps a conversion apart from the Q8_0 variant of the same model.
        name = f"converted:{path.stem}"
        yield NamedPath(name, f"{name}@{path.parent.name[:6]}", "converted", path)


def _is_another_file(named: NamedPath) -> bool:
    return os.path.exists(named.name) and not named.path.samefile(named.name)  # noqa: PTH110
