"""Measuring models: which cases they pass, what a variant loses against its baseline, and what a classifier answers."""

from workbench.convert.calibration.reading import read_calibration
from workbench.quality.budget import Budget
from workbench.quality.classifiers.classification import classify
from workbench.quality.classifiers.classifier import load_classifier
from workbench.quality.divergence.comparing import compare
from workbench.quality.evaluation.evaluate import evaluate

__all__ = ["Budget", "classify", "compare", "evaluate", "load_classifier", "read_calibration"]
