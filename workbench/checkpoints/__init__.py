"""Reading checkpoints. The public call is imported on first use, so that the container modules stay cheap."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench.checkpoints.inspection import inspect_checkpoint

__all__ = ["inspect_checkpoint"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    from workbench.checkpoints import inspection

    return getattr(inspection, name)
