"""The public name of tuning."""

from workbench.quality.tuning.tuner import tune

__all__ = ["tune"]
