"""How much memory a model will take once it is loaded, so that the pool can make room beforehand."""

from pathlib import Path

from workbench.chat.loading import prepare_launch
from workbench.chat.worker.commands import Launch
from workbench.core.progress import OnProgress
from workbench.models.refs import HubRef, LocalRef
from workbench.settings import Settings


def prepare_with_size(ref: LocalRef | HubRef, settings: Settings, progress: OnProgress) -> tuple[Launch, int]:
    """A job's work: what the engine's process needs, and an estimate of the bytes that it will take."""
    launch = prepare_launch(ref, settings, progress)
    return launch, estimate_memory(Path(launch.prepared), settings.context)


def estimate_memory(model: Path, context: int) -> int:
    """Inspect's estimate for a GGUF. Anything else counts as nothing, since an NPU has memory of its own."""
    if model.suffix.lower() != ".gguf":
        return 0
    # Only the job's process pays for these imports.
    from workbench.checkpoints.fit import MAX_CONTEXT, estimate_fit
    from workbench.checkpoints.kv_cache import from_gguf
    from workbench.models.formats.gguf_file import open_gguf

    container = open_gguf(model)
    weights = sum(container.file_sizes.values())
    dimensions = from_gguf(container.metadata, len(container.metadata.get("tokenizer.ggml.tokens", ())))
    if dimensions is None:
        return weights
    context = min(context, dimensions.trained_context or MAX_CONTEXT)
    return estimate_fit(weights, dimensions, context, "f16", None, full_window=True).total
