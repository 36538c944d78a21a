"""Opening a build: where it may be, which device it goes to, and what is said when it cannot run."""

import json
import shutil
import tracemalloc

import pytest

from tests.engines.axera.builds import (
    EMBEDDINGS,
    GROUPS,
    double_installed,
    edit_json,
    write_build,
    write_tokenizer,
)
from tests.mock_hub import running_hub
from workbench.engines import axera
from workbench.engines.axera import runtime
from workbench.engines.axera.embeddings import map_embeddings
from workbench.engines.worker.backend import Feed
from workbench.errors import WorkbenchError
from workbench.models.hub import Hub
from workbench.models.locate import locate
from workbench.models.refs import HubRef, LocalRef
from workbench.prompts.request import DEFAULT_SAMPLING, Sampling
from workbench.settings import Settings

LAYER = "llama_p128_l{}_together.axmodel"


@pytest.fixture
def build(tmp_path, random_llama):
    return write_build(tmp_path / "build", random_llama, layout="flat")


def load(ref, **settings):
    ref = ref if isinstance(ref, HubRef) else LocalRef(ref)
    found = locate(ref, Hub.from_settings(Settings(**settings)))
    return axera.load(axera.prepare(found, Settings(**settings)), Settings(**settings))


def refusal(ref, **settings):
    with pytest.raises(WorkbenchError) as raised:
        load(ref, **settings)
    return str(raised.value)


@pytest.mark.parametrize(
    ("layout", "context", "prefill_limit"),
    [("dense", 447, 384), ("one prefill", 447, 128), ("no prefill", 447, 0), ("several decodes", 447, 256)],
)
def test_the_limits_come_from_the_model_files(layout, context, prefill_limit, tmp_path, random_llama, double):
    limits = load(write_build(tmp_path, random_llama, GROUPS[layout])).capabilities
    assert (limits.context, limits.fast_prefill_limit, limits.slots) == (context, prefill_limit, 1)


def test_a_hub_repository_with_a_build_for_each_chip(tmp_path, random_llama, double):
    repo = tmp_path / "owner" / "name"
    write_build(repo / "ax650", random_llama, layout="axllm")
    write_build(repo / "ax630c", random_llama, [(1, 63)], layout="axllm")
    hub = {"hub_mirror": str(tmp_path)}
    assert "ax630c, ax650" in refusal(HubRef("owner/name"), **hub)
    assert "--tokenizer" in refusal(HubRef("owner/name", "ax650"), **hub)
    write_tokenizer(tmp_path / "owner" / "original")
    assert load(HubRef("owner/name", "ax650"), tokenizer="owner/original", **hub).capabilities.context == 447
    write_tokenizer(repo / "llama_tokenizer")
    assert load(HubRef("owner/name", "ax630c"), **hub).capabilities.context == 63


def test_only_the_chosen_build_is_downloaded_and_only_if_it_can_run(tmp_path, random_llama):
    repo = tmp_path / "repo"
    write_build(repo, random_llama)
    write_build(repo / "other", random_llama, layout="axllm")
    with running_hub(tmp_path / "home") as hub:
        files = (path for path in repo.rglob("*") if path.is_file())
        hub.repos["owner/name"] = {path.relative_to(repo).as_posix(): path.read_bytes() for path in files}
        assert "axengine" in refusal(HubRef("owner/name", "Model_axmodel"))
        assert not any(name.endswith(".axmodel") for name in hub.downloads())
        with double_installed():
            assert load(HubRef("owner/name", "Model_axmodel")).capabilities.context == 447
        assert {name.partition("/")[0] for name in hub.downloads()} == {"Model", "Model_axmodel"}
        with double_installed():
            assert load(HubRef("owner/name", "Model_axmodel"), profile="kiosk").capabilities.context == 447


def test_a_gguf_beside_axmodel_files_is_left_to_llama_cpp(tmp_path, random_llama):
    (write_build(tmp_path / "a" / "b", random_llama, layout="flat") / "model-Q4_0.gguf").touch()
    refs = [HubRef("a/b"), HubRef("a/b", "model-Q4_0.gguf"), HubRef("a/b", quant="Q4_0")]
    assert [locate(ref, Hub(mirror=tmp_path)).format for ref in refs] == ["axera", "gguf", "gguf"]


def test_the_chosen_card_is_used(build, double, monkeypatch):
    monkeypatch.setenv("AXENGINE_DOUBLE_PROVIDERS", "chip card")
    monkeypatch.setenv("AXENGINE_DOUBLE_CARDS", "2")
    assert load(build).capabilities and load(build, npu_device=2).capabilities
    assert "(card 0) did not load" in refusal(build, npu_provider="card")
    assert "(card 1) did not load" in refusal(build, npu_device=1)
    assert "Only cards" in refusal(build, npu_provider="chip", npu_device=2)


def test_a_card_is_chosen_by_itself_only_where_its_device_exists(build, double, monkeypatch, tmp_path):
    monkeypatch.setattr(runtime, "CARD_DEVICE", tmp_path / "axcl_host")
    monkeypatch.setenv("AXENGINE_DOUBLE_PROVIDERS", "card")
    assert "axcl_host does not exist" in refusal(build)
    monkeypatch.setenv("AXENGINE_DOUBLE_PROVIDERS", "card chip")
    assert runtime.Device.choose(Settings()).provider == "chip"
    (tmp_path / "axcl_host").touch()
    assert runtime.Device.choose(Settings()).provider == "card"


def test_without_axengine_nothing_stands_in_for_it(build):
    assert "pip install https://github.com/AXERA-TECH/pyaxengine" in refusal(build)


@pytest.mark.parametrize(
    ("variable", "value", "settings", "said"),
    [
        ("PROVIDERS", "", {}, "no NPU runtime"),
        ("PROVIDERS", "chip", {"npu_provider": "card"}, "kind 'card'; it has: chip"),
        ("FAULT", "no device", {}, "Failed to initialize ax sys. Check that the device is present"),
        ("FAULT", "old sdk", {}, "SDK is too old"),
    ],
)
def test_a_machine_that_cannot_run_it(variable, value, settings, said, build, double, monkeypatch):
    monkeypatch.setenv(f"AXENGINE_DOUBLE_{variable}", value)
    assert said in refusal(build, **settings)


def edit(name, **changes):
    return lambda build: edit_json(build / name, **changes)


def write(name, content):
    return lambda build: (build / name).write_bytes(content)


def remove(*names):
    return lambda build: [(build / name).unlink() for name in names]


def npy_of_zeros(build):
    (build / EMBEDDINGS).unlink()
    (build / "model.embed_tokens.weight.npy").write_bytes(bytes(512 * 64 * 4 + 128))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (remove(LAYER.format(0)), "missing: 0."),
        (remove(LAYER.format(1)), "missing: 1."),
        (remove(EMBEDDINGS), "embeddings are missing"),
        (remove("tokenizer.json"), "--tokenizer"),
        (remove("tokenizer.json", "tokenizer_config.json"), "--tokenizer"),
        (write(EMBEDDINGS, bytes(1000)), "holds 1,000 bytes, and 512 embeddings of width 64 take 65,536"),
        (npy_of_zeros, "not a float32 table"),
        (write(LAYER.format(1), b"version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
        (write(LAYER.format(1), b"garbage"), "did not load llama_p128_l1_together.axmodel"),
        (write("post_config.json", b'{"enable_top_p_sampling": true, "top_p": 7}'), "top_p must be between"),
        (write("post_config.json", b'{"enable_temperature": true, "temperature": "n/a"}'), "$.temperature"),
        (lambda build: write_tokenizer(build, 2000), "tokenizer has 2,000 tokens and the model scores 512"),
        (edit("llama_post.axmodel", outputs={"output": 32000}), "tokenizer has 512 tokens"),
        (edit("llama_post.axmodel", outputs={"indices": 1}), "no full logits"),
        (edit("llama_post.axmodel", hidden=32), "input is bfloat16 [1, 1, 32]"),
        (edit(LAYER.format(1), groups=GROUPS["sparse"]), "other shape groups"),
        (edit(LAYER.format(0), groups=[(128, 0)]), "no decode group"),
        (edit(LAYER.format(0), extra_inputs=["per_layer_input"]), "per_layer_input"),
        (edit("config.json", model_type="gemma3n_text"), "not gemma3n_text"),
        (edit("config.json", model_type="qwen2_5_vl"), "not qwen2_5_vl"),
        (edit("config.json", layer_types=["linear_attention", "full_attention"]), "linear_attention"),
        (edit("config.json", full_attention_interval=4), "full_attention_interval"),
        (edit("config.json", model_type="gemma3_text"), "sliding window"),
    ],
)
def test_a_build_that_cannot_run_is_refused_with_its_cause(damage, said, build, double):
    damage(build)
    assert said in refusal(build)


def test_a_package_with_no_model_type_is_refused_by_its_prefix(build):
    (build / "config.json").unlink()
    for path in build.glob("*.axmodel"):
        path.rename(build / path.name.replace("llama", "hunyuan_v1"))
    assert "not hunyuan_v1" in refusal(build)


@pytest.mark.parametrize(
    ("switches", "expected"),
    [
        ([], Sampling(temperature=0)),
        (["temperature"], Sampling(temperature=0.9, top_k=0, top_p=1)),
        (["top_k_sampling"], Sampling(temperature=1, top_k=10, top_p=1)),
        (["temperature", "top_k_sampling", "top_p_sampling"], Sampling(temperature=0.9, top_k=0, top_p=0.8)),
        (["repetition_penalty"], Sampling(temperature=0, repeat_penalty=1.5, repeat_window=20)),
    ],
)
def test_sampling_defaults_come_from_post_config(switches, expected, build, double):
    values = {"temperature": 0.9, "repetition_penalty": 2.25, "penalty_window": 20, "top_p": 0.8, "top_k": 10}
    values["enable_top_p_sampling"] = "false"
    (build / "post_config.json").write_text(json.dumps(values | {f"enable_{name}": True for name in switches}))
    assert load(build).capabilities.sampling == expected.over(DEFAULT_SAMPLING)


@pytest.mark.parametrize(
    ("stated", "window"),
    [({}, 20), ({"penalty_window": None}, 20), ({"penalty_window": "7"}, 7), ({"penalty_window": -1.0}, 0)],
)
def test_presence_and_frequency_penalties_need_no_switch_and_use_the_window(stated, window, build, double):
    (build / "post_config.json").write_text(json.dumps({"presence_penalty": 1.5, "frequency_penalty": 0.25, **stated}))
    expected = Sampling(temperature=0, presence_penalty=1.5, frequency_penalty=0.25, penalty_window=window)
    assert load(build).capabilities.sampling == expected.over(DEFAULT_SAMPLING)


def test_a_package_may_name_its_sampling_file(tmp_path, random_llama, double):
    package = write_build(tmp_path, random_llama, layout="axllm")
    edit_json(package / "config.json", post_config_path="./lively.json")
    (package / "post_config.json").write_text('{"enable_temperature": false}')
    (package / "lively.json").write_text('{"enable_temperature": true, "temperature": 1.5}')
    assert load(package, tokenizer=str(random_llama)).capabilities.sampling.temperature == 1.5


def test_the_end_of_turn_is_found_without_a_generation_config(build, small_checkpoint, double):
    shutil.copyfile(small_checkpoint / "tokenizer.json", build / "tokenizer.json")
    (build / "tokenizer_config.json").write_text("{}")
    edit_json(build / "llama_post.axmodel", outputs={"output": 49152 + 64})
    (build / EMBEDDINGS).write_bytes(bytes((49152 + 64) * 64 * 2))
    vocabulary = load(build).vocabulary
    assert vocabulary.end_ids == {0, 2}  # <|endoftext|> and <|im_end|>
    assert [vocabulary.piece(token) for token in (2, 49200)] == [b"", b""]


def test_the_table_stays_on_disk_and_every_step_is_fed_the_same_cache(build, double, monkeypatch):
    import axengine

    fed, run = [], axengine.InferenceSession.run
    monkeypatch.setattr(
        axengine.InferenceSession, "run", lambda *args, **options: fed.append(dict(args[2])) or run(*args, **options)
    )
    backend = load(build)
    for position in range(2):
        backend.step([Feed(0, position, [7], 0)])
    assert fed[0]["K_cache"] is fed[2]["K_cache"] and fed[0]["K_cache"].flags.c_contiguous

    tracemalloc.start()
    table = map_embeddings(build / EMBEDDINGS, 512, 64)
    allocated = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert allocated < table.nbytes / 4
