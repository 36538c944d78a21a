"""References of every form, against folders and a hub on loopback."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.convert.tiny import edit_json, write_decoder
from tests.mock_hub import running_hub
from workbench.convert.cache import cached_gguf
from workbench.convert.resolve import runnable_gguf
from workbench.core.progress import no_progress
from workbench.deploy.bundle_models import add_model
from workbench.errors import WorkbenchError
from workbench.models.formats.gguf_file import open_gguf
from workbench.models.inventory import list_models
from workbench.models.locate import find_model
from workbench.models.refs import parse_ref

pytestmark = pytest.mark.slow


@pytest.fixture
def hub(tmp_path):
    with running_hub(tmp_path / "hf") as server:
        yield server


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def gguf(pristine, tmp_path_factory):
    return cached_gguf(pristine, tmp_path_factory.mktemp("cache"), name="tiny")


@pytest.fixture
def resolve(settings):
    return lambda ref: runnable_gguf(find_model(ref, settings), settings)


def test_a_checkpoint_is_converted_once_however_it_is_named(tiny, resolve):
    first = resolve(tiny)
    written = first.stat().st_mtime_ns
    assert first.name == "tiny-Q8_0.gguf"
    assert {resolve(tiny / name) for name in ("", "config.json", "model.safetensors")} == {first}
    assert first.stat().st_mtime_ns == written


def test_a_conversion_is_among_the_models_that_need_no_network(tiny, resolve, settings):
    converted = resolve(tiny)
    assert str(converted) in [model.ref for model in list_models(settings) if model.kind == "chat"]


def test_a_changed_source_is_converted_again_and_the_old_copy_goes(tiny, resolve):
    old = resolve(tiny)
    edit_json(tiny / "config.json", max_position_embeddings=128)
    new = resolve(tiny)
    assert open_gguf(new).metadata["llama.context_length"] == 128
    os.utime(tiny / "model.safetensors", (1, 1))
    assert resolve(tiny) != new
    assert not old.exists() and not new.exists()


@pytest.mark.parametrize("damage", ["cut", "overwritten"])
def test_a_damaged_conversion_is_made_again_and_never_bundled(damage, tiny, resolve, settings, tmp_path):
    path = resolve(tiny)
    whole = path.read_bytes()
    path.write_bytes(whole[:-999] + (bytes(999) if damage == "overwritten" else b""))
    assert add_model(parse_ref(tiny), tmp_path / "bundle", settings, no_progress).read_bytes() == whole
    assert path.read_bytes() == whole


def test_a_named_safetensors_file_is_the_one_converted(tiny, resolve, tmp_path):
    write_decoder(tmp_path / "other", hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    tuned = shutil.copy(tmp_path / "other/model.safetensors", tiny / "tuned.safetensors")
    tensors = [
        open_gguf(resolve(ref)).tensors["output_norm.weight"].array() for ref in (tuned, tiny, tmp_path / "other")
    ]
    assert (tensors[0] == tensors[2]).all() and (tensors[0] != tensors[1]).any()


def test_simultaneous_conversions_take_turns(tiny, settings):
    stages = []
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(lambda _: cached_gguf(tiny, settings.cache, name="m", progress=stages.append), range(4)))
    assert len(paths) == 1 and open_gguf(paths.pop()).tensors
    assert sum(stage.done == 0 and "Converting" in str(stage.stage) for stage in stages) == 1


def test_an_interrupted_conversion_is_not_taken_for_a_model(tiny, settings, hub):
    def interrupt(progress):
        if progress.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_gguf(tiny, settings.cache, name="tiny", progress=interrupt)
    assert not list(settings.cache.rglob("*.gguf"))


def test_a_folder_of_ggufs(gguf, resolve, tmp_path):
    for name in ("Model.GGUF", "._Model.gguf"):
        shutil.copy(gguf, tmp_path / name)
    assert resolve(tmp_path) == tmp_path / "Model.GGUF"
    shutil.copy(gguf, tmp_path / "other.gguf")
    with pytest.raises(WorkbenchError, match=r"could be meant: Model\.GGUF, other\.gguf"):
        resolve(tmp_path)


def test_a_split_opens_from_any_part_and_from_the_hub(gguf, resolve, hub, llama_tool, tmp_path):
    (folder := tmp_path / "split").mkdir()
    command = [llama_tool("llama-gguf-split"), "--split-max-tensors", "6", gguf, folder / "m-Q8_0"]
    subprocess.run(command, check=True, capture_output=True)
    first, second = sorted(folder.iterdir())
    assert resolve(second) == resolve(folder) == first
    hub.repos["owner/split"] = contents(folder)
    assert resolve("owner/split:q8_0").name == first.name
    assert hub.downloads() == [first.name, second.name]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("model.gguf", b"hello", "not a GGUF"),
        ("pytorch_model.bin", b"x", "pickle"),
        ("notes.txt", b"x", "no GGUF or safetensors"),
    ],
)
def test_bad_folders(name, content, words, tiny, resolve):
    (tiny / "model.safetensors").unlink()
    (tiny / name).write_bytes(content)
    with pytest.raises(WorkbenchError, match=words):
        resolve(tiny)


@pytest.mark.parametrize(
    ("ref", "expected"),
    [
        ("acme/m", "m-Q4_K_M.gguf"),
        ("acme/m:q4_k_m", "m-Q4_K_M.gguf"),
        ("acme/m:F16", "m.f16.gguf"),
        ("acme/m:Q6_K", "big/m-Q6_K.gguf"),
        ("acme/m/M-BF16.gguf", "m-BF16.gguf"),
        ("https://huggingface.co/acme/m/blob/main/big/m-Q6_K_L.gguf", "big/m-Q6_K_L.gguf"),
    ],
)
def test_the_hub_gives_the_one_file_meant(ref, expected, gguf, hub, resolve):
    names = "m-Q4_K_M m-UD-Q4_K_M m-IQ4_K_M m.f16 m-BF16 mtp-m-F16 big/m-Q6_K big/m-Q6_K_L"
    hub.repos["acme/m"] = {f"{name}.gguf": gguf.read_bytes() for name in names.split()}
    path = resolve(ref)
    assert hub.downloads() == [expected]
    calls = len(hub.requests)
    assert resolve(ref) == path and len(hub.requests) == calls


def test_a_missing_quant_lists_what_there_is(gguf, hub, resolve):
    hub.repos["acme/m"] = {"m-Q4_K_M.gguf": gguf.read_bytes()}
    with pytest.raises(WorkbenchError, match=r"no Q4_K GGUF \(it has: m-Q4_K_M\.gguf\)"):
        resolve("acme/m:Q4_K")


def test_a_sharded_hub_checkpoint_then_needs_no_network(hub, resolve, settings, gguf, tmp_path):
    write_decoder(tmp_path / "source", shard_size="200KB")
    (tmp_path / "source/pytorch_model.bin").touch()
    hub.repos["owner/tiny"] = contents(tmp_path / "source")
    hub.repos["acme/m"] = {"m-Q8_0.gguf": gguf.read_bytes()}
    path = resolve("owner/tiny")
    assert resolve("owner/tiny:q8_0") == path and "pytorch_model.bin" not in hub.downloads()
    resolve("acme/m")
    resolve(tmp_path / "source")
    calls = len(hub.requests)
    assert resolve("owner/tiny") == path
    assert len(hub.requests) == calls


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(tiny, hub, resolve, llama_source):
    edit_json(tiny / "config.json", architectures=["UnheardOfForCausalLM"])
    hub.repos["owner/tiny"] = contents(tiny)
    with pytest.raises(WorkbenchError, match="does not know the architecture UnheardOfForCausalLM"):
        resolve("owner/tiny")
    assert hub.downloads() == ["config.json"]


def test_converting_needs_no_torch_and_importing_is_light(tiny, settings):
    script = f"""
import sys, pathlib, workbench.convert, workbench.quality
assert not {{"gguf", "pandas", "llama_cpp"}} & set(sys.modules)
workbench.convert.cache.cached_gguf(pathlib.Path({str(tiny)!r}), pathlib.Path({settings.cache_dir!r}), name="m")
assert not {{"torch", "transformers"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
