"""A folder with all that a kiosk needs when it has no network: models, tokenizers, settings and packages."""

import importlib.metadata
import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from workbench.core.policy import Policy
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.deploy.bundle_models import add_model, copy_files, formats_of
from workbench.deploy.bundle_settings import (
    CONFIG_NAME,
    check_named_files,
    check_room_in,
    settings_left_out,
    warnings_about,
    write_settings,
)
from workbench.deploy.checksums import write_checksums
from workbench.deploy.folders import new_folder
from workbench.deploy.proof import Proof, Trial, prove
from workbench.deploy.record import MODELS, RECORD_NAME, Packages, Record, content_of
from workbench.deploy.target import Target
from workbench.deploy.wheels import OURS, add_wheels
from workbench.messages import Message
from workbench.models.fetch import fetch_tokenizer
from workbench.models.file_names import SIDE_FILES
from workbench.models.hub import Hub, HubError
from workbench.models.locate import locate, read_ref
from workbench.models.refs import HubRef
from workbench.settings import Settings
from workbench.tokens.presets import PRESETS, Preset
from workbench.traces.examples import EXAMPLES

START_UP_FILES = Path(__file__).with_name("kiosk")
INSTALL_SCRIPT = "install.sh"
MIRROR = "hub"


@dataclass(frozen=True)
class Bundle:
    models: list[str]
    """Relative to the folder, the default first."""
    tokenizers: list[str]
    skipped: dict[str, str]
    """The preset tokenizers that could not be fetched, and why."""
    size_bytes: int
    wheels: int = 0
    left_out: list[str] = field(default_factory=list)
    """The settings that stay on this machine: its keys and its folders."""
    warnings: list[Message] = field(default_factory=list)
    proof: Proof | None = None


def write_bundle(
    folder: Path,
    refs: Sequence[str],
    settings: Settings,
    progress: OnProgress = no_progress,
    *,
    wheels: Target | None = None,
    given: Collection[str] = (),
    trial: Trial | None = None,
) -> Bundle:
    """With no `refs`, the models of the settings are taken. `given` names settings to write even at their default.

    `wheels` is the machine to add the packages for. With a `trial`, the folder appears only once it has been started
    and has answered the cases.
    """
    kiosk = msgspec.structs.replace(settings, profile="kiosk")
    presets = PRESETS if kiosk.page and "tokens" in kiosk.shown_tabs else ()
    with new_folder(folder, settings) as draft:
        own = add_models(draft, refs, settings, progress)
        models = [own["model"], *own["models"]]
        formats = formats_of((draft / model for model in models), _here(settings))
        wheel_count = add_wheels(draft / "wheels", formats, wheels, settings.cache, progress) if wheels else 0
        skipped = _add_tokenizers(presets, draft / MIRROR, Hub.from_settings(_here(settings)), progress)
        _add_examples(draft / "examples", progress)
        checksums = write_checksums(draft, progress)  # what follows is for the operator to edit
        write_settings(draft, own | ({"hub_mirror": MIRROR} if presets else {}), settings, given)
        _add_start_up_files(draft, kiosk, with_installer=bool(wheels))
        record = Record(
            id=secrets.token_hex(8),
            content=content_of(draft, checksums),
            packages=Packages(importlib.metadata.version(OURS), formats) if wheels else None,
            proof=prove(draft / CONFIG_NAME, trial, progress) if trial else None,
        )
        (draft / RECORD_NAME).write_bytes(record.to_json())
        size = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file())
    tokenizers = [preset.repo for preset in presets if preset.repo not in skipped]
    left_out = settings_left_out(settings)
    return Bundle(models, tokenizers, skipped, size, wheel_count, left_out, warnings_about(settings), record.proof)


def add_models(draft: Path, refs: Sequence[str], settings: Settings, progress: OnProgress) -> dict[str, Any]:
    """Returns the settings that name the copies."""
    check_named_files(msgspec.structs.replace(settings, profile="kiosk"))
    here = _here(settings)
    wanted = dict.fromkeys(read_ref(ref, here) for ref in refs or Policy(here).listed_models or [""])
    paths = [add_model(ref, draft / MODELS, here, progress) for ref in wanted]
    for path in paths:
        check_room_in(path, here)
    default, *others = (path.relative_to(draft).as_posix() for path in paths)
    return {"model": default, "models": others}


def _here(settings: Settings) -> Settings:
    """Given a kiosk's settings, this machine still uses the hub."""
    return msgspec.structs.replace(settings, profile="local")


def _add_start_up_files(folder: Path, settings: Settings, *, with_installer: bool) -> None:
    for file in START_UP_FILES.iterdir():
        if file.name == INSTALL_SCRIPT and not with_installer:
            continue
        text = file.read_text(encoding="utf-8")
        if not settings.on_loopback:  # the service must let in those whom the server listens for
            text = text.replace("IPAddressAllow=localhost", "IPAddressAllow=any")
        (folder / file.name).write_text(text, encoding="utf-8")
        if file.suffix == ".sh":
            with suppress(OSError):  # a stick's file system may have no modes, and `sh FILE` needs none
                (folder / file.name).chmod(0o755)


def _add_tokenizers(presets: Sequence[Preset], mirror: Path, hub: Hub, progress: OnProgress) -> dict[str, str]:
    if presets:
        mirror.mkdir()
    skipped = {}
    for preset in presets:
        try:
            source = fetch_tokenizer(locate(HubRef(preset.repo), hub, need_weights=False), progress)
        except HubError as error:
            skipped[preset.repo] = str(error)
        else:
            names = [name for name in SIDE_FILES if (source / name).is_file()]
            copy_files({name: source / name for name in names}, mirror / preset.repo, progress)
    return skipped


def _add_examples(folder: Path, progress: OnProgress) -> None:
    """The page generates its own examples. These files are the same traces, for `workbench trace`."""
    progress(Progress(Message("Writing the examples")))
    folder.mkdir()
    for name, example in EXAMPLES.items():
        (folder / f"generated-{name}.log").write_bytes(example.write())
