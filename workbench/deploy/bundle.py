"""A folder with all that a kiosk needs when it has no network: models, tokenizers, examples and settings."""

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml

from workbench.core.policy import Policy
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.deploy.bundle_models import add_model, copy_files
from workbench.deploy.checksums import write_checksums
from workbench.deploy.folders import new_folder
from workbench.messages import Message
from workbench.models.fetch import fetch_tokenizer
from workbench.models.file_names import SIDE_FILES
from workbench.models.hub import Hub, HubError
from workbench.models.locate import locate, read_ref
from workbench.models.refs import HubRef
from workbench.settings import CONFIG_VERSION, Settings
from workbench.tokens.presets import PRESETS
from workbench.traces.examples import EXAMPLES

CONFIG_NAME = "workbench.yaml"
START_UP_FILES = Path(__file__).with_name("kiosk")
_MIRROR = "hub"
# What an operator chooses for a kiosk. The rest, such as keys and thread counts, belongs to the machine at hand.
_CARRIED_SETTINGS = (
    "title",
    "system_prompt",
    "language",
    "idle_seconds",
    "device_name",
    "context",
    "image_tokens",
    "max_loaded_models",
)


@dataclass(frozen=True)
class Bundle:
    models: list[str]
    """Relative to the folder, the default first."""
    tokenizers: list[str]
    skipped: dict[str, str]
    """The preset tokenizers that could not be fetched, and why."""
    size_bytes: int


def write_bundle(folder: Path, refs: Sequence[str], settings: Settings, progress: OnProgress = no_progress) -> Bundle:
    """With no `refs`, the models of the settings are taken."""
    settings = msgspec.structs.replace(settings, profile="local")  # given a kiosk's settings, still use the hub
    wanted = dict.fromkeys(read_ref(ref, settings) for ref in refs or Policy(settings).listed_models or [""])
    with new_folder(folder, settings) as draft:
        models = [add_model(ref, draft / "models", settings, progress).relative_to(draft).as_posix() for ref in wanted]
        skipped = _add_tokenizers(draft / _MIRROR, Hub.from_settings(settings), progress)
        _add_examples(draft / "examples", progress)
        write_checksums(draft, progress)  # what follows is for the operator to edit
        _write_config(draft / CONFIG_NAME, models, settings)
        for file in START_UP_FILES.iterdir():
            shutil.copyfile(file, draft / file.name)
        size = sum(path.stat().st_size for path in draft.rglob("*") if path.is_file())
    return Bundle(models, [preset.repo for preset in PRESETS if preset.repo not in skipped], skipped, size)


def settings_left_out(names: Iterable[str]) -> list[str]:
    """Those of a config file's settings that neither reach the bundle's own nor say where its files come from."""
    used = (*_CARRIED_SETTINGS, "profile", "model", "models", "tokenizer", "cache_dir", "hub_mirror")
    return [name for name in names if name not in used]


def _add_tokenizers(mirror: Path, hub: Hub, progress: OnProgress) -> dict[str, str]:
    mirror.mkdir()
    skipped = {}
    for preset in PRESETS:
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


def _write_config(path: Path, models: list[str], settings: Settings) -> None:
    values = {"version": CONFIG_VERSION, "profile": "kiosk", "model": models[0], "models": models[1:]}
    values |= {"hub_mirror": _MIRROR} | {name: getattr(settings, name) for name in _CARRIED_SETTINGS}
    heading = "# Start with: workbench --config FOLDER/workbench.yaml\n# Paths are relative to this file.\n"
    path.write_text(heading + yaml.safe_dump(values, sort_keys=False, allow_unicode=True), encoding="utf-8")
