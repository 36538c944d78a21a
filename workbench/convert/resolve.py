"""From a located model to weights in the form that the work needs, converting a checkpoint where it must."""

from functools import partial
from pathlib import Path

from workbench.convert import converters
from workbench.convert.adapters import is_adapter, merged_adapter
from workbench.convert.cache import cached_gguf
from workbench.core.progress import OnProgress, no_progress
from workbench.models.checkpoint import Checkpoint
from workbench.models.fetch import CheckConfig, fetch_projector, fetch_weights
from workbench.models.locate import Located, find_model
from workbench.models.refs import HubRef
from workbench.settings import Settings

# Q8_0 moves SmolVLM-256M's answers thousands of times as far as F16 does, and saves only 150 MB. Its own BF16 does
# badly too, because llama.cpp rounds a layer's inputs to the type of its weights, and BF16 has three bits fewer.
_SMALL_VISION_PARAMETERS = 600_000_000


def runnable_gguf(found: Located, settings: Settings, progress: OnProgress = no_progress) -> Path:
    """A GGUF that llama.cpp can run. `identify.projector_of` gives its projector.

    A checkpoint becomes Q8_0. A small vision model becomes F16, unless Q8_0 is named.
    """
    cache, offline = settings.cache, found.hub.offline
    check = partial(converters.check_config, cache=None if offline else cache, progress=progress)
    weights = _weights(found, settings, progress, check)
    if isinstance(weights, Path):
        fetch_projector(found, weights, progress)
        return weights
    half = _is_small_vision_model(weights) and not _names_q8(found)
    return cached_gguf(weights.path, cache, name=weights.name, half=half, offline=offline, progress=progress)


def _weights(found: Located, settings: Settings, progress: OnProgress, check: CheckConfig | None) -> Path | Checkpoint:
    if is_adapter(found):
        return merged_adapter(found, settings, progress, check)
    return fetch_weights(found, progress, check)


def _is_small_vision_model(checkpoint: Checkpoint) -> bool:
    if not checkpoint.read("config.json").get("vision_config"):
        return False
    return sum(tensor.count for tensor in checkpoint.tensors().values()) < _SMALL_VISION_PARAMETERS


def _names_q8(found: Located) -> bool:
    return isinstance(found.ref, HubRef) and found.ref.quant.upper() == "Q8_0"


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
    found = find_model(ref, settings, prefer_checkpoint=True)
    if _names_q8(found):
        return found.title, runnable_gguf(found, settings, progress)
    weights = _weights(found, settings, progress, check_config)
    if projector and isinstance(weights, Path):
        fetch_projector(found, weights, progress)
    return found.title, weights
