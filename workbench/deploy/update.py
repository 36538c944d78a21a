"""An update of a bundle's content: a zip file of the next bundle.json, and of the files that differ."""

import importlib.metadata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import msgspec

from workbench.core.progress import OnProgress, no_progress
from workbench.core.staging import naming_failures, scratch_folder, staged
from workbench.deploy.bundle import MIRROR, add_models
from workbench.deploy.bundle_models import formats_of
from workbench.deploy.bundle_settings import CONFIG_NAME, ORIGINAL_CONFIG, write_settings
from workbench.deploy.checksums import digests, write_checksums
from workbench.deploy.proof import Proof, Trial, prove
from workbench.deploy.record import MODELS, RECORD_NAME, Packages, Record, content_of, read_record
from workbench.deploy.wheels import OURS
from workbench.errors import WorkbenchError
from workbench.settings import Settings, read_config


@dataclass(frozen=True)
class Update:
    changed: list[str]
    before: Proof | None
    after: Proof | None
    size_bytes: int | None
    """None if it does worse, and so was not written."""


def with_new_models(listed: Sequence[str], new: Sequence[str]) -> tuple[list[str], int]:
    """Each new model replaces the listed one of its file name, or else the default. Also gives the first's place."""
    names, models = [Path(ref).name for ref in listed], list(listed)
    places = [names.index(Path(ref).name) if Path(ref).name in names else 0 for ref in new]
    if len(set(places)) < len(places):
        raise WorkbenchError(
            "Two of the models would take the same place. Name each as the file that it replaces: {names}.",
            names=", ".join(names),
        )
    for place, ref in zip(places, new, strict=True):
        models[place] = ref
    return models, next(iter(places), 0)


def write_update(
    bundle: Path,
    output: Path,
    settings: Settings,
    progress: OnProgress = no_progress,
    *,
    models: Sequence[str] = (),
    given: Collection[str] = (),
    trial: Trial | None = None,
    even_if_worse: bool = False,
) -> Update:
    """`bundle` is a copy of what the kiosk has, and stays as it is. With no `trial`, its own cases are run."""
    old = read_record(bundle)
    _check_intact(bundle, old, progress)
    refs, place = with_new_models([settings.model, *settings.models], models)
    if old.proof and not trial:
        trial, place = old.proof.trial, 0
    with naming_failures(output), scratch_folder(output.absolute().parent, settings.cache) as draft:
        own = add_models(draft, refs, settings, progress)
        _check_packages(old.packages, formats_of((draft / name for name in (own["model"], *own["models"])), settings))
        checksums = write_checksums(draft, progress)
        if "hub_mirror" in read_config(bundle / ORIGINAL_CONFIG):
            own["hub_mirror"] = MIRROR
        write_settings(draft, own, settings, given)
        content = content_of(draft, checksums)
        changed = [name for name, digest in content.items() if old.content.get(name) != digest]
        if not changed:
            raise WorkbenchError(
                "Nothing differs from the bundle. Give a new model or new settings.", flags="--model, --config"
            )
        before = prove(bundle / ORIGINAL_CONFIG, trial, progress, place) if trial else None
        after = prove(draft / CONFIG_NAME, trial, progress, place) if trial else None
        if before and after and after.is_worse_than(before) and not even_if_worse:
            return Update(changed, before, after, None)
        new = msgspec.structs.replace(old, content=content, proof=old.proof if place else after)
        with staged(output, settings.cache, replace=output.is_file()) as file:
            pack(file, new, draft, changed)
    return Update(changed, before, after, output.stat().st_size)


def pack(file: Path, record: Record, folder: Path, names: Sequence[str]) -> None:
    with ZipFile(file, "x", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        archive.writestr(RECORD_NAME, record.to_json())
        for name in names:
            archive.write(folder / name, name)


def _check_intact(bundle: Path, record: Record, progress: OnProgress) -> None:
    """Or else the update would be compared with something that the kiosk never had."""
    models = [name for name in record.content if name.startswith(MODELS)]
    found = digests(bundle, models, progress)
    if faulty := [name for name in models if found.get(name) != record.content[name]]:
        raise WorkbenchError(
            "{name} is no longer the file that was bundled. Copy the bundle again, and name the new file as the model.",
            flags="--model",
            name=str(bundle / faulty[0]),
        )


def _check_packages(packages: Packages | None, formats: frozenset[str]) -> None:
    if packages and not (packages.release == importlib.metadata.version(OURS) and formats <= packages.formats):
        raise WorkbenchError(
            "The bundle's packages, of release {release}, may not run this content. Make a new bundle instead.",
            release=packages.release,
        )
