"""The operator's settings as a bundle holds them: with the files that they name, and with nothing of this machine."""

from collections.abc import Collection
from pathlib import Path

import msgspec

from workbench.cases.task import Task
from workbench.chat.welcome import example_picture_urls, logo_url
from workbench.configuration.file import FILE_SETTINGS
from workbench.configuration.update import as_text
from workbench.core.progress import no_progress
from workbench.deploy.bundle_models import copy_files, vacant_path
from workbench.engines.room import check_room
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.settings import CONFIG_VERSION, KEY_SETTINGS, Settings, read_config
from workbench.tokens.api import count, open_model
from workbench.tokens.model import Model

CONFIG_NAME = "workbench.yaml"
# A copy that nobody edits, from which `--verify` and an update tell what the operator has changed.
ORIGINAL_CONFIG = "original.yaml"
_HEADING = "# Start with: workbench --config FOLDER/workbench.yaml\n# Paths are relative to this file.\n"
# The bundle has its own in place of these.
_REPLACED = ("profile", "model", "models", "tokenizer", "hub_mirror")
# A bundle is copied around and readable by all, so it holds no key. This machine's folders are not the kiosk's.
_LEFT_OUT = (*KEY_SETTINGS, "cache_dir", "data_dir", "runs_dir")
# Written even at their defaults, as the lines that an operator most often edits.
_ALWAYS = ("title", "system_prompt", "language", "idle_seconds", "device_name", "context")


def check_named_files(settings: Settings) -> None:
    """Open them as the kiosk will, so that a bad one is found here, and before any model is copied."""
    Task.of_settings(settings)
    logo_url(settings)
    example_picture_urls(settings)


def check_room_in(model: Path, settings: Settings) -> None:
    """Refuse a system prompt that the kiosk's engine would refuse."""
    if not settings.system_prompt:
        return
    try:
        opened = open_model(model, settings=settings)
    except WorkbenchError:  # a bundle can be made without llama.cpp, and then the count is an estimate
        opened = Model(model.name, why_no_tokenizer=Message("{text}", text=model.name))
    if opened.tokenizer and not opened.tokenizer.facts.chat_template:  # it makes embeddings
        return
    messages = [{"role": "system", "content": settings.system_prompt}, {"role": "user", "content": "A"}]
    # An NPU's context is compiled in.
    contexts = [opened.context, None if model.is_dir() else settings.context]
    if context := min(filter(None, contexts), default=None):
        check_room(count(opened, messages).total, context)


def write_settings(folder: Path, own: dict[str, object], settings: Settings, given: Collection[str]) -> None:
    """`own` says where the models are. A setting named in `given` is written even if it equals today's default."""
    settings = msgspec.structs.replace(
        settings, profile="kiosk", require_key=settings.require_key or bool(settings.api_key)
    )
    values, defaults = {"version": CONFIG_VERSION, "profile": "kiosk", **own}, Settings()
    for name, value in msgspec.to_builtins(settings).items():
        if name not in (*_REPLACED, *_LEFT_OUT) and (name in (*given, *_ALWAYS) or value != getattr(defaults, name)):
            values[name] = _with_files(value, folder) if name in FILE_SETTINGS else value
    for name in (CONFIG_NAME, ORIGINAL_CONFIG):
        (folder / name).write_text(_HEADING + as_text(values), encoding="utf-8")


def changed_settings(before: Path, after: Path) -> dict[str, tuple[object, object]]:
    """Each setting that differs between two files, with its two values. Keys are named but not shown."""
    old, new = _as_written(before), _as_written(after)
    changed = {name: (old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name)}
    return {name: (None, "set") if name in KEY_SETTINGS else pair for name, pair in changed.items()}


def _as_written(config: Path) -> dict[str, object]:
    """With paths from the file's own folder, so that two copies of a bundle agree."""

    def relative(value: object) -> object:
        if isinstance(value, list | tuple):
            return list(map(relative, value))
        return value.removeprefix(f"{config.absolute().parent}/") if isinstance(value, str) else value

    return {name: relative(value) for name, value in read_config(config.absolute()).items()}


def settings_left_out(settings: Settings) -> list[str]:
    return [name for name in _LEFT_OUT if getattr(settings, name)]


def warnings_about(settings: Settings) -> list[Message]:
    warnings = []
    if settings.api_key or settings.require_key:
        warnings.append(Message("No key is written to a bundle. This one starts only with WORKBENCH_API_KEY set."))
    elif not settings.on_loopback:
        warnings.append(
            Message("The kiosk will listen on {host} with no key. To ask for one, set require_key.", host=settings.host)
        )
    if settings.profile not in (None, "kiosk"):
        warnings.append(Message("A bundle starts in the kiosk profile, not in {profile}.", profile=settings.profile))
    return warnings


def _with_files(value: str | tuple[str, ...] | None, folder: Path) -> object:
    """Copy what the setting names, and name the copies."""
    if isinstance(value, tuple):
        return [_with_files(name, folder) for name in value]
    if not value:
        return value
    source = Path(value).expanduser()
    target = vacant_path(folder / "page", source.name)
    copy_files({target.name: source}, target.parent, no_progress)
    return target.relative_to(folder).as_posix()
