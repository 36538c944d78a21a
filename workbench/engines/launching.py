"""From a model's reference to what its engine's process needs: locate it, pick the engine, download and convert."""

import importlib
from pathlib import Path

from workbench.core.progress import OnProgress, Progress
from workbench.engines.kinds import ENGINE_KINDS
from workbench.engines.worker.commands import Launch
from workbench.messages import Message
from workbench.models.locate import find_model
from workbench.models.refs import HubRef, LocalRef
from workbench.settings import Settings


def prepare_launch(ref: LocalRef | HubRef, settings: Settings, progress: OnProgress) -> Launch:
    from workbench.models.identify import is_speech_model  # it brings numpy, which the server does without

    name = display_name(ref)
    progress(Progress(Message("Looking up {name}", name=name)))
    found = find_model(ref, settings)
    kind = ENGINE_KINDS["whisper" if is_speech_model(found) else found.format]
    prepared = importlib.import_module(kind.module).prepare(found, settings, progress)
    if kind.holds_device:
        return Launch(kind.module, prepared, name, settings, holds_device=True)
    from workbench.engines.sizing import size_engine  # the server, which prepares in a job, does without Fit

    return Launch(kind.module, prepared, name, *size_engine(Path(prepared), settings))


def display_name(ref: LocalRef | HubRef) -> str:
    """A name for visitors, which gives away no path on the server."""
    return ref.path.name if isinstance(ref, LocalRef) else str(ref)
