"""Measuring an engine under several clients at once."""

from workbench.quality.load_test.result import LoadPlan
from workbench.quality.load_test.sweep import run_load_test

__all__ = ["LoadPlan", "run_load_test"]
