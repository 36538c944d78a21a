"""A bundle of an index, proved in a process that has no hub and no cache, and an update that does worse."""

import json
from pathlib import Path

import pytest

from tests.deploy.test_bundle import write_gguf
from workbench.cli.main import run
from workbench.indexing.building import index

pytestmark = pytest.mark.slow
FEES = "# Fees\n\n## Printing\n\nPrinting costs {} cents a page.\n\n## Lockers\n\nA locker costs one euro a day.\n"
CASES = "prompt,expected,check\nHow much does printing cost?,20 cents,contains\nWho won the cup final?,,\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WORKBENCH_PAGE", "false")
    monkeypatch.setattr("workbench.deploy.bundle.EXAMPLES", {})
    Path("cases.csv").write_text(CASES)


def index_fees(cents):
    Path("fees.md").write_text(FEES.format(cents))
    index("fees.md", "fees.index", threshold=0.9)


def test_an_index_is_proved_from_its_run_and_a_worse_update_is_not_written(capsys):
    index_fees(20)
    assert run(["eval", "fees.index", "--cases=cases.csv"]) == 0
    capsys.readouterr()
    assert run(["bundle", "kiosk", "--run=last", "--json"]) == 0
    made = json.loads(capsys.readouterr().out)
    assert (made["models"], made["proof"]["passed"], made["warnings"]) == (["models/fees.index"], 2, [])
    assert sorted(path.parent.name for path in Path("kiosk/models").rglob("*.gguf")) == ["embedder", "reranker"]

    index_fees(35)
    assert run(["update", "kiosk", "--model=fees.index", "--output=fees.update", "--json"]) == 1
    update = json.loads(capsys.readouterr().out)
    assert (update["changed"], update["lost"]) == (["models/fees.index"], ["How much does printing cost?"])
    assert not Path("fees.update").exists()


def test_a_bundle_that_does_not_start_is_not_written(capsys):
    assert run(["bundle", "kiosk", f"--model={write_gguf(Path('empty.gguf'))}", "--cases=cases.csv"]) == 2
    assert "the bundle does not work" in capsys.readouterr().err
    assert not Path("kiosk").exists()
