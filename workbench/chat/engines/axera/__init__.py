"""Language models built by Pulsar2, on an Axera NPU through `axengine`.

`recognises` is asked about every model, so the rest is imported only when needed.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from workbench.core.progress import OnProgress, no_progress
from workbench.models.formats.axera_folder import is_axera
from workbench.models.refs import HubRef, LocalRef
from workbench.settings import Settings

if TYPE_CHECKING:
    from workbench.chat.engines.axera.source import Prepared
    from workbench.chat.worker.backend import Backend


def recognises(ref: LocalRef | HubRef, files: Sequence[str]) -> bool:
    path = ref.path.name if isinstance(ref, LocalRef) else ref.path
    # A GGUF that is asked for by name is not ours, whatever lies beside it.
    if path.lower().endswith(".gguf") or (isinstance(ref, HubRef) and ref.quant):
        return False
    return is_axera([path, *files])


def prepare(ref: LocalRef | HubRef, settings: Settings, progress: OnProgress = no_progress) -> "Prepared":
    from workbench.chat.engines.axera.source import locate

    return locate(ref, settings, progress)


def load(prepared: "Prepared", settings: Settings, progress: OnProgress = no_progress) -> "Backend":
    from workbench.chat.engines.axera.backend import open_backend

    return open_backend(prepared, settings, progress)
