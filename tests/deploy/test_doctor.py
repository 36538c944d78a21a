import pytest

from tests.engines.axera.builds import GROUPS, double_installed, edit_json, write_build, write_random_llama
from tests.engines.axera.conftest import double as double
from tests.engines.axera.conftest import random_llama as random_llama
from tests.engines.axera.conftest import tiny_layout as tiny_layout
from tests.engines.axera.layouts import write_package
from tests.engines.axera.test_embedding import write_embedding_package
from tests.engines.remote.scripted import scripted_server
from workbench.cli.main import run
from workbench.core.progress import no_progress
from workbench.deploy import doctor, npu_checks
from workbench.engines.axera import device_memory
from workbench.engines.axera.self_test import prefill_against_decode
from workbench.engines.launching import prepare_launch
from workbench.errors import WorkbenchError
from workbench.models.refs import LocalRef
from workbench.settings import Settings

pytestmark = pytest.mark.slow


@pytest.fixture
def build(tmp_path):
    return write_build(tmp_path / "build", write_random_llama(tmp_path / "checkpoint"), GROUPS["sparse"])


def test_a_machine_without_an_npu_is_told_how_to_get_one(capsys):
    assert run(["doctor"]) == 0
    report = capsys.readouterr().out
    for expected in ("CPU features", "Threads", "Memory", "llama-cpp-python 0.", "Extra 'torch'", "Cache folder"):
        assert expected in report
    assert "fix: Axera models need the axengine package" in report


@pytest.fixture
def memory(tmp_path, monkeypatch):
    """The double's memory, of 1,000 MiB."""
    monkeypatch.setenv("AXENGINE_DOUBLE_MEMORY", str(tmp_path))
    monkeypatch.setattr(device_memory, "MEMORY_INFO", tmp_path / "mem_cmm_info")
    device_memory.MEMORY_INFO.write_text(" total size=1024000KB(1000MB),used=0KB(0MB + 0KB),remain=1024000KB(1000MB)")


def test_an_axera_model_lists_every_group_and_generates(build, memory, capsys, monkeypatch):
    monkeypatch.setenv("AXENGINE_DOUBLE_PROVIDERS", "card chip")
    with double_installed():
        assert run(["doctor", "--model", str(build)]) == 0
    report = capsys.readouterr().out
    assert "providers: card, chip; models go to the chip" in report
    assert "1,048 MB free of 1 GB" in report and "the model took 22 MB; all of it was given back" in report
    assert "140 tokens in slices and one by one" in report and "tokens reused; the same reply" in report
    assert "fix:" not in report.partition("Axera build")[2]
    for mask in ("[1, 1, 448]", "[1, 128, 128]", "[1, 128, 384]"):
        assert f"mask bfloat16{mask}" in report
    assert "output bfloat16[1, 1, 512]" in report
    assert "on axera, context 447" in report
    assert "16 generated tokens" in report
    assert "[INFO]" not in report


def test_a_device_whose_prefill_takes_the_cache_another_way_is_found_out(build, double, monkeypatch):
    import axengine

    run_group = axengine.InferenceSession.run

    def without_the_cache_in_prefill(session, names, feed, shape_group=0):
        changed = {"K_cache": 0 * feed["K_cache"]} if shape_group else {}
        return run_group(session, names, feed | changed, shape_group=shape_group)

    prepared = prepare_launch(LocalRef(build), Settings(), no_progress).prepared
    assert prefill_against_decode(prepared, Settings(), no_progress)[1] < 0.03
    monkeypatch.setattr(axengine.InferenceSession, "run", without_the_cache_in_prefill)
    assert prefill_against_decode(prepared, Settings(), no_progress)[1] > 0.25


def test_memory_that_did_not_come_back_gets_a_fix():
    check = npu_checks.check_memory_returned(
        *(device_memory.ChipMemory(free * 10**6, 10**9) for free in (900, 300, 880))
    )
    assert check.found == "the model took 600 MB; 20 MB was not given back" and "reboot" in check.fix


def test_the_groups_of_a_build_that_is_refused_are_still_listed(build):
    edit_json(build / "llama_p128_l0_together.axmodel", extra_inputs=["mystery"])
    seen = []
    with double_installed(), pytest.raises(WorkbenchError, match="mystery"):
        for check in doctor.try_model(Settings(model=str(build))):
            seen.append(check.found)
    assert sum("mystery bfloat16" in line for line in seen) == 3


def test_a_server_is_tried_without_showing_its_password():
    with scripted_server() as server:
        checks = list(doctor.try_model(Settings(model=server.url.replace("//", "//me:hunter2@"))))
    assert doctor.Check("Reply", "Hi") in checks
    assert "hunter2" not in str(checks)


def test_a_build_that_leaves_an_arm_feature_unused_gets_a_fix(tmp_path):
    (tmp_path / "cpuinfo").write_text("processor\t: 0\nFeatures\t: fp asimd evtstrm fphp asimdhp asimddp\n")
    features = doctor.cpu_features(tmp_path / "cpuinfo")
    build = {"version": "0.3.38", "features": "CPU : NEON = 1 | ARM_FMA = 1 | FP16_VA = 1", "gpu_offload": False}
    assert "does not use asimddp." in doctor.check_llama_build(build, features).fix
    assert not doctor.check_llama_build({**build, "features": build["features"] + " | DOTPROD = 1"}, features).fix


def test_an_x86_build_is_compared_with_the_cpu_both_ways(tmp_path):
    (tmp_path / "cpuinfo").write_text("flags\t\t: fpu sse2 avx f16c fma avx2 bmi2 avx_vnni\n")
    features = doctor.cpu_features(tmp_path / "cpuinfo")

    def fix(*more):
        switches = " | ".join(f"{name} = 1" for name in ("SSE3", "AVX", "AVX2", "F16C", "FMA", "BMI2", *more))
        return doctor.check_llama_build({"version": "0.3.38", "features": switches, "gpu_offload": False}, features).fix

    assert "does not use avx_vnni." in fix()
    assert not fix("AVX_VNNI")
    assert "lacks avx512f," in fix("AVX_VNNI", "AVX512")


def test_missing_extras_too_many_threads_and_an_unusable_cache_each_get_a_fix(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(doctor, "_version", lambda name: None)
    settings = Settings(threads=512, cache_dir=str(tmp_path / "file" / "cache"))
    fixes = {check.name: check.fix for check in doctor.check_machine(settings)}
    assert "make install" in fixes["llama.cpp"] and "make install" in fixes["Extra 'torch'"]
    assert "Lower the threads" in fixes["Threads"]
    assert "WORKBENCH_CACHE_DIR" in fixes["Cache folder"]


def test_an_embedding_package_is_tried_on_three_texts(random_llama, tmp_path, double):
    package = write_embedding_package(tmp_path, random_llama, {"output_norm": 64})
    checks = {check.name: check.found for check in doctor.try_model(Settings(model=str(package)))}
    assert checks["Vectors"].startswith("64 values") and "Prefill" not in checks


def test_a_hybrid_vision_package_gets_every_check(tiny_layout, tmp_path, double):
    package = write_package(tmp_path, tiny_layout("qwen3_5")[0])
    checks = {check.name: check for check in doctor.try_model(Settings(model=str(package)))}
    assert not checks["Prefill"].fix and not checks["Asked again"].fix
    assert "should be red" in checks["Red above blue"].fix  # a random model knows no colours
