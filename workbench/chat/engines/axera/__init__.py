"""Language models built by Pulsar2, on an Axera NPU through `axengine`."""

from workbench.chat.engines.axera.backend import AxeraBackend, open_backend
from workbench.chat.engines.axera.embedder import AxeraEmbedder, open_embedder
from workbench.chat.engines.axera.source import Prepared, prepare
from workbench.core.progress import OnProgress, no_progress
from workbench.settings import Settings

__all__ = ["load", "prepare"]


def load(prepared: Prepared, settings: Settings, progress: OnProgress = no_progress) -> AxeraBackend | AxeraEmbedder:
    return (open_embedder if prepared.is_embedding else open_backend)(prepared, settings, progress)
