"""Holding cases out. Near-copies stay on one side, since a test on what was trained on proves nothing."""

import random
import re
import unicodedata
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.cases.task import Case
from workbench.errors import WorkbenchError
from workbench.training.fields import label_path, labels_of

FEWEST_CASES = 8
_TEST_SHARE, _MOST_TEST = 0.15, 500
_VALIDATION_SHARE, _MOST_VALIDATION = 0.1, 200
# Prompts are near-copies if this share of the runs of three characters in either is in both.
_SHARED = 0.8
_BUCKETS, _BLOCK = 2048, 512


class Split(NamedTuple):
    train: list[Case]
    validation: list[Case]
    test: list[Case]
    copies_of_test: int = 0
    """How many cases were left out because the user's own test has a near-copy of them."""


def split(cases: Sequence[Case], seed: int, test: Sequence[Case] | None = None) -> Split:
    """Each label is held out in proportion, and keeps at least half of its cases to train on."""
    groups = near_copies([question_of(case) for case in (*cases, *(test or ()))])
    free = [group for group in groups if max(group) < len(cases)]
    count = sum(map(len, free))
    if len(free) < FEWEST_CASES:
        raise WorkbenchError(
            "Training needs at least {fewest} cases that are no near-copies of each other or of a test case, "
            "and there are {count}. Add more.",
            fewest=FEWEST_CASES,
            count=len(free),
        )
    labels = labels_of(cases, label_path(cases))
    queue = _in_proportion(free, labels, random.Random(seed))
    spare = {label: total // 2 for label, total in Counter(labels[index] for group in free for index in group).items()}

    def hold_out(wanted: int) -> list[Case]:
        held: list[int] = []
        for group in list(queue):
            label = labels[group[0]]
            if len(held) < wanted and len(group) <= min(spare[label], wanted):
                spare[label] -= len(group)
                held += group
                queue.remove(group)
        if not held:
            raise WorkbenchError("No case can be held out, since they are too much alike. Add cases in other words.")
        return [cases[index] for index in sorted(held)]

    tested = list(test) if test else hold_out(min(_MOST_TEST, max(2, round(_TEST_SHARE * count))))
    validation = hold_out(min(_MOST_VALIDATION, max(1, round(_VALIDATION_SHARE * count))))
    train = [cases[index] for index in sorted(index for group in queue for index in group)]
    return Split(train, validation, tested, len(cases) - count)


def question_of(case: Case) -> str:
    return "\n".join(turn.content for turn in case.messages if turn.role != "system")


def near_copies(texts: Sequence[str]) -> list[list[int]]:
    """The texts' indices in groups. Capitals, spaces and punctuation make no difference."""
    runs = [_runs_of_three(text) for text in texts]
    marks = np.zeros((len(texts), _BUCKETS), np.float32)
    for row, own in zip(marks, runs, strict=True):
        row[[run % _BUCKETS for run in own]] = 1
    sizes, leaders = marks.sum(axis=1), np.arange(len(texts))
    for start in range(0, len(texts), _BLOCK):
        end = start + _BLOCK
        shared = marks[start:end] @ marks[:end].T
        # Buckets only find the candidates, since long texts fill most of them.
        likely = shared >= _SHARED * (sizes[start:end, None] + sizes[:end] - shared)
        for one, row in enumerate(likely, start):
            for other in np.flatnonzero(row[:one]):
                apart = leaders[one] != leaders[other]
                if apart and len(runs[one] & runs[other]) >= _SHARED * len(runs[one] | runs[other]):
                    leaders[leaders == leaders[one]] = leaders[other]
    groups = defaultdict(list)
    for index, leader in enumerate(leaders.tolist()):
        groups[leader].append(index)
    return list(groups.values())


def _runs_of_three(text: str) -> set[int]:
    plain = " ".join(re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())) or text
    padded = f"  {plain} "
    return {zlib.crc32(padded[start : start + 3].encode()) for start in range(len(padded) - 2)}


def _in_proportion(groups: list[list[int]], labels: Sequence[str], chance: random.Random) -> list[list[int]]:
    """Shuffled so that any first part of the list has each label's share."""
    by_label = defaultdict(list)
    for group in chance.sample(groups, len(groups)):
        by_label[labels[group[0]]].append(group)
    placed = [
        ((rank + chance.random()) / len(own), group) for own in by_label.values() for rank, group in enumerate(own)
    ]
    return [group for _, group in sorted(placed)]
