"""A run in format 1 opens whole. `workbench eval` wrote the one in runs/, which must never be written again."""

import json
from pathlib import Path

from workbench.runs import RunStore

RUNS = Path(__file__).with_name("runs")


def test_a_saved_run_loses_nothing():
    (listed,), problems = RunStore(RUNS).read_all()
    run = RunStore(RUNS).open(listed.id)
    stored, saved_again = json.loads((RUNS / f"{run.id}.json").read_bytes()), json.loads(run.to_json())
    assert not problems
    for name in ("id", "kind", "created", "models", "inputs", "files", "settings", "machine", "result"):
        assert saved_again[name] == stored[name]
    assert str(run.outcome.headline) == "Best: doubles, with 2 of 2."
    answers = run.outcome.sections[1]
    assert (answers.rows[0], list(answers.marks[0])) == (["2", "4", "2", "4"], ["", "", "bad", "good"])
