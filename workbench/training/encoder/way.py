"""The encoder's way of training, from the cases to the file."""

import math
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from workbench.cases.task import Case
from workbench.core.machine import threads_for
from workbench.core.progress import OnProgress, Progress
from workbench.engines.encoder.answerer import MOST_TOKENS, TrainedEncoder
from workbench.engines.encoder.decoding import Guess
from workbench.engines.encoder.form import Form
from workbench.engines.encoder.words import WordReader
from workbench.llama.model import Model
from workbench.messages import Message
from workbench.training.checks import check_memory, refuse_long
from workbench.training.declining import HELD_OUT_EVERY, OFF_TOPIC, Trial, trade
from workbench.training.encoder.base import Base
from workbench.training.encoder.declining import confidences, with_threshold
from workbench.training.encoder.fitting import Fitting, is_right
from workbench.training.encoder.network import FROZEN, Network
from workbench.training.encoder.shape import form_of
from workbench.training.fields import label_path
from workbench.training.lesson import Lesson, Taught
from workbench.training.loop import import_torch
from workbench.training.swapping import Marked, mark

# A trained weight is held six times: itself, its gradient, two moments, the best so far and a copy in bfloat16.
_BYTES_A_TRAINED_WEIGHT, _BYTES_A_FROZEN_WEIGHT, _WORKING_BYTES = 24, 8, 250_000_000


def check(lesson: Lesson, progress: OnProgress) -> None:
    form, marked, _ = _read(lesson)
    base = Base(lesson, marked, progress)
    base.types_within_size(form)
    cases, reader = [*lesson.train, *lesson.validation], WordReader(base.vocabulary, splits_words=form.splits_words)
    refuse_long(cases, [len(reader.read(case.prompt).ids) for case in cases], _limit(base))
    check_memory(
        _WORKING_BYTES
        + sum(
            math.prod(shape) * (_BYTES_A_FROZEN_WEIGHT if name in FROZEN else _BYTES_A_TRAINED_WEIGHT)
            for name, shape in base.shapes.items()
        )
    )


def teach(lesson: Lesson, target: Path, progress: OnProgress) -> Taught:
    progress(Progress(Message("Loading {name}", name=lesson.base)))
    import_torch().set_num_threads(threads_for(lesson.settings.threads))
    form, marked, validation = _read(lesson)
    base = Base(lesson, marked, progress)
    network, reader = (
        Network(base.tensors(), base.metadata),
        WordReader(base.vocabulary, splits_words=form.splits_words),
    )
    fitting = Fitting(form, network, reader, marked, _limit(base))
    sentences = [one for one in OFF_TOPIC.read_text("utf-8").splitlines() if _can_read(base, reader, one)]
    sentences = fitting.far_from_the_cases(sentences)
    held_out = sentences[::HELD_OUT_EVERY]
    taught = [one for one in sentences if one not in held_out] + _off_topic(lesson.train)
    course = fitting.fit(taught, validation, lesson, progress)
    tensors = {name: weight.detach().numpy() for name, weight in network.weights.items()}
    only_labels = not form.pieces
    if only_labels:
        fitting.refit_labels(marked, taught)
    tensors["cls.output.weight"], tensors["cls.output.bias"] = fitting.heads()
    # The threshold is fitted on the quantized file, which is then written again to hold it.
    base.write(target, tensors, form, progress)
    trial = _try(target, validation, held_out + _off_topic(lesson.validation), lesson)
    form = with_threshold(form, trial)
    if only_labels:  # the validation cases have done their work, and with few cases to a label each one counts
        fitting.refit_labels([*marked, *validation], taught)
        tensors["cls.output.weight"], tensors["cls.output.bias"] = fitting.heads()
    base.write(target, tensors, form, progress)
    return Taught(
        losses=course.losses,
        facts=course.facts() | {"threshold": form.threshold},
        sections=[trade(form.threshold, confidences(form, trial))],
        notes=course.notes(fitting.steps),
    )


def _read(lesson: Lesson) -> tuple[Form, list[Marked], list[Marked]]:
    train, validation = ([one for one in part if one.check != "declines"] for part in (lesson.train, lesson.validation))
    form, label = replace(form_of(train, strict=False), names=lesson.names), label_path(train)
    pieces = {piece.path for piece in form.pieces}
    return form, mark(train, label, pieces), mark(validation, label, pieces)


def _off_topic(cases: Sequence[Case]) -> list[str]:
    return [case.prompt for case in cases if case.check == "declines"]


def _limit(base: Base) -> int:
    return int(min(MOST_TOKENS, base.metadata["bert.context_length"]))


def _can_read(base: Base, reader: WordReader, sentence: str) -> bool:
    ids = reader.read(sentence).ids
    return len(ids) <= _limit(base) and base.metadata["tokenizer.ggml.unknown_token_id"] not in ids


def _try(path: Path, validation: Sequence[Marked], off_topic: Sequence[str], lesson: Lesson) -> Trial[Guess]:
    with closing(Model(path)) as model, closing(TrainedEncoder(model, path, lesson.settings)) as encoder:
        guesses = [(encoder.guess(one.prompt)[0], one) for one in validation]
        right = [guess for guess, one in guesses if is_right(guess, one)]
        wrong = [guess for guess, one in guesses if not is_right(guess, one)]
        return Trial(right, wrong, [encoder.guess(sentence)[0] for sentence in off_topic])
