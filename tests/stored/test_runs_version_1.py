"""A run in format 1 opens whole. `workbench eval` wrote the one in runs/, which must never be written again."""

import json
from pathlib import Path

from workbench.runs import RunStore
from workbench.runs.saved import from_plain
from workbench.web.i18n import Translator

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


def test_a_sentence_that_was_since_reworded_is_read_and_translated():
    stored = json.loads(next(RUNS.glob("*.json")).read_bytes())
    text = "This JSON is nested too deeply or holds an impossible number. Simplify it."
    stored["outcome"]["notes"] = [{"text": text, "template": text, "values": {}}]
    (note,) = from_plain(stored).outcome.notes
    assert Translator("en")(note) == text
    assert Translator("zh")(note).startswith("这段 JSON")
