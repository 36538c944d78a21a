"""Scoring models on the user's own cases: prompts with the answers that they should get."""

from workbench.quality.cases.case import CHECKS, Case, Task
from workbench.quality.cases.evaluate import evaluate
from workbench.quality.cases.reading import EXAMPLE_CASES, holds_cases, read_cases
from workbench.quality.cases.result import CaseResult, Evaluation, ModelResult

__all__ = [
    "CHECKS",
    "EXAMPLE_CASES",
    "Case",
    "CaseResult",
    "Evaluation",
    "ModelResult",
    "Task",
    "evaluate",
    "holds_cases",
    "read_cases",
]
