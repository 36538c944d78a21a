"""Tables about runs: the list of them, how one was made, and what differs between two."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import msgspec

from workbench.core.formatting import format_bytes, format_number, one_line
from workbench.core.tables import Cell, Table
from workbench.messages import Message
from workbench.models.refs import names_server
from workbench.quality.runs.outcome import Section
from workbench.quality.runs.saved import SavedRun

_KINDS = {
    "eval": Message("Cases"),
    "compare": Message("Text"),
    "bench": Message("Load test"),
    "tune": Message("Tuning"),
}
_FILE, _INPUT, _SETTING, _MACHINE = Message("File"), Message("Input"), Message("Setting"), Message("Machine")


def title(run: SavedRun) -> Message:
    kind = _KINDS.get(run.kind, run.kind)
    return Message("{when} · {kind} · {models}", when=run.when, kind=kind, models=_models(run))


def listing(runs: Sequence[SavedRun]) -> Table:
    header = [Message("Run"), Message("Kind"), Message("Models"), Message("Result")]
    return Table(header, [[run.id, run.kind, _models(run), run.outcome.headline] for run in runs])


def how_made(run: SavedRun) -> Section:
    rows = [[group, name, value] for (group, name), value in _facts(run).items()]
    return Section(Message("How it was run"), ["", Message("Name"), Message("Value")], rows)


def differences(first: SavedRun, second: SavedRun) -> Section:
    before, after = _facts(first), _facts(second)
    rows = [[*key, before.get(key), after.get(key)] for key in before | after if before.get(key) != after.get(key)]
    same = None if rows else Message("Nothing: the files, inputs, settings and machine are the same.")
    return Section(Message("What differs"), ["", Message("Name"), "A", "B"] if rows else [], rows, same)


def changed_figures(first: SavedRun, second: SavedRun) -> Section:
    """For the models or levels that both runs have."""
    before, after = _numbers(first), _numbers(second)
    rows: list[list[Cell]] = [
        [*key, _rounded(old), _rounded(new), f"{new / old - 1:+.1%}" if old else None]
        for key, old in before.items()
        if (new := after.get(key)) is not None and new != old
    ]
    header = ["", Message("Figure"), "A", "B", Message("Change")] if rows else []
    if rows:
        caption = Message("Each was measured once, so a small change in speed may be noise.")
    elif before.keys() & after.keys():
        caption = Message("Every figure that both runs have is the same.")
    else:
        caption = Message("The two runs have no model or level in common.")
    return Section(Message("Figures that changed"), header, rows, caption)


def _models(run: SavedRun) -> str:
    return one_line(", ".join(ref if names_server(ref) else PurePath(ref).name for ref in run.models), 80)


def _facts(run: SavedRun) -> dict[tuple[Message, str], str]:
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


def _numbers(run: SavedRun) -> dict[tuple[str, str], float]:
    return {
        (_row_name(row), name): value
        for row in run.outcome.figures
        for name, value in row.items()
        if isinstance(value, int | float) and not isinstance(value, bool)
    }


def _row_name(row: Mapping[str, Any]) -> str:
    name, value = next(iter(row.items()))
    return value if isinstance(value, str) else f"{name} {value}"


def _rounded(value: float) -> str:
    return format_number(value, ",.0f" if abs(value) >= 1000 else ".4g")
