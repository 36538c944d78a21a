"""From a model's reference to what its engine's process needs: locate it, pick the engine, download and convert."""

import importlib
from pathlib import Path

from workbench.core.progress import OnProgress, Progress
from workbench.engines.kinds import ENGINE_KINDS
from workbench.engines.worker.commands import Launch
from workbench.errors import WorkbenchError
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
    memory = 0 if kind.holds_device else _estimated_memory(Path(prepared), settings)
    return Launch(kind.module, prepared, name, settings, memory, kind.holds_device)


def display_name(ref: LocalRef | HubRef) -> str:
    """A name for visitors, which gives away no path on the server."""
    return ref.path.name if isinstance(ref, LocalRef) else str(ref)


def _estimated_memory(model: Path, settings: Settings) -> int:
    from workbench.checkpoints.fit import estimate_memory  # the server, which prepares in a job, does without it

    try:
        return estimate_memory(model, settings).total
    except WorkbenchError:  # its header does not give its layers; loading it will say if that matters
        return model.stat().st_size
