"""Training the network and its heads on the cases."""

import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from workbench.core.progress import OnProgress
from workbench.engines.encoder.decoding import Guess, decode
from workbench.engines.encoder.form import Form, tags_of
from workbench.engines.encoder.words import Reading, WordReader
from workbench.training.encoder.network import Network, packs
from workbench.training.encoder.shape import choice_in
from workbench.training.lesson import Lesson
from workbench.training.loop import Course, run_steps
from workbench.training.swapping import Marked, Swapper

_BATCH, _OFF_TOPIC_IN_BATCH = 16, 2
_EPOCHS, _EPOCHS_FOR_LABELS = 18, 8
_FEWEST_STEPS, _MOST_STEPS = 150, 2500
# For the encoder and for its heads. Labels need little that it does not know, and more training makes it forget.
_RATES, _RATES_FOR_LABELS = (3e-4, 3e-3), (2e-5, 1e-3)
_LABEL_PENALTY = 0.03
_LOWER_CASED = 0.25
"""The share of prompts that lose their capitals, as typed and spoken ones do."""
_FIRST_SHARPNESS = 15.0
# One of the project's off-topic sentences is left out if it is as near to a case as this share of the cases are.
_NEAR_SHARE = 0.1
_MOST_COMPARED = 1000


class _Example(NamedTuple):
    reading: Reading
    kind: int
    choices: Sequence[int] = ()
    tags: Sequence[int] = ()
    """For each word. Empty where the prompt does not spell out all of the answer's pieces."""


class Fitting:
    def __init__(self, form: Form, network: Network, reader: WordReader, marked: Sequence[Marked], limit: int) -> None:
        """`limit` is the most tokens that the network reads."""
        self._form, self._network, self._reader, self._marked, self._limit = form, network, reader, marked, limit
        self._rows, self._swapper = form.rows(), Swapper(marked)
        self._kinds = {kind.label: number for number, kind in enumerate(form.kinds)}
        self._first_means = self._means([one.prompt for one in marked])
        width = self._first_means.shape[1]
        self._weight, self._bias = torch.zeros(self._rows.centres.stop, width), torch.zeros(self._rows.centres.stop)
        # The head starts by picking the nearest kind, so the first steps do not undo what the encoder knows.
        length = float(np.linalg.norm(self._first_means, axis=1).mean())
        self._weight[: len(form.kinds)] = torch.tensor(self._centres(self._first_means)) * _FIRST_SHARPNESS / length
        epochs = _EPOCHS if form.pieces else _EPOCHS_FOR_LABELS
        self.steps = min(_MOST_STEPS, max(_FEWEST_STEPS, math.ceil(epochs * len(marked) / _BATCH)))

    def far_from_the_cases(self, sentences: Sequence[str]) -> list[str]:
        """Those that can stand for off-topic input in this job."""
        if not sentences:
            return []
        cases = _unit(self._first_means)
        among = cases[:_MOST_COMPARED] @ cases.T
        np.fill_diagonal(among, -1)
        nearest = (_unit(self._means(sentences)) @ cases.T).max(axis=1)
        # Cases that follow a template are all very near each other, which would let anything pass.
        halfway = (np.median(among.max(axis=1)) + np.median(nearest)) / 2
        edge = min(halfway, np.quantile(among.max(axis=1), _NEAR_SHARE))
        return [sentence for sentence, cosine in zip(sentences, nearest, strict=True) if cosine < edge]

    def fit(
        self, off_topic: Sequence[str], validation: Sequence[Marked], lesson: Lesson, progress: OnProgress
    ) -> Course:
        heads = [self._weight.requires_grad_(), self._bias.requires_grad_()]
        body = [weight for weight in self._network.weights.values() if weight.requires_grad]
        rates = _RATES if self._form.pieces else _RATES_FOR_LABELS
        groups = [{"params": weights, "lr": rate} for weights, rate in zip((body, heads), rates, strict=True)]
        optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)

        def backward(step: int) -> float:
            batch, total = self._batch(step, lesson.seed, off_topic), 0.0
            readings = [example.reading for example in batch]
            for pack in packs(readings):
                loss = self._loss(batch[pack], self._network.run(readings[pack], training=True)) / len(batch)
                loss.backward()
                total += loss.item()
            return total

        # A finished schedule usually does best, so an earlier one must win by more than chance moves the count.
        margin = math.sqrt(len(validation)) / 2
        return run_steps(
            optimizer, self.steps, backward, lambda: self._mistakes(validation), lesson, progress, (0.6, 1), margin
        )

    def refit_labels(self, marked: Sequence[Marked], off_topic: Sequence[str]) -> None:
        """The best head of labels for the encoder as it now is: logistic regression, solved to the end."""
        known = [one for one in marked if one.label in self._kinds]
        means = torch.tensor(_unit(self._means([*(one.prompt for one in known), *off_topic])))
        targets = torch.tensor([self._kinds[one.label] for one in known] + [len(self._kinds)] * len(off_topic))
        shares = torch.ones(len(self._kinds) + 1)
        shares[-1] = min(1, len(known) * _OFF_TOPIC_IN_BATCH / _BATCH / max(1, len(off_topic)))
        weight = torch.zeros(len(shares), means.shape[1], requires_grad=True)
        bias = torch.zeros(len(shares), requires_grad=True)
        optimizer = torch.optim.LBFGS([weight, bias], max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> Any:
            optimizer.zero_grad()
            logits = functional.linear(means, weight, bias)
            value = functional.cross_entropy(logits, targets, shares, reduction="sum")
            value = value + _LABEL_PENALTY / 2 * weight.square().sum()
            value.backward()
            return value.detach()

        optimizer.step(loss)
        self._weight.data[self._rows.kinds], self._bias.data[self._rows.kinds] = weight.data, bias.data

    def heads(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        weight = self._weight.detach().numpy().copy()
        weight[self._rows.centres] = self._centres(self._means([one.prompt for one in self._marked]))
        return weight, self._bias.detach().numpy().copy()

    def _batch(self, step: int, seed: int, off_topic: Sequence[str]) -> list[_Example]:
        chance, count = random.Random(f"{seed} step {step}"), len(self._marked)
        places = [divmod(place, count) for place in range(step * _BATCH, (step + 1) * _BATCH)]
        orders = {epoch: random.Random(f"{seed} {epoch}").sample(self._marked, count) for epoch in dict(places)}
        batch = []
        for epoch, place in places:
            swapped = self._example(self._swapper.swap(orders[epoch][place], chance))
            batch.append(swapped if len(swapped.reading.ids) <= self._limit else self._example(orders[epoch][place]))
        for sentence in chance.choices(off_topic, k=_OFF_TOPIC_IN_BATCH) if off_topic else ():
            # In any dress, or a capital or a question mark would come to mean that a prompt is on topic.
            dressed = chance.choice((sentence, sentence.capitalize())) + chance.choice(("", "", ".", "?"))
            if len((reading := self._reader.read(dressed)).ids) <= self._limit:
                batch.append(_Example(reading, len(self._kinds)))
        return [
            one._replace(reading=one.reading._replace(capitals=[])) if chance.random() < _LOWER_CASED else one
            for one in batch
        ]

    def _example(self, marked: Marked) -> _Example:
        form, reading = self._form, self._reader.read(marked.prompt)
        choices = [choice.values.index(choice_in(marked, choice.path)) for choice in form.choices]
        tags = [0] * len(reading.words)
        for number, piece in enumerate(form.pieces):
            if marked.fields.get(piece.path) is not None:
                if piece.path not in marked.spans:
                    return _Example(reading, self._kinds[marked.label], choices)
                start, end = marked.spans[piece.path]
                inside = [place for place, word in enumerate(reading.words) if word.start < end and start < word.end]
                for place in inside:
                    tags[place] = 2 * number + (1 if place == inside[0] else 2)
        return _Example(reading, self._kinds[marked.label], choices, tags)

    def _loss(self, examples: Sequence[_Example], vectors: Sequence[Any]) -> Any:
        rows = self._rows
        whole = functional.linear(torch.stack([own.mean(dim=0) for own in vectors]), self._weight, self._bias)
        loss = functional.cross_entropy(
            whole[:, rows.kinds], torch.tensor([one.kind for one in examples]), reduction="sum"
        )
        tag_weight, tag_bias = self._weight[rows.tags], self._bias[rows.tags]
        for example, logits, own in zip(examples, whole, vectors, strict=True):
            if example.kind == len(self._kinds):
                continue
            kind = self._form.kinds[example.kind]
            for place, allowed, right in zip(rows.choices, kind.values, example.choices, strict=True):
                if len(allowed) > 1:
                    loss = loss + _loss_among(logits[None, place], allowed, [right])
            if kind.pieces and example.tags:
                words = own[[word.token for word in example.reading.words]]
                loss = loss + _loss_among(functional.linear(words, tag_weight, tag_bias), tags_of(kind), example.tags)
        return loss

    def _mistakes(self, validation: Sequence[Marked]) -> float:
        weight, bias = self._weight.detach().numpy(), self._bias.detach().numpy()
        readings = [self._reader.read(one.prompt) for one in validation]
        return sum(
            not is_right(decode(self._form, one.prompt, reading.words, vectors, weight, bias), one)
            for one, reading, vectors in zip(validation, readings, self._network.vectors(readings), strict=True)
        )

    def _means(self, texts: Sequence[str]) -> NDArray[np.float32]:
        readings = [self._reader.read(text) for text in texts]
        return np.array([one.mean(axis=0) for pack in packs(readings) for one in self._network.vectors(readings[pack])])

    def _centres(self, means: NDArray[np.float32]) -> NDArray[np.float32]:
        sums = np.zeros((len(self._kinds), means.shape[1]), np.float32)
        np.add.at(sums, [self._kinds[one.label] for one in self._marked], _unit(means))
        return _unit(sums)


def is_right(guess: Guess, marked: Marked) -> bool:
    return guess.fields == marked.fields


def _loss_among(logits: Any, allowed: Sequence[int], right: Sequence[int]) -> Any:
    targets = torch.tensor([allowed.index(one) for one in right])
    return functional.cross_entropy(logits[:, list(allowed)], targets, reduction="sum")


def _unit(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True))
