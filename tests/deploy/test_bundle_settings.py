"""What a bundle does with the settings that it is given."""

import json
import os
import shutil

import msgspec
import pytest
import yaml
from PIL import Image

from tests.deploy.test_bundle import bundle, files_of, hub, write_gguf  # noqa: F401 - hub is a fixture
from tests.support import run_workbench
from workbench.settings import load_settings

CHOSEN = {
    "port": 8123,
    "allowed_hosts": ("kiosk.example",),
    "title": "null",
    "welcome": "Hello: 你好\nTouch one",
    "example_prompts": ("One, two", "012"),
    "tabs": ("traces", "chat"),
    "temperature": 0.0,
    "min_p": 0.00001,
    "max_tokens": 77,
    "slots": 2,
    "prefill_threads": 3,
    "batch_size": 128,
    "draft_tokens": 0,
    "flash_attention": False,
    "prefix_cache_bytes": 0,
    "max_request_bytes": 123456,
    "npu_device": 1,
}


@pytest.fixture
def made(tmp_path):
    """Bundles a config file's values, and returns the exit status."""
    source = tmp_path / "source"
    write_gguf(source / "tiny.gguf")

    def make(*flags, **values):
        (source / "mine.yaml").write_text(yaml.safe_dump({"model": "tiny.gguf", **values}))
        return bundle(tmp_path / "made", flags=["--config", source / "mine.yaml", *flags])

    return make


def test_every_setting_arrives_with_its_files(made, tmp_path, hub, monkeypatch):  # noqa: F811
    source = tmp_path / "source"
    (source / "other").mkdir()
    for name, colour in (("my logo.png", "red"), ("cat.png", "green"), ("other/cat.png", "blue")):
        Image.new("RGB", (8, 8), colour).save(source / name)
    (source / "answer.json").write_text('{"type": "string"}')
    named = {"logo": "my logo.png", "example_pictures": ["cat.png", "other/cat.png"], "reply_schema": "answer.json"}
    monkeypatch.setenv("WORKBENCH_IDLE_SECONDS", "5 min")
    assert made("--threads=7", "--cache-type=f16", **CHOSEN, **named) == 0
    originals = files_of(source)
    shutil.rmtree(source)

    moved = (tmp_path / "made").rename(tmp_path / "moved")
    settings = load_settings(config=moved / "workbench.yaml", environ={})
    assert {name: getattr(settings, name) for name in CHOSEN} == CHOSEN
    assert (settings.threads, settings.idle_seconds, settings.cache_dir) == (7, 300, None)
    assert "cache_type: f16" in (moved / "workbench.yaml").read_text()  # a later default must not replace a choice
    carried = [
        os.path.relpath(path, moved) for path in (settings.logo, *settings.example_pictures, settings.reply_schema)
    ]
    assert [files_of(moved)[name] for name in carried] == [
        originals[name] for name in ("my logo.png", "cat.png", "other/cat.png", "answer.json")
    ]
    assert not (moved / "hub").exists() and not hub.requests  # Tokens is not shown

    assert bundle(tmp_path / "again", flags=["--config", moved / "workbench.yaml", "--threads=7"]) == 0
    again = load_settings(config=tmp_path / "again" / "workbench.yaml", environ={})
    assert msgspec.json.encode(again).replace(b"/again/", b"/moved/") == msgspec.json.encode(settings)


def test_a_model_flag_leaves_the_further_models(made, tmp_path):
    first = write_gguf(tmp_path / "first.gguf")
    write_gguf(tmp_path / "source" / "second.gguf")
    assert made("--model", first, models=["second.gguf"], tabs="chat") == 0
    assert sorted(files_of(tmp_path / "made" / "models")) == ["first.gguf", "second.gguf"]


@pytest.mark.slow
def test_a_key_stays_behind_and_the_kiosk_does_not_start_without_one(made, tmp_path, capsys):
    assert made("--json", api_key="hunter2", remote_key="hunter3", tabs="chat") == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["left_out"] == ["api_key", "remote_key", "cache_dir", "runs_dir"]
    assert "warning: No key is written" in printed.err
    assert not any(b"hunter" in content for content in files_of(tmp_path / "made").values())
    started = run_workbench("--config", tmp_path / "made" / "workbench.yaml", "--port=0", timeout=120)
    assert (started.returncode, "WORKBENCH_API_KEY" in started.stderr) == (2, True)


def test_a_kiosk_that_is_open_to_the_network_is_warned_of_and_reachable(made, tmp_path, capsys):
    assert made(host="0.0.0.0", profile="public", tabs="chat") == 0
    said = capsys.readouterr().err
    assert "listen on 0.0.0.0 with no key" in said and "not in public" in said
    assert "IPAddressAllow=any" in (tmp_path / "made" / "workbench.service").read_text()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"logo": "gone.png"}, "gone.png"),
        ({"example_pictures": "tiny.gguf"}, "no picture"),
        ({"reply_schema": "mine.yaml"}, "not valid JSON"),
        ({"reply_regex": "a", "reply_choices": "a, b"}, "only one of"),
        ({"tabs": "compare"}, "local profile"),
        ({"tabs": "chats"}, "'tabs'"),
        ({"tabs": []}, "'tabs'"),
    ],
)
def test_what_would_stop_the_kiosk_stops_the_bundle(made, tmp_path, capsys, values, cause):
    assert made(**values) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "made").exists()
