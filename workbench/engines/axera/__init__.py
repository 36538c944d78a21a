"""Language models built by Pulsar2, on an Axera NPU through `axengine`."""

from workbench.core.progress import OnProgress, no_progress
from workbench.engines.axera.source import Prepared, prepare
from workbench.engines.worker.backend import Backend
from workbench.engines.worker.embedding import Embedder
from workbench.settings import Settings

__all__ = ["load", "prepare"]


def load(prepared: Prepared, settings: Settings, progress: OnProgress = no_progress) -> Backend | Embedder:
    # Only the engine's own process pays for importing bfloat16, which can take a second.
    from workbench.engines.axera.backend import open_backend
    from workbench.engines.axera.embedder import open_embedder

    return (open_embedder if prepared.is_embedding else open_backend)(prepared, settings, progress)
