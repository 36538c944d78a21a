"""The score before training: what a chat model does with a prompt, the answers' format and solved examples."""

import random
from collections.abc import Sequence
from itertools import chain, zip_longest

from msgspec.structs import replace

from workbench.cases.task import Case, Task
from workbench.training.fields import expected_fields, label_path, labels_of

MOST_CASES = 75
"""A prompted model is slow, so it gets a sample of a larger test."""
_FEWEST_CASES, _CASES_A_MINUTE = 20, 40
_EXAMPLES = 14
_EXAMPLE_CHARACTERS = 3000


def sample_of(test: Sequence[Case], seed: int, minutes: float | None) -> list[int]:
    """A short budget is for training, and not for this."""
    most = min(MOST_CASES, max(_FEWEST_CASES, round(minutes * _CASES_A_MINUTE))) if minutes else MOST_CASES
    return sorted(random.Random(seed).sample(range(len(test)), min(len(test), most)))


def prompted(task: Task, train: Sequence[Case]) -> Task:
    """The user's own examples and format stand. What they left out is taken from the cases to train on."""
    solved = [case for case in train if case.check != "declines"]
    path = label_path(solved)
    labels = labels_of(solved, path)
    if not task.examples:
        task = task.with_examples(_of_each_label(solved, labels))
    if not (task.format or task.tools):
        if path == () and all(case.check == "exact" for case in solved):
            task = replace(task, choices=tuple(sorted(set(labels))))
        elif all(case.check in ("json", "fields") and () not in expected_fields(case) for case in solved):
            task = replace(task, schema={"type": "object"})
    # An answer with more tokens than the longest right one has bytes cannot be right, and only takes time.
    longest = max((len(case.expected_text.encode()) for case in solved), default=0)
    if task.max_tokens and not task.tools and all(case.check in ("exact", "json") for case in solved):
        task = replace(task, max_tokens=min(task.max_tokens, longest + 8))
    return task


def _of_each_label(cases: Sequence[Case], labels: Sequence[str]) -> list[Case]:
    by_label: dict[str, list[Case]] = {}
    for case, label in zip(cases, labels, strict=True):
        by_label.setdefault(label, []).append(case)
    chosen: list[Case] = []
    room = _EXAMPLE_CHARACTERS
    for case in filter(None, chain.from_iterable(zip_longest(*by_label.values()))):
        length = len(case.expected_text) + sum(len(turn.content) for turn in case.messages)
        if len(chosen) < _EXAMPLES and length <= room:
            chosen.append(case)
            room -= length
    return chosen
