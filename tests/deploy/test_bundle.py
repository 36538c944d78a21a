import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gguf import GGUFWriter

from tests.engines.axera.builds import double_installed, write_build, write_random_llama, write_tokenizer
from tests.mock_hub import running_hub
from tests.support import ROOT
from workbench.cli.main import run
from workbench.deploy import bundle as bundling
from workbench.models.identify import projector_of
from workbench.settings import load_settings
from workbench.tokens.presets import PRESETS


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """It has no presets unless a test adds them. Two of them and one example keep each bundle quick."""
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(bundling, "PRESETS", PRESETS[:2])
    monkeypatch.setattr(bundling, "EXAMPLES", {"two-ranks": bundling.EXAMPLES["two-ranks"]})
    with running_hub(tmp_path / "home") as running:
        yield running


def write_gguf(path, value=1.0, **options):
    path.parent.mkdir(exist_ok=True)
    writer = GGUFWriter(path, "llama", **options)
    for name in ("token_embd.weight", "output.weight"):
        writer.add_tensor(name, np.full((4, 32), value, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def bundle(folder, *models, flags=()):
    return run(["bundle", str(folder), *(f"--model={model}" for model in models), *map(str, flags)])


@pytest.mark.slow
def test_a_bundle_is_whole_and_can_be_moved(hub, tmp_path, capsys):
    hub.repos[PRESETS[0].repo] = files_of(write_tokenizer(tmp_path / "tokenizer")) | {"model.safetensors": b"large"}
    hub.repos["maker/tiny-GGUF"] = {"tiny.gguf": write_gguf(tmp_path / "a" / "tiny.gguf").read_bytes()}
    namesake = write_gguf(tmp_path / "b" / "tiny.gguf", 2.0)
    (tmp_path / "mine.yaml").write_text("profile: kiosk\ntitle: '展厅: 7'\napi_key: hunter2\n", encoding="utf-8")
    assert bundle(tmp_path / "made", "maker/tiny-GGUF", namesake, flags=["--config", tmp_path / "mine.yaml"]) == 0
    warnings = [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning")]
    assert [PRESETS[1].repo in line for line in warnings] == [True, False]  # the second is about the key

    moved = (tmp_path / "made").rename(tmp_path / "moved")
    settings, files = load_settings(config=moved / "workbench.yaml", environ={}), files_of(moved)
    assert (settings.active_profile, settings.title, settings.hub_mirror) == ("kiosk", "展厅: 7", str(moved / "hub"))
    assert (settings.model, *settings.models) == (str(moved / "models/tiny.gguf"), str(moved / "models/2/tiny.gguf"))
    assert files["models/tiny.gguf"] == hub.repos["maker/tiny-GGUF"]["tiny.gguf"]
    assert files["models/2/tiny.gguf"] == namesake.read_bytes()
    assert files_of(moved / "hub" / PRESETS[0].repo) == files_of(tmp_path / "tokenizer")
    assert not any(path.is_symlink() for path in moved.rglob("*"))
    assert not any(secret in content for content in files.values() for secret in (b"hunter2", bytes(tmp_path)))
    assert run(["trace", str(moved / "examples" / "generated-two-ranks.log")]) == 0


def test_every_part_of_a_split_file_is_taken(tmp_path):
    write_gguf(tmp_path / "source" / "big.gguf", split_max_tensors=1)
    assert bundle(tmp_path / "bundle", tmp_path / "source" / "big-00002-of-00002.gguf") == 0
    assert files_of(tmp_path / "bundle" / "models") == files_of(tmp_path / "source")
    assert load_settings(config=tmp_path / "bundle" / "workbench.yaml").model.endswith("big-00001-of-00002.gguf")


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["sibling", "flat", "axllm"])
def test_an_axera_model_is_bundled_without_an_npu_and_answers_as_before(layout, hub, tmp_path, capsys):
    checkpoint = write_random_llama(tmp_path / "checkpoint")
    source = write_build(tmp_path / "source", checkpoint, layout=layout)
    hub.repos["maker/tiny-ax650"] = files_of(tmp_path / "source")
    flags = ["--tokenizer", str(checkpoint)] if layout == "axllm" else []
    assert bundle(tmp_path / "bundle", source if layout == "flat" else "maker/tiny-ax650", flags=flags) == 0

    def reply(*arguments):
        capsys.readouterr()
        assert run(["chat", "Hi", "--temperature=0", "--max-tokens=6", "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)["text"]

    with double_installed():
        before = reply(f"--model={source}", *flags)
        shutil.rmtree(tmp_path / "source")
        assert reply(f"--config={tmp_path / 'bundle' / 'workbench.yaml'}") == before != ""


def test_verifying_names_what_was_lost(tmp_path, capsys):
    folder = tmp_path / "bundle"
    folder.mkdir()
    assert bundle(folder, write_gguf(tmp_path / "my model.gguf")) == 0
    with (folder / "workbench.yaml").open("a") as config:
        config.write("port: 8000\n")
    assert bundle(folder, flags=["--verify"]) == 0
    if shutil.which("sha256sum"):
        subprocess.run(["sha256sum", "--check", "--strict", "SHA256SUMS"], cwd=folder, check=True)

    write_gguf(folder / "models" / "my-model.gguf", 3.0)
    (folder / "examples" / "generated-two-ranks.log").unlink()
    sums = (folder / "SHA256SUMS").read_bytes()
    for saved in (sums, b"\xef\xbb\xbf" + sums.replace(b"\n", b"\r\n\r\n")):
        (folder / "SHA256SUMS").write_bytes(saved)
        capsys.readouterr()
        assert bundle(folder, flags=["--verify", "--json"]) == 1
        states = json.loads(capsys.readouterr().out)["files"]
        assert states == {"examples/generated-two-ranks.log": "missing", "models/my-model.gguf": "changed"}
    for damaged in (b"", sums + b"abc", sums.replace(b"models", b"..")):
        (folder / "SHA256SUMS").write_bytes(damaged)
        assert bundle(folder, flags=["--verify"]) == 2


def test_a_failure_leaves_nothing_and_nothing_is_overwritten(tmp_path, capsys):
    good, out = write_gguf(tmp_path / "good.gguf"), tmp_path / "out"
    (tmp_path / "cut.gguf").write_bytes(good.read_bytes()[:-100])
    (out / "taken").mkdir(parents=True)
    (out / "taken" / "notes").write_text("mine")
    for bad in (tmp_path / "cut.gguf", "maker/unknown", "http://127.0.0.1:1/v1"):
        assert bundle(out / "new", good, bad) == 2
    assert bundle(out / "taken", good) == 2
    assert "already exists" in capsys.readouterr().err
    assert (os.listdir(out), files_of(out)) == (["taken"], {"taken/notes": b"mine"})  # noqa: PTH208


def test_a_first_version_config_still_opens(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "a.gguf").touch()
    config = shutil.copyfile(ROOT / "tests" / "deploy" / "workbench-v1.yaml", tmp_path / "workbench.yaml")
    settings = load_settings(config=config, environ={})
    assert (settings.model, settings.hub_mirror) == (str(tmp_path / "models" / "a.gguf"), str(tmp_path / "hub"))
    assert (settings.active_profile, settings.idle_seconds, settings.context) == ("kiosk", 120, 4096)


@pytest.mark.slow
def test_a_vision_model_brings_its_projector(tiny_models, tmp_path):
    model = tiny_models["qwen3-vl"].gguf
    assert bundle(tmp_path / "made", model) == 0
    settings = load_settings(config=tmp_path / "made" / "workbench.yaml", environ={})
    carried = projector_of(Path(settings.model))
    assert carried.is_relative_to(tmp_path / "made")
    assert carried.read_bytes() == projector_of(model).read_bytes()
