"""What a saved run says about going on with one of its models, in Chat or in a bundle."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import msgspec

from workbench.cases.task import Case, Task
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.refs import names_server
from workbench.quality.tuning.search import describe
from workbench.runs import SavedRun
from workbench.runs.recording import is_as_measured
from workbench.settings import ENGINE_SETTINGS, Settings, with_changes


class _Scored(msgspec.Struct):
    """The part of an evaluation's JSON that says what was asked."""

    task: Task
    cases: list[Case]


class Choice(NamedTuple):
    ref: str
    label: Message
    is_advised: bool
    """Whether it may be chosen for the user: it is the file that was measured, and within the budget."""


def choices_of(run: SavedRun, settings: Settings) -> list[Choice]:
    """The best first. A server's address was saved without its key, so it is left out."""
    if run.result.get("kind") == "classifier":
        return []
    refs = [ref for ref in dict.fromkeys((run.outcome.best, *run.models)) if ref and not names_server(ref)]
    names = [PurePath(ref).name for ref in refs]
    choices = []
    for ref, short in zip(refs, names, strict=True):
        name = short if names.count(short) == 1 else ref
        if not is_as_measured(run, ref, settings, quickly=True):
            choices.append(Choice(ref, Message("{name} (changed since this run)", name=name), False))
        elif _is_over_budget(run, ref):
            choices.append(Choice(ref, Message("{name} (over the budget)", name=name), False))
        elif ref == run.outcome.best:
            choices.append(Choice(ref, Message("{name} (the best)", name=name), True))
        else:
            choices.append(Choice(ref, Message("{text}", text=name), run.outcome.best is None))
    return choices


def check_measured(runs: Sequence[SavedRun], ref: str, settings: Settings) -> None:
    """Reads the model's files whole."""
    if not ref:
        raise WorkbenchError("Pick the model to go on with.")
    if not all(is_as_measured(run, ref, settings) for run in runs):
        raise WorkbenchError(
            "{name} is no longer the file that this run measured: it was changed or removed. Run the comparison again.",
            name=PurePath(ref).name,
        )


def shipping_warnings(runs: Sequence[SavedRun], ref: str) -> Iterator[Message]:
    for run in runs:
        if ref not in run.models:
            yield Message("{name} was not measured in this run.", name=PurePath(ref).name)
        elif _is_over_budget(run, ref):
            yield Message("{name} is over this run's budget.", name=PurePath(ref).name)


def _is_over_budget(run: SavedRun, ref: str) -> bool:
    return any(
        model == ref and row.get("fits") is False for model, row in zip(run.models, run.outcome.figures, strict=False)
    )


def scored_task(runs: Sequence[SavedRun]) -> tuple[Task | None, bool]:
    """What all the cases of one evaluation were asked with, and whether something differed between them.

    It goes along to Chat and into a bundle, so that they give the answers that were scored. Bare prompts have none.
    """
    if len(runs) != 1 or runs[0].kind != "eval":
        return None, False
    try:
        scored = msgspec.convert(runs[0].result, _Scored)
        task, varies = scored.task.shared_by(scored.cases)
    except (msgspec.ValidationError, IndexError):  # the file was edited. Its tables can still be shown
        return None, False
    is_bare = not (varies or task.system or task.format or task.tools or task.examples or task.thinking is not None)
    return None if is_bare else task, varies


def task_remarks(runs: Sequence[SavedRun]) -> Iterator[Message]:
    """What goes along, and what does not."""
    task, varies = scored_task(runs)
    if not task:
        return
    if task.system or task.format:
        yield Message("Chat and a bundle take along the job's system prompt and schema, at temperature 0.")
    if task.tools:
        yield Message("Chat takes the tools. A bundle holds none, so your application must send them.")
    if task.examples:
        yield Message("The examples do not go along, so answers may be worse. Write them into the system prompt.")
    if task.thinking is not None:
        yield Message("Chat takes the reasoning switch. A bundle leaves it to each request.")
    if varies:
        yield Message("A system prompt, schema or tools that differed between the cases do not go along.")


def bundle_settings(runs: Sequence[SavedRun], settings: Settings, folder: Path) -> Settings:
    """With an evaluation's task, or with what a tuning found. Files that they name are written in `folder`."""
    if task := scored_task(runs)[0]:
        return with_task(settings, task, folder)
    if len(runs) == 1 and runs[0].kind == "tune":
        tuned, cores = _engine_of(runs[0]), runs[0].machine.get("usable_cores")
        if tuned.get("threads") == cores:  # all the cores, which are another number on the device
            tuned |= {name: None for name in ("threads", "prefill_threads") if tuned.get(name) == cores}
        return with_changes(settings, tuned)
    return settings


def with_task(settings: Settings, task: Task, folder: Path) -> Settings:
    """Settings that give every request the task's system prompt, format and sampling."""
    changes: dict[str, object] = {"system_prompt": task.system, **task.sampling.given()}
    changes |= {"reply_schema": None, "reply_regex": task.regex, "reply_choices": task.choices}
    if task.schema is not None:
        (file := folder / "schema.json").write_text(json.dumps(task.schema, indent=2, ensure_ascii=False), "utf-8")
        changes["reply_schema"] = str(file)
    return msgspec.structs.replace(settings, **changes)


def engine_warnings(runs: Sequence[SavedRun], settings: Settings) -> Iterator[Message]:
    """For a run that was measured with other engine settings than a bundle is about to get."""
    for run in runs:
        then = _engine_of(run)
        if other := [name for name in then if getattr(settings, name) not in (then[name], None)]:
            yield Message(
                "This run was measured with {then}, and the bundle has Chat's {now}. Memory and answers may differ.",
                then=describe({name: then[name] for name in other}),
                now=describe({name: getattr(settings, name) for name in other}),
            )


def _engine_of(run: SavedRun) -> dict[str, Any]:
    shaping = [name for name, setting in ENGINE_SETTINGS.items() if not setting.only_speed]
    measured = {name: run.settings[name] for name in shaping if name in run.settings}
    return measured | run.result.get("after", {}).get("settings", {})
