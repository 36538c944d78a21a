"""From a located model to weights in the form that the work needs, converting a checkpoint where it must."""

from functools import partial
from pathlib import Path

from workbench.convert import converters
from workbench.convert.cache import cached_gguf
from workbench.core.progress import OnProgress, no_progress
from workbench.models.checkpoint import Checkpoint
from workbench.models.fetch import CheckConfig, fetch_projector, fetch_weights
from workbench.models.hub import Hub
from workbench.models.locate import Located, locate, read_ref
from workbench.models.refs import HubRef
from workbench.settings import Settings


def runnable_gguf(found: Located, settings: Settings, progress: OnProgress = no_progress) -> Path:
    """A GGUF that llama.cpp can run. A checkpoint becomes Q8_0. `identify.projector_of` gives its projector."""
    cache, offline = settings.cache, found.hub.offline
    check = partial(converters.check_config, cache=None if offline else cache, progress=progress)
    weights = fetch_weights(found, progress, check)
    if isinstance(weights, Path):
        fetch_projector(found, weights, progress)
        return weights
    return cached_gguf(weights.path, cache, name=weights.name, offline=offline, progress=progress)


def source_weights(
    ref: str | Path,
    settings: Settings,
    progress: OnProgress,
    check_config: CheckConfig | None,
    *,
    projector: bool = False,
) -> tuple[str, Path | Checkpoint]:
    """What quantizing and comparing start from, with its title: the checkpoint, where there are GGUFs as well.

    With `projector`, a hub GGUF's projector is downloaded too.
    """
    found = locate(read_ref(ref, settings), Hub.from_settings(settings), prefer_checkpoint=True)
    if isinstance(found.ref, HubRef) and found.ref.quant.upper() == "Q8_0":
        return found.title, runnable_gguf(found, settings, progress)
    weights = fetch_weights(found, progress, check_config)
    if projector and isinstance(weights, Path):
        fetch_projector(found, weights, progress)
    return found.title, weights
