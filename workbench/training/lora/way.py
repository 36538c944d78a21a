"""The LoRA way's steps: check the cases against the base, train the adapter, and write the file that ships."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from workbench.cases.task import DEFAULT_MAX_TOKENS, Case, Task
from workbench.convert.adapters import Change, check_mergeable
from workbench.convert.cache import cached_gguf
from workbench.convert.calibration.mix import Budget, Choices
from workbench.convert.calibration.sample import Calibration, spread
from workbench.convert.converters import check_config
from workbench.convert.resolve import source_weights
from workbench.core.formatting import one_line
from workbench.core.memory import release_freed_memory
from workbench.core.progress import OnProgress, Progress
from workbench.core.staging import scratch_folder
from workbench.engines.copying import ANY_OBJECT, pieces_of
from workbench.engines.llamacpp.backend import GgufVocabulary
from workbench.engines.own_task import OwnTask
from workbench.errors import WorkbenchError
from workbench.llama.model import Model
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.prompts.request import Sampling
from workbench.training.checks import refuse_long
from workbench.training.declining import HELD_OUT_EVERY, threshold_for, trade
from workbench.training.fields import are_labels, expected_fields
from workbench.training.lesson import Lesson, Taught
from workbench.training.loop import Course, import_torch, run_steps
from workbench.training.lora.declining import off_topic_cases, try_out
from workbench.training.lora.examples import Example, Speller
from workbench.training.lora.writing import quantize_within, write_merged
from workbench.training.swapping import swapped_cases

BATCH, LEARNING_RATE = 8, 1e-3
# Twelve passes over the cases, but a few cases need more steps than that gives, and thousands need fewer passes.
_PASSES, _FEWEST_PASSES, _FEWEST_STEPS, _ENOUGH_STEPS = 12, 2, 80, 700
_CALIBRATION_TOKENS = 10_000
# With none of its own, a model would get the operator's system prompt or its template's, which is longer.
_SYSTEM = "Answer as taught."
_GREEDY = Sampling(temperature=0.0, repeat_penalty=1.0)
_THRESHOLD_BYTES = 32
_FEWEST_COPIES = 5


class _Base(NamedTuple):
    checkpoint: Checkpoint
    gguf: Path
    model: Model
    """Its vocabulary and header, without the weights."""


def check(lesson: Lesson, progress: OnProgress) -> None:
    from workbench.training.lora.network import check_room

    task, cases = _own_task(lesson), [*lesson.train, *lesson.validation]
    with _opened(lesson, progress) as base:
        speller = Speller(GgufVocabulary(base.model), task)
        lengths: list[int] = []
        for case in cases:
            progress(Progress(Message("Checking the cases"), len(lengths), len(cases)))
            try:
                lengths.append(speller.checked_example(case).length)
            except WorkbenchError as error:
                raise WorkbenchError(
                    "The case '{prompt}' cannot be learned. {reason}",
                    prompt=one_line(case.prompt, 60),
                    reason=error.message,
                ) from error
        context = lesson.settings.context
        refuse_long(cases, lengths, min(context, base.model.trained_context or context))
    check_room(base.checkpoint, max(lengths))
    if (room := _room(lesson, task)) is not None:
        Choices(base.gguf, Budget(room), lesson.settings)  # refuses a size that cannot be reached


def teach(lesson: Lesson, target: Path, progress: OnProgress) -> Taught:
    task, settings = _own_task(lesson), lesson.settings
    with _opened(lesson, progress) as base:
        speller = Speller(GgufVocabulary(base.model), task)
        examples = list(map(speller.example, lesson.train))
        steps = _planned_steps(len(examples))
        off_topic = off_topic_cases(lesson.train, task)
        held_out = off_topic[::HELD_OUT_EVERY]
        batches = _Batches(lesson, speller, [case for case in off_topic if case not in held_out])
        changes, course = _train(lesson, base, batches, steps, progress)
    release_freed_memory()
    longest = max(len(example.answer) for example in examples)
    task = replace(task, max_tokens=max(task.max_tokens or DEFAULT_MAX_TOKENS, 2 * longest))
    fitting = _CALIBRATION_TOKENS * len(examples) // sum(example.length for example in examples)
    calibration = Calibration(cases=[speller.as_learned(case) for case in spread(lesson.train, fitting + 1)], task=task)
    with scratch_folder(target.parent, settings.cache) as scratch:
        merged, quantized = scratch / target.name, scratch / "quantized"
        write_merged(base.checkpoint, changes, merged, settings, progress)
        quantize_within(merged, quantized, _room(lesson, task), calibration, settings, progress)
        # The threshold is fitted on the quantized file, which is then written again to hold it.
        own = _carried(lesson, task)
        own.write_into(quantized, target)
        trial = try_out(target, [*lesson.validation, *held_out], lesson, progress)
        threshold = threshold_for(trial.right) if trial.right else 0.0
        replace(own, threshold=threshold).write_into(quantized, target)
    notes = course.notes(steps)
    if not trial.right:
        notes.append(
            Message("No validation answer was right, so no threshold was fitted: it never declines as unsure.")
        )
    facts = course.facts() | {"threshold": threshold}
    return Taught(losses=course.losses, facts=facts, sections=[trade(threshold, trial)], notes=notes)


class _Batches:
    """Each follows from the seed and its step. Every pass over the cases has its own order and exchanged values."""

    def __init__(self, lesson: Lesson, speller: Speller, off_topic: Sequence[Case]) -> None:
        self._cases, self._seed, self._speller, self._off_topic = lesson.train, lesson.seed, speller, off_topic
        self._pass: tuple[int, list[Case]] = (-1, [])
        self.held_out = list(map(speller.example, lesson.validation))

    def at(self, step: int) -> list[Example]:
        cases = [self._case(place) for place in range(step * BATCH, (step + 1) * BATCH)]
        if self._off_topic:
            cases.append(random.Random(f"{self._seed} off topic {step}").choice(self._off_topic))
        return list(map(self._speller.example, cases))

    def _case(self, place: int) -> Case:
        number, within = divmod(place, len(self._cases))
        if number != self._pass[0]:
            chance = random.Random(f"{self._seed} {number}")
            self._pass = number, chance.sample(swapped_cases(self._cases, chance), len(self._cases))
        return self._pass[1][within]


def _train(
    lesson: Lesson, base: _Base, batches: _Batches, steps: int, progress: OnProgress
) -> tuple[dict[str, Change], Course]:
    from workbench.training.lora.network import Network

    torch = import_torch()
    progress(Progress(Message("Loading {name}", name=base.checkpoint.name)))
    network = Network(base.checkpoint, lesson.seed, attention_only=base.model.keeps_every_position)

    def backward(step: int) -> float:
        loss = network.add_gradients(batches.at(step))
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        return loss

    def validate() -> float:
        """The loss alone rises while short answers still get better, and long answers have no chance to go by."""
        score = network.score(batches.held_out)
        return score.loss - score.chance

    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=0.0, fused=True)
    course = run_steps(optimizer, steps, backward, validate, lesson, progress)
    return network.changes(), course


def _planned_steps(cases: int) -> int:
    per_pass = cases / BATCH
    return math.ceil(max(_FEWEST_STEPS, _FEWEST_PASSES * per_pass, min(_PASSES * per_pass, _ENOUGH_STEPS)))


def _own_task(lesson: Lesson) -> Task:
    """What the file will carry. With no format given, it is held to the form that all the answers have."""
    if lesson.task.thinking:
        raise WorkbenchError("The cases hold no reasoning to learn from. Train without thinking.")
    solved = [case for case in (*lesson.train, *lesson.validation) if case.check != "declines"]
    task = lesson.task.shared_by(solved)[0]
    system = task.system or lesson.task.system or _SYSTEM
    task = replace(task, system=system, sampling=_GREEDY, thinking=False, check=None, fields=(), ignore_case=False)
    if task.format or any(case.tools or case.check == "tool" or task.tools for case in solved):
        return task
    answers = [case.expected for case in solved]
    if all(isinstance(answer, dict) for answer in answers):
        return replace(task, schema=ANY_OBJECT)
    if all(case.check == "exact" for case in solved) and are_labels(answers):
        return replace(task, choices=tuple(sorted(set(answers))))
    return task


def _carried(lesson: Lesson, task: Task) -> OwnTask:
    return OwnTask(task=task, names=lesson.names, copied=copied_fields(lesson.train))


def copied_fields(cases: Sequence[Case]) -> tuple[str, ...]:
    """The names of the fields whose every value is spelled out in its prompt."""
    is_copy: dict[str, list[bool]] = defaultdict(list)
    for case in cases:
        if case.check in ("json", "fields") and (pieces := pieces_of(case.prompt)):
            for path, value in expected_fields(case).items():
                if path:
                    is_copy[path[-1]].append(value in pieces)
    return tuple(sorted(name for name, found in is_copy.items() if len(found) >= _FEWEST_COPIES and all(found)))


def _room(lesson: Lesson, task: Task) -> int | None:
    """The bytes that are left for the model, beside its task."""
    return lesson.size and lesson.size - len(_carried(lesson, task).header_entry()) - _THRESHOLD_BYTES


@contextmanager
def _opened(lesson: Lesson, progress: OnProgress) -> Iterator[_Base]:
    settings = lesson.settings
    name, weights = source_weights(
        lesson.base, settings, progress, partial(check_config, cache=settings.cache, progress=progress)
    )
    checkpoint = check_mergeable(weights, name)
    gguf = cached_gguf(checkpoint.path, settings.cache, name=checkpoint.name, progress=progress)
    with closing(Model(gguf, vocabulary_only=True)) as model:
        yield _Base(checkpoint, gguf, model)
