"""Saving, reopening, comparing and exporting runs."""

import csv
import io
import json
import subprocess

import pytest

from tests.engines.remote.scripted import scripted_server
from workbench.cli.main import run as workbench
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.runs import Chart, Outcome, Point, RunStore, Section, pairs, record, views
from workbench.settings import Settings
from workbench.web.i18n import Translator

HOSTILE = "=1+1 <script>alert(1)</script> {x}"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_RUNS_DIR", str(tmp_path / "runs"))
    return RunStore(tmp_path / "runs")


def made(model="http://127.0.0.1:9/v1", speed=40.0, inputs=None, **settings):
    outcome = Outcome(
        headline=Message("Best within {budget}: {name}.", budget="150 MB", name=model),
        sections=[Section(None, [Message("Model"), "x"], [[HOSTILE, 1.5]], marks=[["bad", ""]])],
        figures=[{"name": HOSTILE, "speed": speed, "size": 7}],
        chart=Chart(Message("Size"), Message("Accuracy"), [Point(HOSTILE, 1, 0.5, (0.4, 0.6), role="best")]),
        notes=[Message("{rate:,.0f} tokens/s", rate=float("nan"))],
        best=model,
    )
    result = {"models": [{"ref": model, "answer": "half \ud83d"}]}
    return record("eval", outcome, result, models=[model], settings=Settings(**settings), inputs=inputs)


def test_a_run_reopens_whole_and_in_either_language(store):
    store.save(run := made())
    again = RunStore(store.folder).open(run.id)
    assert (again.result, again.created, again.outcome.chart) == (run.result, run.created, run.outcome.chart)
    assert again.outcome.sections[0].table.as_text(Translator("zh")) == (["模型", "x"], [[HOSTILE, "1.5"]])
    assert str(again.outcome.notes[0]) == "nan tokens/s"


def test_no_key_is_saved(store):
    address = "https://me:secret-1@127.0.0.1:9/secret-2/v1?key=secret-3"
    store.save(made(address, api_key="secret-4", remote_key="secret-5", models=(address,)))
    (file,) = store.folder.iterdir()
    assert "secret" not in file.read_text()
    assert json.loads(file.read_text())["models"] == ["https://127.0.0.1:9"]


def test_the_hashes_are_those_of_sha256sum(tiny, tmp_path):
    (cases := tmp_path / "cases.csv").write_text("prompt,expected")
    run = made(str(tiny), inputs={"cases": cases, "system": "Be brief."})
    printed = subprocess.check_output(["sha256sum", tiny / "model.safetensors", cases], text=True)
    assert [file.sha256 for file in run.files] == printed.split()[::2]
    assert run.inputs == {"cases": "cases.csv", "system": "Be brief."}


def test_two_runs_show_only_what_differs():
    first, second = made(context=512), made(speed=50.0, context=1024)
    assert pairs.differences(first, second).table.as_text()[1] == [["Setting", "context", "512", "1024"]]
    assert pairs.changed_figures(first, second).rows == [[HOSTILE, "speed", "40", "50", "+25.0%"]]
    assert "Nothing" in views.section(pairs.differences(first, first), str)


@pytest.mark.parametrize(
    ("content", "words"),
    [("{", "damaged"), ("[]", "damaged"), ('{"version": 1}', "field `id`"), ('{"version": 2}', "later release")],
)
def test_an_unreadable_file_is_named_and_hides_no_other(content, words, store, capsys):
    store.save(run := made())
    (store.folder / "odd.json").write_text(content)
    assert workbench(["runs", "--json"]) == 0
    printed = capsys.readouterr()
    assert [(one["id"], one["kind"]) for one in json.loads(printed.out)["runs"]] == [(run.id, "eval")]
    assert "odd" in printed.err and words in printed.err
    assert store.remove(["odd"]) == ["odd"]


def test_a_wrong_or_unclear_id_removes_nothing(store):
    for run in (first := made(), second := made()):
        store.save(run)
    for names, words in ([first.id, "nope"], "no saved run"), (["20"], "2 runs"), ([""], "no saved"), (["../x"], "no"):
        with pytest.raises(WorkbenchError, match=words):
            store.remove(names)
    assert workbench(["runs", "remove", "last"]) == 0
    assert [run.id for run in store.read_all()[0]] == [first.id] != [second.id]


def test_the_exports_keep_text_as_text(store, tmp_path, capsys):
    for run in (first := made(), second := made(speed=50.0)):
        store.save(run)
    for kind in ("json", "CSV", "html"):
        assert workbench(["runs", "export", first.id, second.id, str(tmp_path / f"out.{kind}")]) == 0
    assert [run["id"] for run in json.loads((tmp_path / "out.json").read_text())["runs"]] == [first.id, second.id]
    rows = list(csv.DictReader(io.StringIO((tmp_path / "out.CSV").read_text("utf-8-sig"))))
    assert [(row["name"], row["speed"]) for row in rows] == [(f"'{HOSTILE}", "40.0"), (f"'{HOSTILE}", "50.0")]
    page = (tmp_path / "out.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and "<script>alert(1)" not in page
    assert workbench(["runs", "export", first.id, str(tmp_path / "out.pdf")]) == 2
    assert workbench(["runs", "show", first.id, second.id]) == 0
    printed = capsys.readouterr().out
    assert "+25.0%" in printed and f"✗ {HOSTILE}" in printed


def test_a_run_that_cannot_be_saved_loses_no_result(tmp_path, monkeypatch, capsys):
    (cases := tmp_path / "cases.csv").write_text("prompt,expected\nHello,Hi")
    monkeypatch.setenv("WORKBENCH_RUNS_DIR", str(cases))
    with scripted_server() as server:
        assert workbench(["eval", server.url, "--cases", str(cases), "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["models"] and "could not be saved" in printed.err
