"""Measuring an engine under several clients at once."""

from workbench.quality.load_test.result import LoadPlan, LoadReport
from workbench.quality.load_test.sweep import run_load_test

__all__ = ["LoadPlan", "LoadReport", "run_load_test"]
