"""What a checkpoint holds, whether it is intact, what quantizing it lost, and whether it fits a device."""

from workbench.checkpoints.inspection import inspect_checkpoint

__all__ = ["inspect_checkpoint"]
