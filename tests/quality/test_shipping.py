"""What a saved run lets one go on with, and where runs and uploads are kept."""

import json
import shutil
from pathlib import Path

import pytest

from tests.quality.test_scored_job import case
from workbench.cases.task import Task
from workbench.errors import WorkbenchError
from workbench.models.store import find_named
from workbench.quality.budget import NO_BUDGET, Budget
from workbench.quality.evaluation.result import CaseResult, Evaluation, ModelResult
from workbench.quality.evaluation.saving import record_evaluation
from workbench.quality.shipping import check_measured, choices_of, shipping_warnings
from workbench.runs import RunStore
from workbench.runs.export import export
from workbench.settings import Settings

RELEASED_RUN = next((Path(__file__).parents[1] / "stored/runs").iterdir())


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "m.gguf").write_bytes(b"GGUF" + bytes(99))
    return path


def run_of(model, budget=NO_BUDGET, **more):
    result = ModelResult(ref=str(model), name="m", cases=[CaseResult(answer="yes", passed=True)], size_bytes=103)
    return record_evaluation(
        Evaluation(task=Task(), cases=[case("1")], models=[result], **more), budget, Settings(), {}
    )


def offered(run):
    return [(str(choice.label), choice.is_advised) for choice in choices_of(run, Settings())]


def test_a_file_that_was_overwritten_is_not_the_best_and_is_not_bundled(model):
    run = run_of(model)
    check_measured([run], str(model), Settings())
    assert offered(run) == [("m.gguf (the best)", True)]
    model.write_bytes(b"GGUF" + b"x" * 99)
    assert offered(run) == [("m.gguf (changed since this run)", False)]
    with pytest.raises(WorkbenchError, match="no longer the file"):
        check_measured([run], str(model), Settings())


def test_a_model_over_the_budget_is_never_chosen_for_the_user(model):
    run = run_of(model, Budget(size=50))
    assert offered(run) == [("m.gguf (over the budget)", False)]
    assert list(map(str, shipping_warnings([run], str(model)))) == ["m.gguf is over this run's budget."]


def test_a_cancelled_comparison_says_so_in_every_export(model):
    run = run_of(model, not_run=("later.gguf",))
    assert str(run.outcome.headline).startswith("Unfinished: 1 of 2 models.")
    assert all(b"later.gguf" in export([run], kind) for kind in ("json", "csv", "html"))


@pytest.mark.parametrize(
    "edit",
    [
        lambda run: run.update(created="0001-01-01T00:00:00"),
        lambda run: run["outcome"]["sections"][0]["rows"][0].pop(),
        lambda run: run["outcome"]["sections"][1]["marks"][0].append("good"),
        lambda run: run["outcome"].update(sections=[]),
    ],
)
def test_an_edited_run_is_named_as_damaged(tmp_path, edit):
    edit(document := json.loads(RELEASED_RUN.read_bytes()))
    (tmp_path / "edited.json").write_text(json.dumps(document))
    with pytest.raises(WorkbenchError, match="edited cannot be opened"):
        RunStore(tmp_path).open("edited")


def test_what_was_kept_in_the_cache_is_found_and_then_outlives_it(tmp_path):
    cache = tmp_path / "cache"
    settings = Settings(cache_dir=str(cache), data_dir=str(tmp_path / "data"))
    for folder in ("runs", "uploads/mine"):
        (cache / folder).mkdir(parents=True)
    shutil.copy(RELEASED_RUN, cache / "runs")
    (cache / "uploads/mine/mine.gguf").write_bytes(b"weights")
    assert find_named("mine", settings).path == cache / "uploads/mine"

    RunStore.of(settings)
    assert (cache / "uploads/mine/mine.gguf").read_bytes() == b"weights"
    shutil.rmtree(cache)
    assert RunStore.of(settings).open("last").id == RELEASED_RUN.stem
    assert (find_named("mine", settings).path / "mine.gguf").read_bytes() == b"weights"
