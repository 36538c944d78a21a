"""From a file of cases to one trained GGUF file, scored on cases that training never saw."""

from workbench.training.lesson import Options, Step
from workbench.training.pipeline import run_training, train
from workbench.training.result import Training

__all__ = ["Options", "Step", "Training", "run_training", "train"]
