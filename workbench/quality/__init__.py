"""Measuring models: what a variant loses against its baseline, and what a classifier answers."""

from workbench.quality.classifiers.classification import Classification, classify
from workbench.quality.classifiers.classifier import load_classifier
from workbench.quality.compare_models import compare
from workbench.quality.comparison import Comparison

__all__ = ["Classification", "Comparison", "classify", "compare", "load_classifier"]
