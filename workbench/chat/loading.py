"""From a model reference to what a local engine's process needs: find the engine, then download and convert."""

import importlib

from workbench.chat.engines import LOCAL_ENGINES
from workbench.chat.worker.commands import Launch
from workbench.core.progress import OnProgress, Progress
from workbench.messages import Message
from workbench.models.hub import Hub
from workbench.models.locate import locate
from workbench.models.refs import HubRef, LocalRef
from workbench.settings import Settings


def prepare_launch(ref: LocalRef | HubRef, settings: Settings, progress: OnProgress) -> Launch:
    name = display_name(ref)
    progress(Progress(Message("Looking up {name}", name=name)))
    found = locate(ref, Hub.from_settings(settings))
    engine = importlib.import_module(LOCAL_ENGINES[found.format])
    return Launch(engine.__name__, engine.prepare(found, settings, progress), name, settings)


def display_name(ref: LocalRef | HubRef) -> str:
    """A name for visitors, which gives away no path on the server."""
    return ref.path.name if isinstance(ref, LocalRef) else str(ref)
