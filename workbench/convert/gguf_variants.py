"""The weights of GGUF variants: of a named type or within a budget, calibrated or not. All share one calibration."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from workbench.convert.calibration.calibrated import CalibratedModel
from workbench.convert.calibration.inputs import scratch_bytes
from workbench.convert.calibration.mix import Budget, Choices, mix_recipe
from workbench.convert.calibration.sample import Calibration
from workbench.convert.calibration.sensitivity import Losses, measure_losses
from workbench.core.machine import threads_for
from workbench.core.progress import OnProgress
from workbench.core.staging import scratch_folder
from workbench.errors import WorkbenchError
from workbench.llama.quantize import Recipe, planned_bytes, quantize_file
from workbench.messages import Message
from workbench.models.formats.gguf_file import open_gguf
from workbench.settings import Settings

Goal = str | Budget
"""A type's name, or what the file must keep within."""
_HEADER_ALLOWANCE = 20_000_000


class Written(NamedTuple):
    warnings: list[Message]
    tensor_types: dict[str, str]
    """What was chosen for a budget."""


class GgufVariants:
    """Refuses a budget that cannot be reached as soon as it is made, before any long work."""

    def __init__(self, source: Path, goals: Sequence[Goal], settings: Settings, progress: OnProgress) -> None:
        self._source, self._goals, self._cache, self._progress = source, goals, settings.cache, progress
        self._threads = threads_for(settings.threads)
        self._choices = {goal: Choices(source, goal, settings) for goal in goals if isinstance(goal, Budget)}
        self._model: CalibratedModel | None = None
        self._losses: Losses = {}

    def disk_bytes(self, calibration: Calibration | None) -> int:
        """At least what the files take, with what calibrating keeps beside them meanwhile."""
        typed = sum(planned_bytes(self._source, goal) for goal in self._goals if isinstance(goal, str))
        container = open_gguf(self._source)
        sized = sum(min(budget.bytes, sum(container.file_sizes.values())) for budget in self._choices)
        scratch = scratch_bytes(container.tensors) if self._reads_text(calibration) else 0
        return typed + sized + scratch + _HEADER_ALLOWANCE * len(self._goals)

    @contextmanager
    def calibrated(self, calibration: Calibration, folder: Path) -> Iterator[CalibratedModel]:
        """Files that are written within this block are calibrated. Its scratch files are kept in `folder`."""
        with scratch_folder(folder, self._cache) as scratch:
            self._model = CalibratedModel(self._source, calibration, scratch, self._threads)
            if self._reads_text(calibration):
                self._model.read_sample(self._progress)
            yield self._model

    def write(self, goal: Goal, path: Path) -> Written:
        model, types = self._model, {}
        if isinstance(goal, str):
            recipe = Recipe(goal, model.importance if model else {})
        else:
            assert model, "a budget needs a calibration"
            self._losses = self._losses or measure_losses(model, self._worth_trying(), self._progress)
            types = self._choices[goal].best(self._losses)
            recipe = mix_recipe(model, types)
        fallbacks = quantize_file(self._source, path, recipe, threads=self._threads, progress=self._progress)
        if isinstance(goal, Budget) and path.stat().st_size > goal.bytes:
            raise WorkbenchError("llama.cpp did not keep to the types that were chosen for this size. Name a type.")
        if model:
            model.improve(path, self._progress)
        larger = Message(
            "This file is larger than usual for {type}. Some of its tensors would be stored in blocks of 256 values, "
            "which their rows do not divide into. Tensors that got more bits instead: {count:,}.",
            count=fallbacks,
            type=goal,
        )
        return Written([*(model.warnings if model else []), *([larger] if fallbacks else [])], types)

    def _worth_trying(self) -> dict[str, set[str]]:
        """For all the budgets together, so that the tensors are measured once."""
        trials: dict[str, set[str]] = {}
        for choices in self._choices.values():
            for name, types in choices.worth_trying().items():
                trials.setdefault(name, set()).update(types)
        return trials

    def _reads_text(self, calibration: Calibration | None) -> bool:
        """An importance matrix is enough for a named type. It cannot say how much each tensor matters."""
        return calibration is not None and (calibration.imatrix is None or bool(self._choices))
