"""Scoring classifiers against a baseline, and against labels where there are any. One is loaded at a time."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench.cases.texts import Example, label_indexes
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.quality.classifiers.classification import MAIN_HEAD, AnyClassifier, cut_note
from workbench.quality.divergence.result import ChangedLabel, Comparison, Score
from workbench.quality.divergence.scoring import Estimate, Mean

_SMALLEST_PROBABILITY = 1e-30


def compare_classifiers(
    entrants: Sequence[tuple[Score, Path | Checkpoint]],
    examples: Sequence[Example],
    load: Callable[[Path | Checkpoint], AnyClassifier],
    progress: OnProgress,
) -> Comparison:
    texts = [example.text for example in examples]
    scores: list[Score] = []
    for score, checkpoint in entrants:
        progress(Progress(Message("Loading {name}", name=score.name)))
        classifier = load(checkpoint)
        if not scores:
            labels, notes, vocabulary = classifier.labels, list(classifier.notes), classifier.vocabulary()
            truth = label_indexes(examples, labels)
        _check_alike(classifier, labels, vocabulary)
        classifier.run(texts[:1], no_progress)  # the first call is slow, and must not be timed
        started = time.perf_counter()
        heads, cut = classifier.run(texts, progress)
        score = replace(score, texts_per_second=len(texts) / (time.perf_counter() - started))
        probabilities = heads[MAIN_HEAD]
        if not scores:
            baseline = probabilities
            notes += [cut_note(classifier, sum(cut))] if any(cut) else []
        else:
            score = _against_baseline(score, probabilities, baseline, labels, examples)
        scores.append(_against_truth(score, probabilities.argmax(axis=1), truth))
        del classifier
    labelled = sum(index is not None for index in truth)
    method = [
        Message("Texts: {count:,}, of them labelled: {labelled:,}.", count=len(texts), labelled=labelled),
        Message(
            "± is one standard error. The budget is held against the stored size. "
            "A safetensors variant is decoded to floats to run, so the speeds of those differ only by chance."
        ),
    ]
    return Comparison("classifier", scores, len(texts), method + notes)


def macro_f1(predicted: NDArray[np.integer], truth: NDArray[np.integer]) -> float:
    """The mean F1 over the labels that occur in either, as scikit-learn has it."""
    scores = [
        2 * np.sum((predicted == label) & (truth == label)) / (np.sum(predicted == label) + np.sum(truth == label))
        for label in np.union1d(predicted, truth)
    ]
    return float(np.mean(scores))


def _check_alike(classifier: AnyClassifier, labels: Sequence[str], vocabulary: dict[str, int]) -> None:
    if classifier.independent_labels:
        raise WorkbenchError("{name} does not pick one label of several, which comparing needs.", name=classifier.name)
    if classifier.labels != labels or classifier.vocabulary() != vocabulary:
        raise WorkbenchError(
            "The labels or the vocabulary of {name} differ from the baseline's. Compare variants of one model.",
            name=classifier.name,
        )


def _against_baseline(
    score: Score,
    probabilities: NDArray[np.float64],
    baseline: NDArray[np.float64],
    labels: Sequence[str],
    examples: Sequence[Example],
) -> Score:
    ratios = baseline.clip(_SMALLEST_PROBABILITY) / probabilities.clip(_SMALLEST_PROBABILITY)
    before, after = baseline.argmax(axis=1), probabilities.argmax(axis=1)
    changed = [
        ChangedLabel(example.text, labels[old], labels[new], example.label)
        for example, old, new in zip(examples, before, after, strict=True)
        if old != new
    ]
    divergence = _mean((baseline * np.log(ratios)).sum(axis=1).clip(0))
    return replace(score, kl_divergence=divergence, top1_agreement=_mean(before == after), changed=changed)


def _against_truth(score: Score, choices: NDArray[np.intp], truth: Sequence[int | None]) -> Score:
    pairs = [(choice, index) for choice, index in zip(choices, truth, strict=True) if index is not None]
    if not pairs:
        return score
    predicted, expected = np.array(pairs).T
    return replace(score, accuracy=_mean(predicted == expected), macro_f1=macro_f1(predicted, expected))


def _mean(samples: NDArray[np.generic]) -> Estimate:
    mean = Mean()
    mean.add(samples)
    return mean.estimate()
