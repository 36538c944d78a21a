"""Every tab and command opens the same file for the same reference, on a disk and on a hub, online or not."""

import json
import shutil

import numpy as np
import pytest

from tests.checkpoints.builders import weights, write_folder, write_gguf
from tests.convert.tiny import write_decoder
from tests.mock_hub import hub_environment, running_hub
from tests.tokens.support import write_model
from workbench.checkpoints import inspect_checkpoint
from workbench.convert.cache import cached_gguf
from workbench.convert.resolve import source_weights
from workbench.core.progress import no_progress
from workbench.deploy.bundle_models import add_model
from workbench.engines.launching import prepare_launch
from workbench.errors import WorkbenchError
from workbench.models.hub import Hub
from workbench.models.locate import locate
from workbench.models.refs import HubRef, parse_ref
from workbench.settings import Settings
from workbench.tokens import count, open_model

pytestmark = pytest.mark.slow
TENSORS = {"w": np.ones((2, 3), np.float32)}


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """The contents of a checkpoint's files, and of a GGUF of each kind."""
    folder = tmp_path_factory.mktemp("stock")
    write_decoder(folder / "tiny", num_hidden_layers=1)
    sees = {"clip.vision.projection_dim": 64}
    ggufs = {
        "model": cached_gguf(folder / "tiny", folder, name="tiny"),
        "projector": write_gguf(folder / "a", TENSORS, sees, "clip"),
        "matrix": write_gguf(folder / "b", TENSORS, {"general.type": "imatrix"}),
        "draft": write_gguf(folder / "c", TENSORS, architecture="eagle3"),
    }
    checkpoint = {path.name: path.read_bytes() for path in (folder / "tiny").iterdir()}
    return checkpoint, {kind: path.read_bytes() for kind, path in ggufs.items()}


@pytest.fixture
def settings(tmp_path):
    return Settings(cache_dir=str(tmp_path / "cache"))


@pytest.fixture
def hub(tmp_path):
    with running_hub(tmp_path / "hf") as server:
        yield server


@pytest.fixture
def publish(stock, hub, tmp_path):
    """Puts the files in the repository acme/m and in the folder m. `name=kind` gives a side file's contents."""

    def write(names):
        checkpoint, ggufs = stock
        files = dict(checkpoint) if "checkpoint" in names else {}
        for name, _, kind in (name.partition("=") for name in names.split() if name != "checkpoint"):
            files[f"{name}.gguf"] = ggufs[kind or "model"]
        hub.repos["acme/m"] = files
        (tmp_path / "m").mkdir()
        for name, content in files.items():
            (tmp_path / "m" / name).write_bytes(content)
        return tmp_path / "m"

    return write


def opened_by_all(ref, settings, tmp_path):
    """The file that each part names. Those that read only headers go first, while nothing is downloaded."""
    opened = {
        "inspect": inspect_checkpoint(ref, settings=settings).name,
        "tokens": open_model(ref, settings=settings).name,
        "chat": prepare_launch(parse_ref(ref), settings, no_progress).prepared,
        "bundle": add_model(parse_ref(ref), tmp_path / "bundle", settings, no_progress),
        "quantize and compare": source_weights(ref, settings, no_progress, None)[0],
    }
    return {part: str(name).rpartition("/")[2] for part, name in opened.items()}


SIDE_FILES = "imatrix=matrix mmproj-m-Q8_0=projector eagle3-m-Q4_K_M=draft"


@pytest.mark.parametrize(
    ("files", "ref", "expected"),
    [
        ("m-BF16 m-Q8_0", "acme/m", "m-Q8_0.gguf"),
        ("m-BF16 m-Q8_0", "{folder}", "m-Q8_0.gguf"),
        ("m-BF16 m-Q8_0 m-Q4_K_M m-UD-Q4_K_M", "acme/m", "m-Q4_K_M.gguf"),
        ("m-BF16 m-F16 m-Q8_0", "acme/m:f16", "m-F16.gguf"),
        ("m-BF16 m-Q8_0", "https://huggingface.co/acme/m/blob/main/M-bf16.gguf", "m-BF16.gguf"),
        (f"z-Q5_0 {SIDE_FILES}", "acme/m", "z-Q5_0.gguf"),
        (f"z-Q5_0 {SIDE_FILES}", "{folder}", "z-Q5_0.gguf"),
        ("a-Q4_K_M=projector b-Q8_0=draft c=matrix my-mmproj-test", "{folder}", "my-mmproj-test.gguf"),
    ],
)
def test_every_part_opens_the_same_gguf(files, ref, expected, publish, settings, tmp_path):
    opened = opened_by_all(ref.format(folder=publish(files)), settings, tmp_path)
    assert opened == dict.fromkeys(opened, expected)


@pytest.mark.parametrize("ref", ["acme/m", "{folder}"])
def test_only_quantize_and_compare_prefer_the_checkpoint_and_they_say_so(ref, publish, settings, tmp_path):
    ref = ref.format(folder=publish("checkpoint m-Q8_0 m-F16"))
    opened = opened_by_all(ref, settings, tmp_path)
    assert opened.pop("quantize and compare") == "model.safetensors"
    assert opened == dict.fromkeys(opened, "m-Q8_0.gguf")
    assert inspect_checkpoint(ref, against=ref, settings=settings).relative_error > 0


def test_where_the_rules_leave_several_nothing_is_downloaded(publish, hub, settings):
    publish("m-Q2_K m-Q6_K")
    with pytest.raises(WorkbenchError, match=r"m-Q2_K\.gguf, m-Q6_K\.gguf"):
        prepare_launch(HubRef("acme/m"), settings, no_progress)
    assert hub.downloads() == []
    assert "Also here: m-Q6_K.gguf" in str(inspect_checkpoint("acme/m", settings=settings).findings[-1].message)


@pytest.mark.parametrize("ref", ["acme/m", "{folder}", "{folder}/m-Q8_0.gguf"])
def test_a_projector_is_part_of_its_model(ref, publish):
    ref = ref.format(folder=publish(f"m-Q8_0 {SIDE_FILES}"))
    assert locate(parse_ref(ref), Hub()).projector.name == "mmproj-m-Q8_0.gguf"


def test_a_side_file_can_be_inspected_but_not_run(publish, settings):
    path = publish("vision=projector") / "vision.gguf"
    assert inspect_checkpoint(path).architecture == "clip"
    with pytest.raises(WorkbenchError, match="only accompanies a model"):
        prepare_launch(parse_ref(path), settings, no_progress)


@pytest.mark.parametrize("files", ["checkpoint", "m-Q8_0"])
@pytest.mark.parametrize("listing_is_kept", [True, False])
def test_a_downloaded_model_stays_after_main_has_moved(files, listing_is_kept, publish, hub, settings, tmp_path):
    publish(files)
    before = opened_by_all("acme/m", settings, tmp_path)
    hub.commit, hub.repos["acme/m"]["README.md"] = "ab" * 20, b"New"
    Hub().fetch(HubRef("acme/m"), ["README.md"])  # which points the cache's main at a folder with no weights
    if not listing_is_kept:
        shutil.rmtree(settings.cache / "listings")
    hub.requests.clear()
    with hub_environment(HF_HUB_OFFLINE=1):
        assert opened_by_all("acme/m", settings, tmp_path) == before
    assert opened_by_all("acme/m", settings, tmp_path) == before
    assert hub.downloads() == [] and (hub.requests == []) == listing_is_kept


def test_a_downloaded_variant_does_not_change_what_the_repository_means(publish, settings):
    publish("m-Q2_K m-Q8_0")
    for quant, expected in (("Q2_K", "m-Q2_K.gguf"), ("", "m-Q8_0.gguf")):
        assert prepare_launch(HubRef("acme/m", quant=quant), settings, no_progress).prepared.name == expected


@pytest.mark.parametrize(
    ("config", "context"),
    [
        ("", None),
        (json.dumps({"max_position_embeddings": "\ud800"}), None),
        ('{"max_position_embeddings": "77"}', 77),
        ("\ufeff" + json.dumps({"llm_config": {"max_position_embeddings": 77}}), 77),
        (json.dumps({"max_position_embeddings": 5, "text_config": {"max_position_embeddings": 77}}), 77),
    ],
)
def test_a_config_reads_the_same_everywhere(config, context, tmp_path):
    folder = write_model(write_folder(tmp_path / "m", weights(), config_json=config))
    report = inspect_checkpoint(folder)
    assert (report.context, open_model(folder).context, report.findings) == (context, context, [])
    assert count(folder, "abc").total == 4


def test_inspecting_from_python_follows_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_MAX_HEADER_BYTES", "20")
    with pytest.raises(WorkbenchError, match="over the limit"):
        inspect_checkpoint(write_folder(tmp_path, weights()))


def test_a_name_from_the_list_of_models_is_a_reference(publish, settings):
    (settings.cache / "variants").mkdir(parents=True)
    shutil.copy(publish("mine") / "mine.gguf", settings.cache / "variants")
    assert inspect_checkpoint("mine.gguf", settings=settings).architecture == "llama"
    assert open_model("mine.gguf", settings=settings).tokenizer
