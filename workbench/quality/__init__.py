"""Measuring models: which cases they pass, what a variant loses against its baseline, and what a classifier answers."""

from workbench.quality.budget import Budget
from workbench.quality.calibration import read_calibration
from workbench.quality.cases import Evaluation, evaluate
from workbench.quality.classifiers.classification import Classification, classify
from workbench.quality.classifiers.classifier import load_classifier
from workbench.quality.compare_models import compare
from workbench.quality.comparison import Comparison

__all__ = [
    "Budget",
    "Classification",
    "Comparison",
    "Evaluation",
    "classify",
    "compare",
    "evaluate",
    "load_classifier",
    "read_calibration",
]
