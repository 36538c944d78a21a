import pytest

from tests.chat.engines.axera.builds import GROUPS, double_installed, edit_json, write_build, write_random_llama
from tests.chat.engines.remote.scripted import scripted_server
from workbench.cli.main import run
from workbench.deploy import doctor
from workbench.errors import WorkbenchError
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


def test_an_axera_model_lists_every_group_and_generates(build, capsys):
    with double_installed():
        assert run(["doctor", "--model", str(build)]) == 0
    report = capsys.readouterr().out
    assert "providers: chip" in report
    for mask in ("[1, 1, 448]", "[1, 128, 128]", "[1, 128, 384]"):
        assert f"mask bfloat16{mask}" in report
    assert "output bfloat16[1, 1, 512]" in report
    assert "on axera, context 447" in report
    assert "16 generated tokens" in report
    assert "[INFO]" not in report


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


def test_missing_extras_too_many_threads_and_an_unusable_cache_each_get_a_fix(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(doctor, "_version", lambda name: None)
    settings = Settings(threads=512, cache_dir=str(tmp_path / "file" / "cache"))
    fixes = {check.name: check.fix for check in doctor.check_machine(settings)}
    assert "make install" in fixes["llama.cpp"] and "make install" in fixes["Extra 'torch'"]
    assert "Lower the threads" in fixes["Threads"]
    assert "WORKBENCH_CACHE_DIR" in fixes["Cache folder"]
