"""Updates of a bundle's content: small, checked, whole or not at all, and with a way back."""

import json
import os
import shutil
import subprocess
from zipfile import ZipFile

import pytest

from tests.deploy.test_bundle import files_of, write_gguf
from workbench.cli.main import run
from workbench.deploy import apply_update
from workbench.settings import load_settings


@pytest.fixture
def kiosk(tmp_path, monkeypatch):
    """The device's copy of the bundle "made", and the update "new.update" for it, with a model and a title."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("workbench.deploy.bundle.EXAMPLES", {})
    write_gguf(tmp_path / "guide.gguf")
    write_gguf(tmp_path / "staff.gguf", 5.0)
    (tmp_path / "answer.json").write_text('{"type": "object"}')
    settings = "model: guide.gguf\nmodels: staff.gguf\ntabs: chat\nreply_schema: answer.json\n"
    (tmp_path / "mine.yaml").write_text(f"{settings}title: Old\nwelcome: Hello\n")
    assert run(["bundle", "made", "--config=mine.yaml"]) == 0
    write_gguf(tmp_path / "guide.gguf", 2.0)
    (tmp_path / "mine.yaml").write_text(f"{settings}title: New\nidle_seconds: 30\n")
    assert run(["update", "made", "--config=mine.yaml", "--output=new.update"]) == 0
    (tmp_path / "device").mkdir()
    return shutil.copytree(tmp_path / "made", tmp_path / "device" / "bundle")


def apply(kiosk, file="new.update"):
    return run(["update", str(kiosk), f"--apply={file}"])


def test_it_holds_only_what_differs_and_can_be_undone(kiosk, tmp_path):
    assert sorted(ZipFile("new.update").namelist()) == ["bundle.json", "models/guide.gguf", "original.yaml"]
    before, old_settings = files_of(kiosk), load_settings(config=kiosk / "workbench.yaml")
    assert apply(kiosk) == apply(kiosk) == 0  # the second must not replace the way back
    settings = load_settings(config=kiosk / "workbench.yaml")
    assert (settings.title, settings.welcome, settings.idle_seconds) == ("New", "", 30)
    assert (kiosk / "models/guide.gguf").read_bytes() == (tmp_path / "guide.gguf").read_bytes()
    subprocess.run(["sha256sum", "--check", "--strict", "--quiet", "SHA256SUMS"], cwd=kiosk, check=True)
    assert os.access(kiosk / "server.sh", os.X_OK)

    assert run(["update", str(kiosk), "--undo"]) == 0
    assert load_settings(config=kiosk / "workbench.yaml") == old_settings
    assert {name for name, content in files_of(kiosk).items() if before.get(name) != content} == {
        "previous.update",
        "workbench.yaml",
    }
    assert list(kiosk.parent.iterdir()) == [kiosk]


def test_edits_on_the_device_are_reported_and_outlast_an_update(kiosk, capsys):
    config = kiosk / "workbench.yaml"
    config.write_text(config.read_text().replace("Old", "Mine") + "port: 8000  # the hall's\napi_key: hunter2\n")
    (kiosk / "page/answer.json").write_text('{"type": "array"}')
    capsys.readouterr()
    assert run(["bundle", str(kiosk), "--verify", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["edited"] == {
        "title": {"was": "Old", "is": "Mine"},
        "port": {"was": None, "is": 8000},
        "api_key": {"was": None, "is": "set"},
        "page/answer.json": {"was": "as bundled", "is": "changed"},
    }
    assert apply(kiosk) == 0
    assert "title was edited here" in capsys.readouterr().err
    settings = load_settings(config=config)
    assert (settings.title, settings.port, settings.idle_seconds) == ("Mine", 8000, 30)
    assert "# the hall's" in config.read_text()
    assert "array" in (kiosk / "page/answer.json").read_text()


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda files: files | {"models/guide.gguf": b"other"}, "needs another models/guide.gguf"),
        (lambda files: {"models/guide.gguf": files["models/guide.gguf"]}, "no readable bundle.json"),
        (lambda files: files | {"bundle.json": b'{"version": 2}'}, "newer release"),
        (
            lambda files: files | {"bundle.json": files["bundle.json"].replace(b'"id": "', b'"id": "0')},
            "another bundle",
        ),
        (lambda files: files | {"bundle.json": files["bundle.json"].replace(b"/staff", b"/../staff")}, "no readable"),
    ],
)
def test_a_wrong_update_changes_nothing(kiosk, capsys, edit, reason):
    before = files_of(kiosk.parent)
    with ZipFile("new.update") as good, ZipFile("bad.update", "w") as bad:
        for name, content in edit({name: good.read(name) for name in good.namelist()}).items():
            bad.writestr(name, content)
    assert apply(kiosk, "bad.update") == 2
    assert reason in capsys.readouterr().err
    assert files_of(kiosk.parent) == before


def test_a_cut_update_or_a_damaged_model_on_the_device_is_refused(kiosk, tmp_path, capsys):
    (tmp_path / "cut.update").write_bytes((tmp_path / "new.update").read_bytes()[:-40])
    write_gguf(kiosk / "models/staff.gguf", 6.0)
    before = files_of(kiosk)
    assert apply(kiosk, "cut.update") == apply(kiosk) == run(["update", str(kiosk), "--undo"]) == 2
    assert "needs another models/staff.gguf" in capsys.readouterr().err
    assert files_of(kiosk) == before


def test_at_every_flush_the_bundle_is_the_old_one_or_the_new_one(kiosk, monkeypatch):
    before, seen = files_of(kiosk), []
    monkeypatch.setattr(apply_update.os, "fsync", lambda _: seen.append(files_of(kiosk)))
    assert apply(kiosk) == 0
    after = files_of(kiosk)
    assert len(seen) > len(after)  # every file reached the disk before the exchange
    assert seen == [before] * (len(seen) - 1) + [after] and before != after


def test_a_model_takes_the_place_of_its_namesake(kiosk, tmp_path):
    write_gguf(tmp_path / "staff.gguf", 7.0)
    assert run(["update", "made", "--model=staff.gguf", "--output=staff.update"]) == 0
    assert sorted(ZipFile("staff.update").namelist()) == ["bundle.json", "models/staff.gguf"]
