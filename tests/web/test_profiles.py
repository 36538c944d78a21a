"""Each cell of the profiles' table, by calling the page's handlers directly as a stranger could."""

import gzip
import json
import re
import struct
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import numpy as np
import pytest
from gradio_client import Client
from safetensors.numpy import save

from benchmarks.visitor import Visitor, as_file
from tests.engines.scripted_engine import plug_in
from tests.mock_hub import running_hub
from tests.support import wait_until
from tests.traces.fixtures import STEP_LOG

pytestmark = pytest.mark.slow

WEIGHTS = save({"private.weight": np.ones((4, 4), np.float32)})
UPLOAD_BOXES = {
    "tokens-upload": "change",
    "inspect-upload": "upload",
    "traces-upload": "upload",
}
CHAT = "/page/en/chat"
LOCAL_ONLY = "only in the local profile"
ONLY_LISTED = "only the models that its operator listed"


@dataclass
class Site:
    server: object
    web: httpx.Client
    config: dict
    client: Client

    def arrive(self):
        return Visitor(self.web, self.config)


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    """A folder of the server: a model that the operator lists, and one that they do not."""
    folder = tmp_path_factory.mktemp("operator")
    (folder / "listed.safetensors").write_bytes(save({"listed.weight": np.ones((4, 4), np.float32)}))
    (folder / "private.safetensors").write_bytes(WEIGHTS)
    return folder


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    """The Hub, and also the server at the address that a visitor chooses."""
    with running_hub(tmp_path_factory.mktemp("home")) as mock:
        mock.repos["someone/model"] = {"model.safetensors": WEIGHTS}
        mock.url = f"http://127.0.0.1:{mock.server_port}"
        yield mock


@contextmanager
def site_of(serve, disk, profile, **settings):
    with (
        serve(profile=profile, models=(str(disk / "listed.safetensors"),), **settings) as server,
        httpx.Client(base_url=server.url, timeout=120) as web,
    ):
        client = Client(server.url, verbose=False, analytics_enabled=False)
        yield Site(server, web, web.get("/config").json(), client)
        client.close()


@pytest.fixture(scope="module")
def public(serve, disk, hub):
    with site_of(serve, disk, "public", max_unpacked_bytes=100_000) as site:
        plug_in(site.server.chat)
        yield site


@pytest.fixture(scope="module")
def kiosk(serve, disk, hub):
    with site_of(serve, disk, "kiosk") as site:
        plug_in(site.server.chat)
        yield site


@pytest.fixture(scope="module")
def local(serve, disk, hub):
    with site_of(serve, disk, "local") as site:
        yield site


@pytest.fixture(params=["public", "kiosk"])
def shared(request, hub):
    site = request.getfixturevalue(request.param)
    hub.requests.clear()
    return site


def inspect(visitor, ref):
    said = visitor.trigger("inspect-open", "click", {"inspect-ref": str(ref)})
    return said + visitor.trigger("inspect-filter", "change")


def open_trace(visitor, path):
    return visitor.trigger("traces-path", "submit", {"traces-path": str(path)})


def with_file(visitor, box, file):
    return visitor.trigger(box, UPLOAD_BOXES[box], {box: [file]})


def elements(site):
    return {component["props"].get("elem_id") for component in site.config["components"]}


def test_local_opens_the_paths_and_addresses_that_its_user_names(local, disk, hub):
    assert "private.weight" in inspect(local.arrive(), disk / "private.safetensors")
    assert f"<h2>{STEP_LOG.name}" in open_trace(local.arrive(), STEP_LOG)
    local.arrive().trigger("chat-load", "click", {"chat-model": f"{hub.url}/v1"})
    assert ("GET", "/v1/models") in hub.requests
    assert "compare-start" in elements(local)


def test_no_path_or_address_of_a_visitor_is_opened(shared, disk, hub):
    private, visitor = disk / "private.safetensors", shared.arrive()
    refs = [str(private), f' "{private}"', f"file://{private}", f"a/b/../../..{private}", f"a/b/{private}", "~", "."]
    for ref in (*refs, f"{hub.url}/someone/model", f"{hub.url}/v1"):
        assert re.search("opens no paths|is not a hub id|operator listed", inspect(visitor, ref)), ref
        counted = visitor.trigger("tokens-text", "change", {"tokens-model": ref})
        assert re.search("opens no paths|is not a hub id|operator listed", counted), ref
        assert ONLY_LISTED in visitor.trigger("inspect-measure", "click", {"inspect-against": ref})
        assert LOCAL_ONLY in open_trace(visitor, ref)
        assert ONLY_LISTED in visitor.trigger("chat-load", "click", {"chat-model": ref})
    assert hub.requests == []


def test_the_answer_does_not_tell_which_paths_exist(shared, disk):
    assert inspect(shared.arrive(), disk / "private.safetensors") == inspect(shared.arrive(), disk / "none.safetensors")


@pytest.mark.parametrize("box", UPLOAD_BOXES)
def test_a_path_or_an_address_cannot_pass_for_an_upload(shared, hub, box):
    for path in (str(STEP_LOG), f"{hub.url}/someone/model/resolve/main/model.safetensors"):
        with pytest.raises(httpx.HTTPStatusError, match="403"):
            with_file(shared.arrive(), box, as_file(path))
        for route in ("file=", "proxy=", "file/"):
            assert shared.web.get(f"/gradio_api/{route}{path}").status_code == 403
    assert hub.requests == []


def test_a_listed_model_opens_without_showing_where_it_lies(shared, disk):
    said = inspect(shared.arrive(), disk / "listed.safetensors") + shared.web.get(f"{CHAT}/model").text
    assert "listed.weight" in said
    assert str(disk) not in said + json.dumps(shared.config) + shared.web.get("/gradio_api/info").text


def test_the_model_cannot_be_switched_beyond_the_list_or_unloaded(shared):
    visitor = shared.arrive()
    assert ONLY_LISTED in visitor.trigger("chat-load", "click", {"chat-model": "someone/model"})
    assert LOCAL_ONLY in visitor.trigger("chat-remote-model", "input", {"chat-remote-model": "other"})
    assert LOCAL_ONLY in visitor.trigger("chat-unload", "click")
    assert shared.web.post("/v1/completions", json={"model": "someone/model", "prompt": "a"}).status_code == 404
    assert shared.server.chat.info.model == "scripted"


def test_the_local_only_features_have_no_handlers(shared):
    assert not elements(shared) & {"runs-list", "quantize-start", "compare-start", "classify-start", "load-test-run"}


def test_public_reads_a_hub_model_s_headers_and_not_its_weights(public):
    visitor = public.arrive()
    assert "private.weight" in inspect(visitor, "someone/model")
    assert "only the headers" in visitor.trigger("inspect-scan", "click")


def test_a_kiosk_looks_nothing_up_and_takes_no_upload(kiosk, hub):
    hub.requests.clear()
    assert ONLY_LISTED in inspect(kiosk.arrive(), "someone/model")
    kiosk.arrive().trigger("tokens-text", "change", {"tokens-model": "HuggingFaceTB/SmolVLM-256M-Instruct"})
    assert hub.requests == []
    assert kiosk.web.post("/gradio_api/upload", files={"files": ("a", b"a")}).status_code == 403
    assert "Healthy server" in str(kiosk.client.predict(api_name="/example_healthy"))


def test_an_upload_is_its_visitor_s_alone(public):
    owner = public.arrive()
    file = owner.upload("mine.jsonl", STEP_LOG.read_bytes())
    assert "<h2>mine.jsonl" in with_file(owner, "traces-upload", file)
    for box in UPLOAD_BOXES:
        with pytest.raises(httpx.HTTPStatusError, match="403"):
            with_file(public.arrive(), box, file)
    assert public.web.get(f"/gradio_api/file={file['path']}").status_code == 403


def test_an_uploaded_index_cannot_lead_out_of_the_upload(public, disk):
    visitor, private = public.arrive(), str(disk / "private.safetensors")
    for shard in (private, "../" * 12 + private[1:]):
        index = json.dumps({"weight_map": {"private.weight": shard}}).encode()
        said = with_file(visitor, "inspect-upload", visitor.upload("model.safetensors.index.json", index))
        assert "F32" not in said + visitor.trigger("inspect-filter", "change")


def test_a_conversation_and_a_reply_are_their_visitor_s_alone(public, capfd, caplog):
    asked = [{"role": "user", "content": "say:marmalade"}]
    assert "marmalade" in public.web.post(f"{CHAT}/import", json=asked).text

    route, own, other = f"{CHAT}/reply", {"Reply-Key": "a" * 32}, {"Reply-Key": "b" * 32}
    public.web.post(route, json=asked, headers=own)
    assert public.web.delete(route, headers=other).json() == {"unknown": True}
    wait_until(lambda: public.web.get(route, headers=own).json()["message"]["content"] == "marmalade")
    public.web.post(route, json=[{"role": "user", "content": "say:jam"}], headers=other)
    wait_until(lambda: public.web.get(route, headers=other).json()["message"]["content"] == "jam")
    assert "marmalade" not in public.web.get(route, headers=other).text
    assert public.web.get(route, headers={"Reply-Key": "short"}).status_code == 400
    assert "marmalade" not in public.web.get("/trace").text + "".join(capfd.readouterr()) + caplog.text


@pytest.mark.parametrize(
    ("box", "name", "content", "limit"),
    [
        ("traces-upload", "log.gz", gzip.compress(b"\n" * 1_000_000), "100 kB"),
        ("inspect-upload", "model.safetensors", struct.pack("<Q", 101_000_000) + b'{"a":', "100 MB"),
    ],
    ids=["trace", "header"],
)
def test_a_file_past_a_limit_is_refused_by_name(public, box, name, content, limit):
    visitor = public.arrive()
    file = visitor.upload(name, content)
    said = with_file(visitor, box, file)
    assert limit in said
    assert str(Path(file["path"]).parent) not in said


def test_a_conversation_past_the_limit_is_refused_by_name(public):
    assert "4 MB" in public.web.post(f"{CHAT}/import", content=b" " * 4_000_001).text


def test_a_call_cannot_skip_the_queue(public):
    assert public.web.post("/gradio_api/run/example_healthy", json={"data": []}).status_code == 404


def test_a_model_that_fails_to_load_does_not_give_away_its_folder(serve, disk):
    with serve(tabs=["chat"], profile="public", model=str(disk / "gone.gguf")) as server:
        wait_until(lambda: server.chat.status.error)
        answers = [httpx.get(f"{server.url}/health"), httpx.post(f"{server.url}/generate", json={"prompt": "a"})]
        said = [answer.text for answer in (*answers, httpx.get(f"{server.url}{CHAT}/model"))]
    assert [("gone.gguf" in text, str(disk) in text) for text in said] == [(True, False)] * 3
