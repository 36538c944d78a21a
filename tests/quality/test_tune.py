"""`workbench tune` with llama.cpp itself, the files that it writes, and changing a running engine's settings."""

import json

import msgspec
import pytest

from tests.convert.tiny import write_decoder
from tests.support import wait_until
from workbench.chat.service import ChatService
from workbench.checkpoints.fit import estimate_memory
from workbench.cli.main import run
from workbench.convert.cache import cached_gguf
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest
from workbench.quality.load_test import LoadPlan, run_load_test
from workbench.quality.shipping import bundle_settings, engine_warnings
from workbench.quality.tuning.probes import Bench
from workbench.quality.tuning.result import Side, Tuning
from workbench.settings import Settings, load_settings

TUNED = {
    "threads": 3,
    "prefill_threads": 4,
    "batch_size": 256,
    "flash_attention": False,
    "cache_type": "f16",
    "slots": 8,
}
SIDE = Side(settings=TUNED, decode_rate=1, prefill_rate=1, total_rate=1, memory_bytes=1)
FOUND = Tuning(model="m", ref="a/b", budget=None, context=4096, depth=1, before=SIDE, after=SIDE, trials=[])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its heads are 64 wide, as a quantized cache needs."""
    folder = tmp_path_factory.mktemp("tuned")
    write_decoder(folder / "tiny", hidden_size=256, max_position_embeddings=1024)
    return cached_gguf(folder / "tiny", folder / "cache", name="tiny")


@pytest.mark.parametrize(
    "written",
    [
        "# Ours\ntitle: 博物馆  # on the door\nThreads: 1\nbatch-size:\napi_key: '007'",
        "# Ours\r\ntitle: 博物馆  # on the door\r\nthreads: 1\r\napi_key: '007'\r\n",
        "\ufeff# Ours\ntitle: 博物馆  # on the door\nthreads: 1\napi_key: '007'\n",
        "# Ours\nsettings:\n  title: 博物馆  # on the door\n  threads: 1\n  api_key: '007'\n",
    ],
)
def test_an_existing_file_keeps_its_other_settings_and_its_comments(tmp_path, written):
    path = tmp_path / "workbench.yaml"
    path.write_bytes(written.encode())
    path.write_bytes(FOUND.settings_text(path).encode())
    assert load_settings(config=path, environ={}) == Settings(title="博物馆", api_key="007", model="a/b", **TUNED)
    assert "# Ours" in path.read_text() and "# on the door" in path.read_text()


def test_a_new_file_takes_the_settings_that_tuning_was_given(tmp_path):
    config, output = tmp_path / "given.yaml", tmp_path / "tuned.yaml"
    config.write_text("api_key: secret\nthreads: 1\nmodels: [c/d]")
    output.write_text(FOUND.settings_text(output, config))
    assert load_settings(config=output, environ={}) == Settings(api_key="secret", model="a/b", models=("c/d",), **TUNED)


def test_a_bundle_from_a_saved_tuning_has_its_result(tmp_path):
    runs = [FOUND.as_run(Settings(context=1024))]
    settings = bundle_settings(runs, Settings(title="Ours"), tmp_path)
    assert settings == Settings(title="Ours", context=1024, **TUNED)
    assert not list(engine_warnings(runs, settings))


def test_a_file_that_cannot_take_more_lines_is_refused(tmp_path):
    (path := tmp_path / "flow.yaml").write_text("{title: a}")
    with pytest.raises(WorkbenchError, match="another file"):
        FOUND.settings_text(path)


@pytest.mark.slow
def test_the_command_fits_a_budget_and_writes_what_serve_reads(model, tmp_path, capsys):
    output, start = tmp_path / "tuned.yaml", Settings(context=256, slots=2, threads=1, page=False)
    budget = estimate_memory(model, start).product.bytes - 1
    flags = ["--context", 256, "--slots", 2, "--threads", 1, "--no-page", "--seconds", 0, "--json"]
    assert run(list(map(str, ["tune", "--model", model, "--memory", f"{budget}B", "--output", output, *flags]))) == 0
    found, written = json.loads(capsys.readouterr().out), load_settings(config=output, environ={})
    assert found["before"]["settings"]["batch_size"] == 512
    assert (written.model, written.context, written.slots, written.batch_size) == (str(model), 256, 2, 128)
    assert estimate_memory(model, msgspec.structs.replace(written, page=False)).product.bytes <= budget
    assert min(found["after"][name] for name in ("decode_rate", "prefill_rate", "total_rate")) > 0


@pytest.mark.slow
def test_every_kind_of_trial_runs_on_llama_cpp(model):
    start = Settings(context=32, threads=1)
    bench = Bench(model, start)
    for change in ({"flash_attention": False}, {"cache_type": "q8_0"}, {"slots": 16, "batch_size": 1024}):
        probe = bench.probe(msgspec.structs.replace(start, **change))
        assert probe.decode_rate() > 0 and probe.total_rate() > 0
    assert len(bench.deep_states) == 3  # a cache written under one layout is never read under another


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--memory", "512"], "no unit"), (["--memory", "50MB"], "at the least")]
)
def test_a_budget_that_cannot_be_meant_or_met_is_refused(model, arguments, cause, capsys):
    assert run(["tune", "--model", str(model), *arguments]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_a_running_engine_takes_new_settings_and_survives_impossible_ones(model):
    with ChatService(Settings(threads=1)) as chat:
        chat.load(str(model))
        chat.change_settings({"slots": 2, "cache_type": "q8_0", "context": 512})
        recorded = run_load_test(chat, LoadPlan(concurrency=[1], rounds=1, prompt_words=2, max_tokens=2)).to_dict()
        assert {"slots": 2, "cache_type": "q8_0", "threads": 1}.items() <= recorded["settings"].items()
        with pytest.raises(WorkbenchError, match="slots"):
            chat.change_settings({"slots": 0})
        with pytest.raises(WorkbenchError, match=r"(?i)flash"):
            chat.change_settings({"flash_attention": False})
        wait_until(lambda: chat.info)
        assert (chat.info.slots, chat.info.context, chat.settings.flash_attention) == (2, 512, True)
        assert chat.submit(ChatRequest(messages=(Turn("user", "Hi"),), max_tokens=2)).collect().finished
