"""One training from start to end: check, hold out, teach, score the file that ships, and save the report."""

import hashlib
import importlib
import math
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import msgspec
from filelock import FileLock, Timeout

from workbench.cases.columns import Columns
from workbench.cases.reading import CaseFile, read_cases, read_job
from workbench.cases.task import Case, Task
from workbench.chat.model_names import public_name
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.core.sizes import parse_size
from workbench.core.staging import check_not_an_input, check_vacant, naming_failures, staged
from workbench.errors import CancelledError, WorkbenchError
from workbench.llama.library import library
from workbench.messages import Message
from workbench.quality.evaluation.evaluate import run_cases
from workbench.quality.evaluation.result import CaseResult, ModelResult
from workbench.runs import RunStore, record
from workbench.settings import Settings, load_settings
from workbench.training import before
from workbench.training.checks import check_cases
from workbench.training.lesson import Lesson, Options, Way
from workbench.training.loop import import_torch
from workbench.training.report import outcome_of
from workbench.training.result import Training
from workbench.training.split import split
from workbench.training.teacher import with_teachers_cases
from workbench.training.ways import CHAT_BASE, WAYS, choose

# The rest of a budget of minutes is for writing and scoring the file.
_STEPS_SHARE = 0.8


def train(
    cases: str | Path,
    output: str | Path,
    *,
    base: str | Path | None = None,
    test: str | Path | None = None,
    size: str | int | None = None,
    minutes: float | None = None,
    seed: int = 0,
    before: str | Path | None = None,
    overwrite: bool = False,
    teacher: str | Path | None = None,
    teacher_cases: int = Options.teacher_cases,
    examples: str | Path | None = None,
    settings: Settings | None = None,
    progress: OnProgress = no_progress,
    **task: Any,
) -> Training:
    """`cases`, `test` and `examples` are files, and `task` holds the fields of a `Task`, as for `evaluate`."""
    settings = settings or load_settings()
    check_not_an_input([Path(output)], [cases, test, examples, base])
    options = Options(
        base=str(base) if base else None,
        test=Path(test) if test else None,
        size=parse_size(size) if isinstance(size, str) else size,
        minutes=minutes,
        seed=seed,
        before=str(before) if before else None,
        overwrite=overwrite,
        teacher=str(teacher) if teacher else None,
        teacher_cases=teacher_cases,
    )
    asked, file = read_job(Path(cases), Task(**task), settings, examples)
    return run_training(asked, file.cases, Path(output), options, settings, {"cases": Path(cases)}, progress=progress)


def run_training(
    task: Task,
    cases: Sequence[Case],
    output: Path,
    options: Options,
    settings: Settings,
    inputs: Mapping[str, object] | None = None,
    *,
    progress: OnProgress = no_progress,
) -> Training:
    """`inputs` are for the saved run. To cancel, raise from `progress`: the same call later resumes."""
    started, output = time.monotonic(), _checked_output(output, options)
    warnings = check_cases(cases)
    own_test = read_cases(options.test, settings.limits.request_bytes, task).cases if options.test else None
    parts = split(cases, options.seed, own_test)
    import_torch(), library()  # say that an extra is missing before any download
    choice = choose(cases, options.base, settings, progress)
    for line in (*warnings, choice.reason):
        progress(Progress(line))
    way = cast(Way, importlib.import_module(WAYS[choice.method]))
    same_training = (task, parts.train, parts.validation, choice.base, options.seed, options.teacher)
    with (
        _workspace(same_training, settings) as workspace,
        staged(output, settings.cache, replace=options.overwrite) as draft,
    ):
        lesson = Lesson(
            task=task,
            train=parts.train,
            validation=parts.validation,
            base=choice.base,
            name=output.stem,
            size=options.size,
            deadline=None,
            seed=options.seed,
            workspace=workspace,
            settings=settings,
        )
        # An over-long case is named wherever the split has put it.
        way.check(lesson if own_test else replace(lesson, validation=[*parts.validation, *parts.test]), progress)
        if options.teacher:
            lesson, remark = with_teachers_cases(lesson, parts.test, options, output, progress)
            warnings.append(remark)
            way.check(lesson, progress)
        asked = before.sample_of(parts.test, options.seed, options.minutes)
        prompted = options.before or (choice.base if choice.method == "lora" else CHAT_BASE)
        sample = [parts.test[place] for place in asked]
        first = _score(prompted, before.prompted(task, parts.train), sample, settings, progress)
        if options.minutes:
            budget = 60 * options.minutes
            # A slow download must not leave an untrained model.
            left = max(started + budget - time.monotonic(), budget / 2)
            lesson = replace(lesson, deadline=time.monotonic() + _STEPS_SHARE * left)
        target = draft.with_name(output.name)
        taught = way.teach(lesson, target, progress)
        last = _score(str(target), _as_shipped(task), parts.test, settings, progress)
        if last.error:
            raise WorkbenchError("The trained model does not run. {reason}", reason=last.error)
        target.rename(draft)
    training = Training(
        path=output,
        method=choice.method,
        base=choice.base,
        reason=choice.reason,
        cases=parts,
        before=first,
        before_cases=asked,
        after=msgspec.structs.replace(last, ref=str(output), path=str(output)),
        taught=taught,
        warnings=warnings,
        seconds=time.monotonic() - started,
    )
    given = {**(inputs or {}), **vars(options), "system": task.system, "schema": task.schema, "tools": task.tools}
    # A server's address may hold a key.
    given["teacher"] = options.teacher and public_name(options.teacher, settings)
    del given["teacher_cases"]
    return _saved(training, {name: value for name, value in given.items() if value}, settings)


def _checked_output(output: Path, options: Options) -> Path:
    if options.minutes is not None and not 0 < options.minutes < math.inf:
        raise WorkbenchError("The minutes must be a number above 0.")
    output = output.expanduser().absolute()
    if output.is_dir():
        raise WorkbenchError("{path} is a folder. Name the file to write, such as model.gguf.", path=str(output))
    if output.suffix.lower() != ".gguf":
        output = output.with_name(f"{output.name}.gguf")
    if not options.overwrite:
        check_vacant(output)
    return output


def _as_shipped(task: Task) -> Task:
    """Only how answers are judged. The file must bring its own prompt and format, as it will on the device."""
    return Task(max_tokens=task.max_tokens, thinking=task.thinking, ignore_case=task.ignore_case)


def _score(ref: str, task: Task, cases: list[Case], settings: Settings, progress: OnProgress) -> ModelResult:
    try:
        return run_cases([ref], task, CaseFile(cases, Columns()), settings, progress=progress).models[0]
    except CancelledError:
        raise
    except WorkbenchError as error:
        not_run = [CaseResult(error=Message("Not run."))] * len(cases)
        return ModelResult(ref=ref, name=Path(ref).name, cases=not_run, error=error.message)


@contextmanager
def _workspace(identity: object, settings: Settings) -> Iterator[Path]:
    """Kept if the training is cut short after it has saved something."""
    folder = settings.cache / "training" / hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:16]
    with naming_failures(folder):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise WorkbenchError("The same training is already running. Wait for it, or cancel it.") from None
    with held:
        yield folder
        shutil.rmtree(folder, ignore_errors=True)


def _saved(training: Training, inputs: Mapping[str, object], settings: Settings) -> Training:
    run = record(
        "train", outcome_of(training), training.to_dict(), models=[training.path], settings=settings, inputs=inputs
    )
    try:
        RunStore.of(settings).save(run)
    except WorkbenchError as error:  # the model is made, and its report can still be shown
        training = replace(training, warnings=[*training.warnings, error.message])
        run = run.judged(outcome_of(training), training.to_dict())
    return replace(training, run=run)
