"""The steps of training, whatever the model: the schedule, the time budget, stopping on validation, and resuming."""

import math
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from workbench.core.cores import FEW_SPINS, short_spinning
from workbench.core.machine import cpu_flags, threads_for
from workbench.core.progress import OnProgress
from workbench.errors import WorkbenchError, import_extra
from workbench.messages import Message
from workbench.training.lesson import Lesson, Step

_SAVED, _SAVED_VERSION = "steps.pt", 1
_SAVE_SECONDS = 30
_CURVE_POINTS = 200
_WARM_UP = 0.06


def import_torch() -> Any:
    with short_spinning(FEW_SPINS):
        return import_extra("torch", "torch")


def has_fast_bfloat16() -> bool:
    """Without these instructions, torch's bfloat16 is tens of times slower than float32."""
    return not cpu_flags().isdisjoint({"avx512_bf16", "amx_bf16"})


@dataclass
class Course:
    """How far training has come."""

    steps: int = 0
    share: float = 0.0
    """Of the schedule, from 0 to 1. It runs ahead of the steps when time is short."""
    losses: list[tuple[int, float]] = field(default_factory=list)
    checks: int = 0
    best_step: int = 0
    best_loss: float = math.inf
    resumed_at: int = 0

    def facts(self) -> dict[str, Any]:
        return {"steps": self.steps, "best_step": self.best_step, "resumed_at": self.resumed_at}

    def notes(self, planned: int) -> list[Message]:
        notes = [Message("Training resumed at step {step:,}.", step=self.resumed_at)] if self.resumed_at else []
        if self.steps < planned:
            counts = {"steps": self.steps, "planned": planned}
            notes.append(Message("The time allowed for {steps:,} of {planned:,} steps. More may do better.", **counts))
        return notes


def run_steps(
    optimizer: Any,
    steps: int,
    backward: Callable[[int], float],
    validate: Callable[[], float],
    lesson: Lesson,
    progress: OnProgress,
    checks_at: Sequence[float] = (0.4, 0.6, 0.8, 1.0),
    margin: float = 0.0,
) -> Course:
    """Trains the optimizer's weights, and leaves them as they were when `validate` gave its lowest value.

    `backward(step)` fills in the gradients of one batch, and returns its loss. The batch must follow from the step and
    the seed alone, so that a resumed run is the same run. `checks_at` are shares of the schedule. A later check
    wins unless it is worse by more than `margin`.
    """
    torch = import_torch()
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    rates = [group["lr"] for group in optimizer.param_groups]
    course, best = _resume(lesson, optimizer, weights)
    # Always as many, and not as many as are free: rounding depends on them, and a seed must give one model.
    torch.set_num_threads(threads_for(lesson.settings.threads))
    started = saved = time.monotonic()
    first_share, recent = course.share, []
    while course.share < 1:
        torch.manual_seed(hash((lesson.seed, course.steps)))
        middle = min(1, course.share + 0.5 / steps)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * min(middle / _WARM_UP, (1 - middle) / (1 - _WARM_UP))
        optimizer.zero_grad()
        recent.append(backward(course.steps))
        if not math.isfinite(recent[-1]):
            raise WorkbenchError("Training broke down at step {step:,}. Try another base or seed.", step=course.steps)
        optimizer.step()
        course.steps += 1
        now = time.monotonic()
        course.share = max(course.share, course.steps / steps)
        if lesson.deadline is not None:
            spent = (now - started) / max(lesson.deadline - started, 1e-9)
            # The first steps are slow ones, and say little of whether the time will do.
            if spent > _WARM_UP:
                course.share = min(1, max(course.share, first_share + (1 - first_share) * spent))
        if len(recent) * _CURVE_POINTS >= steps or course.share >= 1:
            course.losses.append((course.steps, sum(recent) / len(recent)))
            recent = []
        if (due := sum(share <= course.share for share in checks_at)) > course.checks:
            course.checks = due
            if (loss := validate()) <= course.best_loss + margin:
                course.best_step, course.best_loss = course.steps, loss
                best = [weight.detach().clone() for weight in weights]
        if now - saved >= _SAVE_SECONDS:
            _save(lesson, course, optimizer, weights, best)
            saved = time.monotonic()
        left = (now - started) * (1 - course.share) / max(course.share - first_share, 1e-9)
        progress(_step(course, steps, left))
    _assign(weights, best or weights)
    return course


def _step(course: Course, steps: int, seconds_left: float) -> Step:
    minutes, seconds = divmod(round(seconds_left), 60)
    stage = Message("Training: step {step:,}, {left} left", step=course.steps, left=f"{minutes}:{seconds:02}")
    return Step(stage, course.share * steps, steps, tuple(course.losses), seconds_left)


def _assign(weights: Sequence[Any], values: Sequence[Any]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.data.copy_(value)


def _save(lesson: Lesson, course: Course, optimizer: Any, weights: Sequence[Any], best: Sequence[Any]) -> None:
    state = {"version": _SAVED_VERSION, "course": asdict(course), "optimizer": optimizer.state_dict(), "best": best}
    draft = lesson.workspace / f"{_SAVED}.new"
    with suppress(OSError, RuntimeError):  # a full disk costs the chance to resume, and not the run
        import_torch().save(state | {"weights": [weight.detach() for weight in weights]}, draft)
        draft.replace(lesson.workspace / _SAVED)


def _resume(lesson: Lesson, optimizer: Any, weights: Sequence[Any]) -> tuple[Course, list[Any]]:
    try:
        state = import_torch().load(lesson.workspace / _SAVED, weights_only=True)
    except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):  # there is none, or a power cut damaged it
        return Course(), []
    shapes = [weight.shape for weight in weights]
    if state["version"] != _SAVED_VERSION or [weight.shape for weight in state["weights"]] != shapes:
        return Course(), []
    _assign(weights, state["weights"])
    optimizer.load_state_dict(state["optimizer"])
    return Course(**state["course"] | {"resumed_at": state["course"]["steps"]}), state["best"]
