"""From a model reference to what a local engine's process needs: find the engine, then download and convert."""

import importlib
import itertools
from pathlib import Path

from workbench.chat.engines import LOCAL_ENGINES
from workbench.chat.worker.commands import Launch
from workbench.core.progress import OnProgress, Progress
from workbench.messages import Message
from workbench.models.hub import Hub
from workbench.models.refs import HubRef, LocalRef
from workbench.settings import Settings

# Enough for any model folder, while a mistyped "/" is not walked to its end.
_MOST_FILES = 5000


def prepare_launch(ref: LocalRef | HubRef, settings: Settings, progress: OnProgress) -> Launch:
    name = display_name(ref)
    progress(Progress(Message("Looking up {name}", name=name)))
    files = _local_files(ref.path) if isinstance(ref, LocalRef) else Hub.from_settings(settings).list_files(ref)
    engines = map(importlib.import_module, LOCAL_ENGINES.values())
    engine = next(engine for engine in engines if engine.recognises(ref, files))
    return Launch(engine.__name__, engine.prepare(ref, settings, progress), name, settings)


def display_name(ref: LocalRef | HubRef) -> str:
    """A name for visitors, which gives away no path on the server."""
    if isinstance(ref, LocalRef):
        return ref.path.name
    return ref.repo + (f":{ref.quant}" if ref.quant else "") + (f"/{ref.path}" if ref.path else "")


def _local_files(path: Path) -> list[str]:
    if not path.is_dir():
        return [path.name]
    found = itertools.chain.from_iterable(path.glob(pattern) for pattern in ("*", "*/*", "*/*/*"))
    return [file.relative_to(path).as_posix() for file in itertools.islice(found, _MOST_FILES) if file.is_file()]
