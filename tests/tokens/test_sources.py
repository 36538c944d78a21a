"""Models from a hub: what is downloaded and kept, and what is said when they cannot be had."""

import gc

import gguf
import numpy as np
import pytest

from tests.mock_hub import running_hub
from tests.tokens.support import write_model
from workbench.errors import WorkbenchError
from workbench.models.refs import HubRef, LocalRef
from workbench.settings import Settings
from workbench.tokens import count, downloads, open_model
from workbench.tokens.library import Library
from workbench.tokens.model import Opener
from workbench.tokens.presets import PRESETS
from workbench.tokens.vision import FAMILIES


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "cache"))
    with running_hub(tmp_path) as server:
        folder = write_model(tmp_path / "model", config={"model_type": "gemma3"})
        server.repos["acme/tiny"] = {path.name: path.read_bytes() for path in folder.iterdir()}
        server.repos["acme/tiny"]["model.safetensors"] = b"weights"
        yield server


def test_only_small_files_are_fetched_and_only_once(hub):
    assert (
        count("https://huggingface.co/acme/tiny/blob/main/tokenizer.json", "abc", images="9x9").placeholder_tokens
        == 256
    )
    assert sorted(hub.downloads()) == ["config.json", "tokenizer.json", "tokenizer_config.json"]
    hub.requests.clear()
    assert count("acme/tiny", "abc").total == 4
    assert hub.requests == []


@pytest.mark.parametrize(
    ("repo", "reason", "placeholders"),
    [
        ("Qwen/Qwen2.5-VL-7B-Instruct", "is gated", 1369),
        ("llava-hf/llava-v1.6-vicuna-7b-hf", "no model called", 2928),
        ("Qwen/Qwen2.5-VL-3B-Instruct", "no model called", 1369),
    ],
)
def test_without_a_tokenizer_the_media_stay_exact(hub, repo, reason, placeholders):
    hub.repos["Qwen/Qwen2.5-VL-7B-Instruct"] = {}
    hub.gated.add("Qwen/Qwen2.5-VL-7B-Instruct")
    result = count(repo, "Describe this image.", images="1024x1024", chat=True).to_dict()
    assert (result["exact"], result["media"][0]["placeholder_tokens"]) == (False, placeholders)
    assert reason in result["why_estimated"]
    assert result["total"] > placeholders
    assert ("assumed from the model's name" in str(result["notes"])) == ("3B" in repo)


def test_every_family_has_a_preset_that_works_offline(hub):
    offline = Settings(profile="kiosk", cache_dir="unused")
    families = {open_model(preset.repo, settings=offline).family for preset in PRESETS}
    assert families >= set(FAMILIES.values()) - {FAMILIES["gemma3-pan-and-scan"]}
    assert hub.requests == []


def test_a_gguf_on_the_hub_costs_its_header_alone(hub, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "tiny-Q4_K_M.gguf", "llama", split_max_tensors=1)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(["<unk>", "<s>", "</s>", "▁", "a", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))])
    for name in "ab":
        writer.add_tensor(name, np.zeros(2_000_000, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    hub.repos["acme/tiny-GGUF"] = {path.name: path.read_bytes() for path in tmp_path.glob("*.gguf")}
    assert count("acme/tiny-GGUF", "a a").encoded.ids == [1, 5, 5]
    assert sum(path.stat().st_size for path in (tmp_path / "cache").rglob("*.gguf")) < 2_000_000
    assert "no Q4_K_S GGUF" in str(count("acme/tiny-GGUF:Q4_K_S", "a").why_estimated)


def test_visitors_downloads_are_bounded_in_size_and_number(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "KEPT_ON_DISK", 2)
    opener = Opener(Settings(profile="public", cache_dir=str(tmp_path / "cache"), max_header_bytes=40_000))
    for number in range(3):
        hub.repos[f"acme/copy{number}"] = hub.repos["acme/tiny"]
        assert opener.open(HubRef(f"acme/copy{number}"), trusted=False).tokenizer
    assert sorted(path.name for path in tmp_path.rglob("models--*") if ".locks" not in path.parts) == [
        "models--acme--copy1",
        "models--acme--copy2",
    ]
    hub.repos["acme/huge"] = {"tokenizer.json": b" " * 30_000}
    hub.requests.clear()
    assert "download limit" in str(opener.open(HubRef("acme/huge"), trusted=False).why_no_tokenizer)
    assert hub.downloads() == []


def test_a_stranger_s_template_cannot_take_the_server_s_memory(tmp_path):
    greedy = "{{ messages[0].content | center(messages[0].content | int) | length }}"
    model = Library(Settings()).open(LocalRef(write_model(tmp_path, greedy)), trusted=False)
    with pytest.raises(WorkbenchError, match="MemoryError"):
        count(model, "3000000000", chat=True)
    assert count(model, "300", chat=True).encoded.text == "300"


def test_the_library_keeps_few_tokenizers_and_replaces_a_dead_one(tmp_path):
    library = Library(Settings(), capacity=1)
    first, second = (LocalRef(write_model(tmp_path / name)) for name in "ab")
    assert library.open(first) is library.open(first)
    process = library.open(first).tokenizer._process._child.process
    current = library.open(second).tokenizer._process._child.process
    gc.collect()
    assert (library.has(first), process.poll() is None) == (False, False)
    current.kill()
    current.wait()
    assert count(library.open(second), "abc").total == 4
