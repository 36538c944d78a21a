"""A folder with all that a kiosk needs when it has no network: models, tokenizers, settings and packages."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from workbench.core.policy import Policy
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.deploy.bundle_models import add_model, copy_files
from workbench.deploy.bundle_settings import (
    check_named_files,
    check_room_in,
    settings_left_out,
    warnings_about,
    write_settings,
)
from workbench.deploy.checksums import write_checksums
from workbench.deploy.folders import new_folder
from workbench.deploy.wheels import add_wheels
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
_MIRROR = "hub"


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


def write_bundle(
    folder: Path,
    refs: Sequence[str],
    settings: Settings,
    progress: OnProgress = no_progress,
    *,
    wheels: bool = False,
    given: Collection[str] = (),
) -> Bundle:
    """With no `refs`, the models of the settings are taken. `given` names settings to write even at their default."""
    kiosk = msgspec.structs.replace(settings, profile="kiosk")
    here = msgspec.structs.replace(settings, profile="local")  # given a kiosk's settings, still use the hub
    check_named_files(kiosk)
    wanted = dict.fromkeys(read_ref(ref, here) for ref in refs or Policy(here).listed_models or [""])
    presets = PRESETS if kiosk.page and "tokens" in kiosk.shown_tabs else ()
    with new_folder(folder, here) as draft:
        paths = [add_model(ref, draft / "models", here, progress) for ref in wanted]
        for path in paths:
            check_room_in(path, here)
        models = [path.relative_to(draft).as_posix() for path in paths]
        engines = {"axera" if path.is_dir() else "llamacpp" for path in paths}
        wheel_count = add_wheels(draft / "wheels", engines, progress) if wheels else 0
        skipped = _add_tokenizers(presets, draft / _MIRROR, Hub.from_settings(here), progress)
        _add_examples(draft / "examples", progress)
        write_checksums(draft, progress)  # what follows is for the operator to edit
        mirror = {"hub_mirror": _MIRROR} if presets else {}
        write_settings(draft, {"model": models[0], "models": models[1:], **mirror}, kiosk, given)
        _add_start_up_files(draft, kiosk, with_installer=wheels)
        size = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file())
    tokenizers = [preset.repo for preset in presets if preset.repo not in skipped]
    return Bundle(models, tokenizers, skipped, size, wheel_count, settings_left_out(settings), warnings_about(settings))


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
