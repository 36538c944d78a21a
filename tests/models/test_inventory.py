"""`workbench models`, the names that it gives, and uploads joining its list."""

import json
import shutil

import pytest

from tests.engines.axera.builds import write_build, write_random_llama
from tests.mock_hub import running_hub
from tests.models.samples import chat_gguf, checkpoint, contents, importance_matrix, projector
from workbench.chat.choices import can_chat
from workbench.cli.main import run
from workbench.core.policy import Policy
from workbench.core.progress import no_progress
from workbench.errors import NotAllowedError
from workbench.models.choices import offered_models, ref_of
from workbench.models.hub import Hub
from workbench.models.inventory import list_models
from workbench.models.refs import HubRef
from workbench.models.uploads import receive_upload
from workbench.settings import Settings


@pytest.fixture(autouse=True)
def hub(tmp_path):
    with running_hub(tmp_path / "home") as mock:
        yield mock


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def workbench(cache, capsys):
    def call(*arguments, status=0):
        ended = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert ended == status, err
        return json.loads(out) if "--json" in arguments else out + err

    return call


@pytest.fixture
def upload(cache, tmp_path):
    """Uploads files, and then deletes them and the scratch folder as the page does in time."""

    def send(*files, profile="local"):
        (scratch := tmp_path / "scratch").mkdir()
        path = receive_upload(files, scratch, Settings(cache_dir=str(cache), profile=profile), no_progress).path
        assert path.exists()
        shutil.rmtree(scratch)
        for file in files:
            file.unlink()
        return path

    return send


def download(hub, repo, folder, leave_out=()):
    hub.repos[repo] = contents(folder)
    Hub().fetch(HubRef(repo), [name for name in hub.repos[repo] if name not in leave_out])


def names(workbench):
    return [model["name"] for model in workbench("models", "--json")["models"]]


def test_each_listed_name_opens_the_listed_files_without_the_network(workbench, hub, cache, tmp_path, monkeypatch):
    chat_gguf(tmp_path / "seer/seer-Q8_0.gguf")
    projector(tmp_path / "seer/eyes.gguf")
    importance_matrix(tmp_path / "seer/calibration.gguf")
    download(hub, "acme/seer", tmp_path / "seer")
    download(hub, "acme/spam", checkpoint(tmp_path / "spam", "BertForSequenceClassification"))
    download(hub, "acme/config-only", tmp_path / "spam", leave_out=["model.safetensors"])
    chat_gguf(checkpoint(tmp_path / "both") / "both.gguf")
    download(hub, "acme/both", tmp_path / "both")
    chat_gguf(cache / "variants/tiny-Q8_0.gguf")
    importance_matrix(cache / "variants/tiny.gguf")
    chat_gguf(cache / "converted/0123abcd-4567/tiny-Q8_0.gguf")
    monkeypatch.setenv("WORKBENCH_MODELS", str(checkpoint(tmp_path / "own", "BertModel")))
    hub.requests.clear()

    models = workbench("models", "--json")["models"]
    assert [(model["name"], model["kind"], model["precision"], model["origin"]) for model in models] == [
        ("acme/both/both.gguf", "chat", "F16", "hub"),
        ("acme/both/model.safetensors", "chat", "fp16", "hub"),
        ("acme/seer/seer-Q8_0.gguf", "vision", "F16", "hub"),
        ("acme/spam", "classifier", "fp16", "hub"),
        ("converted:tiny-Q8_0", "chat", "F16", "converted"),
        ("own", "embedding", "fp16", "settings"),
        ("tiny-Q8_0.gguf", "chat", "F16", "variant"),
    ]
    assert hub.requests == []
    assert models[-1]["bytes"] == (cache / "variants/tiny-Q8_0.gguf").stat().st_size
    for model in models:
        by_name, by_path = (workbench("inspect", model[key], "--json") for key in ("name", "path"))
        assert by_name["precision"] == model["precision"]
        assert model["name"].endswith("safetensors") or by_name["tensors"] == by_path["tensors"]
    assert "acme/spam" in workbench("models")


def test_chat_is_not_offered_a_checkpoint_that_cannot_be_converted(cache, hub, tmp_path, monkeypatch):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_hidden_layers": 1}
    sizes["max_position_embeddings"] = 64
    sizes |= {"max_position_embeddings": 64, "rms_norm_eps": 1e-5}
    for name, config in {"Llama": sizes, "Mamba": sizes, "Whisper": {"is_encoder_decoder": True}}.items():
        folder = checkpoint(tmp_path / name, f"{name}ForCausalLM", config=config, tokenizer_json={})
        download(hub, f"acme/{name}", folder)
    models = list_models(Settings(cache_dir=str(cache)))
    assert [(model.kind, can_chat(model)) for model in models] == [("chat", True), ("chat", True), ("chat", False)]
    monkeypatch.setattr("workbench.convert.llama_converter.find_spec", lambda module: module != "torch")
    assert [can_chat(model) for model in models] == [True, False, False]


def test_an_axera_build_is_listed(tmp_path, cache):
    write_random_llama(tmp_path / "source")
    write_build(tmp_path / "mirror/acme/npu", tmp_path / "source")
    [model] = list_models(Settings(cache_dir=str(cache), hub_mirror=str(tmp_path / "mirror")))
    assert (model.name, model.kind, model.origin) == ("acme/npu", "axera", "mirror")


def test_what_the_workbench_wrote_is_removed_even_if_damaged(workbench, cache, upload, tmp_path):
    (cache / "variants").mkdir(parents=True)
    chat_gguf(cache / "variants/split.gguf", split_max_tensors=1)
    checkpoint(cache / "variants/spam-fp16", PRECISION_txt="fp16")
    chat_gguf(cache / "converted/0123abcd-4567/tiny-Q8_0.gguf").write_bytes(b"GGUF")
    upload(chat_gguf(tmp_path / "mine.gguf"))
    models = workbench("models", "--json")["models"]
    assert [model["kind"] for model in models] == ["damaged", "chat", "chat", "chat"]
    for model in models:
        assert "Removed" in workbench("models", "remove", model["name"])
    assert [path for path in cache.rglob("*") if path.parent != cache] == []


def test_nothing_else_is_removed(workbench, hub, cache, tmp_path, monkeypatch):
    own = chat_gguf(tmp_path / "own/own.gguf")
    download(hub, "acme/m", own.parent)
    monkeypatch.setenv("WORKBENCH_MODEL", str(own))
    (cache / "variants/notes").mkdir(parents=True)
    before = sorted(tmp_path.rglob("*"))
    assert "hf cache rm model/acme/m" in workbench("models", "remove", "acme/m/own.gguf", status=2)
    assert f"Delete {own} yourself" in workbench("models", "remove", "own.gguf", status=2)
    for name in (own, "notes", "..", "variant:../../own", "*"):
        assert "No model is listed" in workbench("models", "remove", name, status=2)
    assert "remove NAME" in workbench("models", "remove", status=2)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_name_that_two_models_share_is_spelled_out(workbench, cache, upload, tmp_path):
    upload(chat_gguf(tmp_path / "tiny-fp16.gguf"))
    checkpoint(cache / "variants/tiny-fp16", PRECISION_txt="fp16")
    assert names(workbench) == ["upload:tiny-fp16", "variant:tiny-fp16"]
    assert "upload:tiny-fp16, variant:tiny-fp16" in workbench("models", "remove", "tiny-fp16", status=2)
    workbench("models", "remove", "variant:tiny-fp16")
    assert names(workbench) == ["tiny-fp16"]


def test_an_upload_is_named_after_its_model_and_outlives_its_files(workbench, upload, tmp_path):
    upload(*checkpoint(tmp_path / "a", config={"_name_or_path": "acme/Weather-1B"}).iterdir())
    upload(*checkpoint(tmp_path / "b").iterdir())
    upload(chat_gguf(tmp_path / "model.gguf", metadata={"general.name": "../Tiny Talker"}))
    checkpoint(tmp_path / "c/inner", value=2)
    upload(tmp_path / shutil.make_archive(tmp_path / "Packed-7M", "gztar", tmp_path / "c"))
    assert names(workbench) == ["llama", "Packed-7M", "Tiny-Talker", "Weather-1B"]
    for name in names(workbench):
        assert workbench("inspect", name, "--scan", "--json")["parameters"]


def test_two_uploads_of_one_name_keep_their_variants_apart(workbench, cache, upload, tmp_path):
    first, second, again = (upload(*checkpoint(tmp_path / "m", value=value).iterdir()) for value in (1, 2, 1))
    assert first == again != second
    for name in names(workbench):
        workbench("quantize", name, "--to", "int8", "--to", "bf16", "--output", cache / "variants")
    assert len(names(workbench)) == 6


def test_two_split_uploads_of_one_name_get_file_names_of_their_own(workbench, upload, tmp_path):
    for value in (1, 2, 1):
        chat_gguf(tmp_path / "files/seer.gguf", value, split_max_tensors=1)
        projector(tmp_path / "files/seer-0-eyes.gguf")
        upload(*(tmp_path / "files").iterdir())
    models = workbench("models", "--json")["models"]
    assert [model["kind"] for model in models] == ["vision", "vision"]
    for model in models:
        assert model["path"].endswith(f"/{model['name']}-00001-of-00002.gguf")


def test_a_damaged_upload_or_a_stranger_s_is_not_kept(workbench, upload, tmp_path):
    cut = chat_gguf(tmp_path / "cut.gguf")
    cut.write_bytes(cut.read_bytes()[:-100])
    upload(cut)
    upload(projector(tmp_path / "eyes.gguf"))
    assert upload(*checkpoint(tmp_path / "theirs").iterdir(), profile="public").name == "llama"
    with pytest.raises(NotAllowedError):
        upload(chat_gguf(tmp_path / "any.gguf"), profile="kiosk")
    assert names(workbench) == []


def test_strangers_are_offered_only_the_operator_s_models_and_no_path_or_key(cache, tmp_path):
    listed = [chat_gguf(tmp_path / folder / "m.gguf") for folder in ("a", "b")]
    chat_gguf(cache / "variants/private.gguf")
    refs = (*map(str, listed), str(tmp_path / "gone.gguf"), "http://me:secret@127.0.0.1:9/v1")
    policy = Policy(Settings(profile="public", cache_dir=str(cache), model="acme/later", models=refs))
    offered = [model.name for model in offered_models(policy)]
    assert offered == ["acme/later", "settings-1:m.gguf", "settings-2:m.gguf", "gone.gguf", "http://127.0.0.1:9/v1"]
    assert [ref_of(name, policy) for name in offered] == ["acme/later", *refs]
    assert ref_of("settings-2:m.gguf · 1.5 kB", policy) == refs[1]
    assert ref_of("private.gguf", policy) == "private.gguf"


def test_an_upload_that_a_scan_found_damaged_is_marked_from_then_on(workbench, upload, tmp_path):
    kept = upload(*checkpoint(tmp_path / "m", value=float("nan")).iterdir())
    assert "damaged" not in workbench("inspect", kept.name) + workbench("models")
    assert "NaN" in workbench("inspect", kept.name, "--scan", status=1)
    assert "damaged" in workbench("models")
    assert "An earlier scan found it damaged" in workbench("inspect", kept.name, status=1)
