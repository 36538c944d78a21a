"""Running a file of cases on each of several models. One is in memory at a time, so each one's peak is its own."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from workbench.cases.reading import CaseFile, read_job
from workbench.cases.task import Case, Task
from workbench.chat.model_names import public_name, server_of, split_served_name
from workbench.chat.service import ChatService
from workbench.core.progress import OnProgress, no_progress
from workbench.errors import CancelledError, WorkbenchError
from workbench.messages import Message
from workbench.models.refs import names_server
from workbench.quality.evaluation.answering import Answering
from workbench.quality.evaluation.result import CaseResult, Evaluation, ModelResult
from workbench.settings import Settings, load_settings, without_reply_defaults

MAX_CONCURRENCY = 64


def evaluate(
    refs: Sequence[str | Path],
    cases: str | Path,
    *,
    examples: str | Path | None = None,
    concurrency: int | None = None,
    settings: Settings | None = None,
    progress: OnProgress = no_progress,
    **options: Any,
) -> Evaluation:
    """`cases` and `examples` are files, and `options` are the fields of a `Task`."""
    settings = settings or load_settings()
    task, file = read_job(Path(cases), Task(**options), settings, examples)
    return run_cases(refs, task, file, settings, concurrency=concurrency, progress=progress)


def run_cases(
    refs: Sequence[str | Path],
    task: Task,
    file: CaseFile,
    settings: Settings,
    *,
    concurrency: int | None = None,
    progress: OnProgress = no_progress,
    on_model: Callable[[Evaluation], object] | None = None,
) -> Evaluation:
    """A model that fails has an `error`, and only if all fail is one raised.

    `on_model` gets the results so far after each model, so that a run that is cancelled need not lose them.
    """
    if isinstance(refs, str | Path):
        refs = [refs]
    if not refs:
        raise WorkbenchError("Name at least one model.")
    if concurrency is not None and not 1 <= concurrency <= MAX_CONCURRENCY:
        raise WorkbenchError(
            "{name} must be a whole number from 1 to {most:,}.", name=Message("Concurrency"), most=MAX_CONCURRENCY
        )
    read, columns = file
    models: list[ModelResult] = []
    # One service for all, since it sees to it that the remote key goes to one server only.
    with ChatService(msgspec.structs.replace(without_reply_defaults(settings), system_prompt="")) as chat:
        for ref in refs:
            models.append(_run_model(chat, str(ref), task, read, concurrency, progress))
            chat.close()
            not_run = tuple(public_name(str(later), settings) for later in refs[len(models) :])
            evaluation = Evaluation(
                task=task, cases=read, models=_with_distinct_names(models), not_run=not_run, columns=columns
            )
            if on_model:
                on_model(evaluation)
    if all(model.error for model in models):
        raise WorkbenchError("{name} could not be run. {reason}", name=models[0].name, reason=models[0].error)
    return evaluation


def _run_model(
    chat: ChatService, ref: str, task: Task, cases: Sequence[Case], concurrency: int | None, progress: OnProgress
) -> ModelResult:
    address, remote_model = split_served_name(ref)
    name = public_name(ref, chat.settings)
    if is_remote := names_server(ref):
        ref = server_of(address)
    try:
        info = chat.load(address, progress, remote_model=remote_model)
    except CancelledError:
        raise
    except WorkbenchError as error:
        not_run = [CaseResult(error=Message("Not run."))] * len(cases)
        return ModelResult(ref=ref, name=name, cases=not_run, error=error.message)
    if is_remote:
        ref, name = f"{ref}#{info.model}", info.model
    name = name.rpartition("/")[2].removesuffix(".gguf")
    most = (info.slots or MAX_CONCURRENCY) + chat.settings.limits.waiting_requests
    concurrency = min(concurrency or info.slots or chat.settings.slots, most, len(cases))
    answering, started = Answering(chat, task, concurrency), time.perf_counter()
    results = answering.run(cases, Message("Running the cases on {name}", name=name), progress)
    none_answered = all(result.error for result in results)
    return ModelResult(
        ref=ref,
        name=name,
        cases=results,
        engine=info.engine,
        path=info.path,
        size_bytes=_size_on_disk(Path(info.path)) if info.path else None,
        peak_memory_bytes=answering.peak_memory_bytes,
        concurrency=concurrency,
        seconds=time.perf_counter() - started,
        error=answering.gave_up or (results[0].error if none_answered else None),
    )


def _size_on_disk(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _with_distinct_names(models: Sequence[ModelResult]) -> list[ModelResult]:
    """Variants are often `model.gguf` in different folders."""
    uses = Counter(model.name for model in models)
    return [
        msgspec.structs.replace(model, name=f"{model.name} ({number})") if uses[model.name] > 1 else model
        for number, model in enumerate(models, 1)
    ]
