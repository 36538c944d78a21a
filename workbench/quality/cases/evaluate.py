"""Running a file of cases on each of several models. One is in memory at a time, so each one's peak is its own."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from workbench.chat.contract import Tool, ToolCall, Turn
from workbench.chat.model_names import public_name, server_of, split_served_name
from workbench.chat.service import ChatService
from workbench.core.progress import OnProgress, no_progress
from workbench.core.text import clean_text
from workbench.errors import CancelledError, WorkbenchError
from workbench.messages import Message
from workbench.models.refs import names_server
from workbench.quality.cases.answering import Answering
from workbench.quality.cases.case import DEFAULT_MAX_TOKENS, Case, Task
from workbench.quality.cases.reading import read_case_file, read_cases
from workbench.quality.cases.result import CaseResult, Evaluation, ModelResult
from workbench.settings import Settings, load_settings, without_reply_defaults

MAX_CONCURRENCY = 64


def evaluate(
    refs: Sequence[str | Path],
    cases: str | Path,
    *,
    system: str = "",
    examples: str | Path | None = None,
    schema: dict[str, Any] | None = None,
    tools: Sequence[Tool] = (),
    check: str | None = None,
    fields: Sequence[str] = (),
    ignore_case: bool = False,
    max_tokens: int = DEFAULT_MAX_TOKENS,
    thinking: bool | None = None,
    concurrency: int | None = None,
    settings: Settings | None = None,
    progress: OnProgress = no_progress,
    on_model: Callable[[Evaluation], object] | None = None,
) -> Evaluation:
    """`cases` and `examples` are files. A model that fails has an `error`, and only if all fail is one raised.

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
    settings = settings or load_settings()
    limit = settings.limits.request_bytes
    task = Task(
        system=clean_text(system),
        schema=schema,
        tools=tuple(tools),
        ignore_case=ignore_case,
        max_tokens=max_tokens,
        thinking=thinking,
    )
    if examples:
        task = msgspec.structs.replace(task, examples=_example_turns(read_cases(Path(examples), limit, task)))
    read, columns = read_case_file(Path(cases), limit, task, check, fields)
    task = msgspec.structs.replace(task, system=task.system or settings.system_prompt)
    task.request(read[0])  # refuse a bad option before any model is loaded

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


def _example_turns(examples: Sequence[Case]) -> tuple[Turn, ...]:
    turns: list[Turn] = []
    for example in examples:
        *asked, answer = example.turns_with_answer()
        # Templates and servers want an id for each call, and a result before the next question.
        calls = tuple(
            ToolCall(call.name, call.arguments or "{}", f"{len(turns):05}{number:04}")
            for number, call in enumerate(answer.tool_calls)
        )
        turns += [turn for turn in asked if turn.role != "system"]
        turns.append(msgspec.structs.replace(answer, tool_calls=calls))
        turns += [Turn("tool", "ok", tool_call_id=call.id) for call in calls]
    return tuple(turns)


def _size_on_disk(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _with_distinct_names(models: Sequence[ModelResult]) -> list[ModelResult]:
    """Variants are often `model.gguf` in different folders."""
    uses = Counter(model.name for model in models)
    return [
        msgspec.structs.replace(model, name=f"{model.name} ({number})") if uses[model.name] > 1 else model
        for number, model in enumerate(models, 1)
    ]
