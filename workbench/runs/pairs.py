"""Two runs side by side: which answers and figures changed, and what was different about how they were run."""

from collections.abc import Iterator, Mapping
from typing import Any

from workbench.core.formatting import format_bytes, format_number
from workbench.core.tables import Cell
from workbench.messages import Message
from workbench.runs.facts import facts_of
from workbench.runs.outcome import Mark, Section
from workbench.runs.saved import SavedRun
from workbench.runs.statistics import SIGNIFICANCE, mcnemar_p_value, spell_p_value

Answers = dict[tuple[Cell, Cell], tuple[Cell, Mark]]
"""One model's, by prompt and expected answer."""

# They say how sure another figure is, and move whenever it does.
_SUPPORTING_FIGURES = ("_error", "_samples", "interval_low", "interval_high")


def side_by_side(first: SavedRun, second: SavedRun) -> list[Section]:
    return [differences(first, second), *changed_answers(first, second), changed_figures(first, second)]


def differences(first: SavedRun, second: SavedRun) -> Section:
    before, after = facts_of(first), facts_of(second)
    rows = [[*key, before.get(key), after.get(key)] for key in before | after if before.get(key) != after.get(key)]
    same = None if rows else Message("Nothing: the files, inputs, settings and machine are the same.")
    return Section(Message("What differs"), ["", Message("Name"), "A", "B"] if rows else [], rows, same)


def changed_answers(first: SavedRun, second: SavedRun) -> Iterator[Section]:
    """For each model that both runs have, or for their only models: the cases that pass in just one of the runs."""
    before, after = _answers(first), _answers(second)
    pairs = [(name, name) for name in before if name in after]
    if len(before) == len(after) == 1:
        pairs = list(zip(before, after, strict=True))
    for old_name, new_name in pairs:
        old, new = before[old_name], after[new_name]
        shared = [case for case in old if case in new]
        if not shared:
            continue
        changed = [case for case in shared if old[case][1] != new[case][1]]
        lost = sum(old[case][1] == "good" for case in changed)
        name = old_name if old_name == new_name else f"{old_name} → {new_name}"
        yield Section(
            Message("Answers that changed: {name}", name=name),
            [Message("Prompt"), Message("Expected"), "A", "B"] if changed else [],
            [[*case, old[case][0], new[case][0]] for case in changed],
            _verdict(len(shared), lost, len(changed) - lost),
            [["", "", old[case][1], new[case][1]] for case in changed],
        )


def changed_figures(first: SavedRun, second: SavedRun) -> Section:
    """For the models or levels that both runs have."""
    before, after = _numbers(first), _numbers(second)
    rows: list[list[Cell]] = [
        [row, name, _spelled(name, old), _spelled(name, new), f"{new / old - 1:+.1%}" if old else None]
        for (row, name), old in before.items()
        if (new := after.get((row, name))) is not None and _spelled(name, new) != _spelled(name, old)
    ]
    header = ["", Message("Figure"), "A", "B", Message("Change")] if rows else []
    if rows:
        caption = Message("Each was measured once, so a small change in speed may be noise.")
    elif before.keys() & after.keys():
        caption = Message("Every figure that both runs have is the same.")
    else:
        caption = Message("The two runs have no model or level in common.")
    return Section(Message("Figures that changed"), header, rows, caption)


def _answers(run: SavedRun) -> dict[str, Answers]:
    """From the section with marks, in which a prompt and an expected answer are followed by a column for each model."""
    answers: dict[str, Answers] = {}
    for section in run.outcome.sections:
        for row, marks in zip(section.rows, section.marks, strict=False):
            for name, answer, mark in list(zip(section.header, row, marks, strict=False))[2:]:
                answers.setdefault(str(name), {})[row[0], row[1]] = answer, mark
    return answers


def _verdict(shared: int, lost: int, gained: int) -> Message:
    if not lost + gained:
        return Message("Each of the {count:,} cases that both runs have has the same outcome.", count=shared)
    p_value = mcnemar_p_value(lost, gained)
    return Message(
        "Of {count:,} cases in both runs, {lost:,} pass only in A and {gained:,} only in B. {verdict} ({p_value}).",
        count=shared,
        lost=lost,
        gained=gained,
        verdict=Message("That is more than noise") if p_value < SIGNIFICANCE else Message("That could be noise"),
        p_value=spell_p_value(p_value),
    )


def _numbers(run: SavedRun) -> dict[tuple[str, str], float]:
    return {
        (_row_name(row), name): value
        for row in run.outcome.figures
        for name, value in row.items()
        if isinstance(value, int | float) and not isinstance(value, bool) and not name.endswith(_SUPPORTING_FIGURES)
    }


def _row_name(row: Mapping[str, Any]) -> str:
    name, value = next(iter(row.items()), ("", ""))
    return value if isinstance(value, str) else f"{name} {value}"


def _spelled(name: str, value: float) -> str:
    if name.endswith("_bytes"):
        return format_bytes(value)
    return format_number(value, ",.0f" if abs(value) >= 1000 else ".4g")
