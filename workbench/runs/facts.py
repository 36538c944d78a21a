"""Tables about runs: the list of them, and how one was made."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

import msgspec

from workbench.core.formatting import format_bytes, one_line, short_name
from workbench.core.tables import Table
from workbench.messages import Message
from workbench.models.refs import names_server
from workbench.runs.outcome import Section
from workbench.runs.saved import RunSummary, SavedRun

_KINDS = {
    "eval": Message("Cases"),
    "train": Message("Training"),
    "compare": Message("Text"),
    "bench": Message("Load test"),
    "tune": Message("Tuning"),
}
_FILE, _INPUT, _SETTING, _MACHINE = Message("File"), Message("Input"), Message("Setting"), Message("Machine")


def title(run: SavedRun | RunSummary) -> Message:
    when = f"{run.created.astimezone():%Y-%m-%d %H:%M}"
    kind = _KINDS.get(run.kind, run.kind)
    return Message("{when} · {kind} · {models}", when=when, kind=kind, models=_models(run))


def listing(runs: Sequence[RunSummary]) -> Table:
    header = [Message("Run"), Message("Kind"), Message("Models"), Message("Result")]
    return Table(header, [[run.id, run.kind, _models(run), run.outcome.headline] for run in runs])


def how_made(run: SavedRun) -> Section:
    rows = [[group, name, value] for (group, name), value in facts_of(run).items()]
    return Section(Message("How it was run"), ["", Message("Name"), Message("Value")], rows)


def _models(run: SavedRun | RunSummary) -> str:
    names = [ref if names_server(ref) else PurePath(ref).name for ref in run.models]
    each = max(24, 80 // max(1, len(names)))
    return one_line(", ".join(short_name(name, each) for name in names), 160)


def facts_of(run: SavedRun) -> dict[tuple[Message, str], str]:
    facts = {(_INPUT, "models"): ", ".join(run.models)}
    for file in run.files:
        name = file.name if file.given_as.endswith(file.name) else f"{file.given_as}: {file.name}"
        name = file.given_as if (_FILE, name) in facts else name  # variants are often model.gguf in different folders
        facts[_FILE, name] = f"{format_bytes(file.bytes)}, SHA-256 {file.sha256}"
    budgets = {name: value for name, value in run.result.items() if name.endswith("_budget_bytes")}
    for group, values in ((_INPUT, {**run.inputs, **budgets}), (_SETTING, run.settings), (_MACHINE, run.machine)):
        facts |= {(group, name): _spelled(name, value) for name, value in values.items() if value not in (None, "")}
    return facts


def _spelled(name: str, value: Any) -> str:
    if name.endswith("_bytes") and isinstance(value, int | float):
        return format_bytes(value)
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
