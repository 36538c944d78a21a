import time

import pytest

from tests.mock_hub import TOKEN, hub_environment, running_hub
from tests.support import free_port
from workbench.errors import LimitError, WorkbenchError
from workbench.models.hub import Hub, HubError, MissingFileError
from workbench.models.refs import HubRef, parse_ref

REF = HubRef("acme/tiny")
WEIGHTS = bytes(range(256)) * 40


@pytest.fixture
def server(tmp_path):
    with running_hub(tmp_path) as hub:
        hub.repos[REF.repo] = {"config.json": b"{}", "onnx/weights.bin": WEIGHTS, "empty": b""}
        yield hub


def test_files_are_listed_and_fetched_with_progress(server):
    assert Hub().list_files(REF) == ["config.json", "empty", "onnx/weights.bin"]
    updates = []
    folder = Hub().fetch(REF, ["onnx/weights.bin"], progress=updates.append)
    assert (folder / "onnx/weights.bin").read_bytes() == WEIGHTS
    assert (updates[-1].done, updates[-1].total) == (len(WEIGHTS), len(WEIGHTS))


def test_a_second_fetch_asks_nothing(server):
    first = Hub().fetch(REF, ["config.json"], optional=["empty", "absent.json"])
    server.requests.clear()
    assert Hub().fetch(REF, ["config.json"], optional=["empty"]) == first
    assert server.requests == []


def test_a_missing_file_and_an_unknown_repository_are_told_apart(server):
    with pytest.raises(MissingFileError, match="acme/tiny has no file called absent"):
        Hub().fetch(REF, ["absent"])
    with pytest.raises(HubError, match="no model called acme/typo"):
        Hub().fetch(HubRef("acme/typo"), ["config.json"])
    with pytest.raises(HubError, match="no model called acme/typo"):
        Hub().list_files(HubRef("acme/typo"))


def test_a_gated_repository_opens_with_hf_token(server, monkeypatch):
    server.gated.add(REF.repo)
    with pytest.raises(HubError, match=r"gated.*HF_TOKEN"):
        Hub().fetch(REF, ["config.json"])
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert Hub().read_range(REF, "onnx/weights.bin", 0, 2)[0] == WEIGHTS[:2]
    assert (Hub().fetch(REF, ["config.json"]) / "config.json").is_file()


def test_with_no_network_the_cache_serves_and_the_rest_is_explained(server):
    folder = Hub().fetch(REF, ["config.json"])
    with hub_environment(HF_ENDPOINT=f"http://127.0.0.1:{free_port()}"):
        assert Hub().fetch(REF, ["config.json"], optional=["empty"]) == folder
        assert Hub().list_files(REF) == ["config.json"]
        with pytest.raises(HubError, match="Cannot reach the hub"):
            Hub().fetch(REF, ["empty"])
    assert (Hub().fetch(REF, [], optional=["empty"]) / "empty").is_file(), "an outage was taken for an absence"


def test_offline_mode_asks_nothing(server):
    with hub_environment(HF_HUB_OFFLINE=1), pytest.raises(HubError, match="look-ups are off"):
        Hub().fetch(REF, ["config.json"])
    with pytest.raises(HubError, match="look-ups are off"):
        Hub(offline=True).read_range(REF, "config.json", 0, 1)
    assert server.requests == []


def test_an_interrupted_download_is_never_taken_for_the_file(server, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)  # the client pauses between its retries
    server.cut_off.add("onnx/weights.bin")
    with pytest.raises(HubError):
        Hub().fetch(REF, ["onnx/weights.bin"])
    assert Hub().cached(REF, "onnx/weights.bin") is None
    server.cut_off.clear()
    assert (Hub().fetch(REF, ["onnx/weights.bin"]) / "onnx/weights.bin").read_bytes() == WEIGHTS


def test_range_reads(server):
    assert Hub().read_range(REF, "onnx/weights.bin", 300, 50) == (WEIGHTS[300:350], len(WEIGHTS))
    assert Hub().read_range(REF, "onnx/weights.bin", 10_200, 500) == (WEIGHTS[10_200:], len(WEIGHTS))
    assert Hub().read_range(REF, "empty", 0, 8) == (b"", 0)
    server.serves_ranges = False
    assert Hub().read_range(REF, "config.json", 1, 8) == (b"}", 2)
    with pytest.raises(HubError, match="does not serve parts"):
        Hub().read_range(REF, "onnx/weights.bin", 0, 8)


def test_a_file_past_the_limit_is_refused_before_it_is_downloaded(server):
    with pytest.raises(LimitError, match="limit of 1 kB"):
        Hub(max_file_bytes=1000).fetch(REF, ["onnx/weights.bin"])
    assert server.downloads() == []


def test_a_mirror_is_used_with_no_look_up(server, tmp_path):
    (folder := tmp_path / "mirror" / REF.repo).mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    assert Hub(mirror=tmp_path / "mirror").fetch(REF, ["config.json"], optional=["absent"]) == folder
    assert server.requests == []


def test_a_reference_cannot_name_a_file_outside_the_cache(server, tmp_path):
    (tmp_path / "private.json").write_text("{}")
    Hub().fetch(REF, ["config.json"])
    by_path = parse_ref(f"acme/tiny/{tmp_path}/private.json", allow_local=False)
    with pytest.raises(WorkbenchError, match="does not name a file"):
        Hub().read_range(by_path, by_path.path, 0, 2)
    with pytest.raises(WorkbenchError, match="does not name a file"):
        Hub().fetch(HubRef(REF.repo, revision=str(tmp_path)), ["private.json"])
