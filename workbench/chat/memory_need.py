"""How much memory a model will take once it is loaded, so that the pool can make room beforehand."""

from pathlib import Path

from workbench.chat.loading import prepare_launch
from workbench.chat.worker.commands import Launch
from workbench.core.progress import OnProgress
from workbench.errors import WorkbenchError
from workbench.models.refs import HubRef, LocalRef
from workbench.settings import Settings


def prepare_with_size(ref: LocalRef | HubRef, settings: Settings, progress: OnProgress) -> tuple[Launch, int]:
    """A job's work: what the engine's process needs, and an estimate of the bytes that it will take."""
    launch = prepare_launch(ref, settings, progress)
    return launch, _engine_bytes(Path(launch.prepared), settings)


def _engine_bytes(model: Path, settings: Settings) -> int:
    """Inspect's estimate for a GGUF. Anything else counts as nothing, since an NPU has memory of its own."""
    if model.suffix.lower() != ".gguf":
        return 0
    from workbench.checkpoints.fit import estimate_memory  # only the job's process pays for this import

    try:
        return estimate_memory(model, settings).total
    except WorkbenchError:  # its header does not give its layers; loading it will say if that matters
        return model.stat().st_size
