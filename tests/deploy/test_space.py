import shlex
import tomllib

import pytest
import yaml
from huggingface_hub import SpaceCard

from tests.support import ROOT
from workbench.cli.main import run
from workbench.deploy import space
from workbench.deploy.space_settings import app_settings

CONFIG = ROOT / "spaces.yaml"
CARD = yaml.safe_load(CONFIG.read_bytes())["card"]


def card_of(readme):
    """As the Hub's own client reads it."""
    return SpaceCard(readme.read_text(encoding="utf-8")).data.to_dict()


def stage_with(tmp_path, section, **changes):
    document = yaml.safe_load(CONFIG.read_bytes())
    document[section] = {key: value for key, value in (document[section] | changes).items() if value is not None}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(document))
    return run(["space", str(tmp_path / "space"), "--config", str(tmp_path / "mine.yaml")])


def test_the_readme_starts_with_the_card():
    assert card_of(ROOT / "README.md") == CARD


def test_the_card_names_the_pinned_gradio():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert f"gradio=={CARD['sdk_version']}" in project["dependencies"]


def test_the_folder_is_ready_to_upload(tmp_path, capsys):
    folder = tmp_path / "my space"
    assert run(["space", str(folder)]) == 0
    assert shlex.split(capsys.readouterr().out) == [
        "hf",
        "upload",
        "OWNER/NAME",
        str(folder),
        ".",
        "--repo-type",
        "space",
    ]
    expected = {"app.py", "LICENSE", "README.md", "requirements.txt", "spaces.yaml", "workbench"}
    assert {path.name for path in folder.iterdir()} == expected
    assert not list(folder.rglob("*.pyc"))
    assert card_of(folder / "README.md") == CARD
    staged = set((folder / "requirements.txt").read_text().splitlines())
    assert staged > set((ROOT / "requirements.txt").read_text().splitlines())
    assert "--only-binary llama-cpp-python" in staged
    assert "--extra-index-url https://abetlen.github.io/llama-cpp-python/whl/cpu" in staged

    (folder / "README.md").write_text("mine")
    assert run(["space", str(folder)]) == 2
    assert "already exists" in capsys.readouterr().err
    assert (folder / "README.md").read_text() == "mine"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("short_description", "x" * 61),
        ("colorFrom", "orange"),
        ("emoji", "tools"),
        ("emoji", "工具"),
        ("python_version", 3.11),
        ("python_version", "3.10"),
        ("python_version", None),
        ("sdk", "docker"),
        ("sdk_version", "5.0.0"),
        ("app_file", "main.py"),
        ("colourTo", "red"),
        ("models", ["not a repository"]),
        ("custom_headers", {"x-mine": "1"}),
    ],
)
def test_a_bad_card_is_refused_by_its_key(key, value, tmp_path, capsys):
    assert stage_with(tmp_path, "card", **{key: value}) == 2
    assert f"The card's '{key}'" in capsys.readouterr().err
    assert not (tmp_path / "space").exists()


def test_a_card_may_use_the_other_documented_keys(tmp_path):
    more = {"emoji": "⚙️", "short_description": "x" * 60, "pinned": True, "preload_from_hub": ["a/b one.json,two.json"]}
    assert stage_with(tmp_path, "card", **more) == 0
    assert card_of(tmp_path / "space" / "README.md") == CARD | more


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"api_key": "hunter2"}, "hold a key"), ({"model": str(ROOT)}, "cannot open"), ({"modle": "a/b"}, "no setting")],
)
def test_settings_that_a_space_must_not_get(changes, cause, tmp_path, capsys):
    assert stage_with(tmp_path, "settings", **changes) == 2
    error = capsys.readouterr().err
    assert cause in error
    assert "hunter2" not in error


def test_an_installed_wheel_says_that_it_needs_the_checkout(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(space, "_CHECKOUT", tmp_path)
    assert run(["space", str(tmp_path / "space")]) == 2
    assert "needs the project's checkout" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("environ", "expected"),
    [({}, ("127.0.0.1", 7860, "local")), ({"SPACE_ID": "a/b"}, ("0.0.0.0", 7860, "public"))],
)
def test_the_profile_counts_only_on_a_space(environ, expected):
    settings = app_settings(CONFIG, environ)
    assert (settings.host, settings.port, settings.active_profile) == expected


def test_a_logo_goes_with_the_settings_that_name_it(tmp_path, capsys):
    (tmp_path / "art").mkdir()
    (tmp_path / "art" / "logo.svg").write_text("<svg/>")
    assert stage_with(tmp_path, "settings", logo=str(tmp_path / "art" / "logo.svg")) == 2
    assert "relative path" in capsys.readouterr().err
    assert stage_with(tmp_path, "settings", logo="art/logo.svg") == 0
    assert (tmp_path / "space" / "art" / "logo.svg").read_text() == "<svg/>"
