"""The key, the Host and Origin checks, and the limit on a request's size."""

import http.client

import httpx
import pytest
from gradio_client import Client

from tests.engines.scripted_engine import plug_in
from tests.support import wait_until
from workbench.errors import WorkbenchError
from workbench.settings import Settings
from workbench.web import server as web_server

pytestmark = pytest.mark.slow

KEY = "open-sesame"
BEARER = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def keyed(serve):
    settings = {"api_key": KEY, "language": "auto", "max_request_bytes": 20_000, "allowed_hosts": ("board.test",)}
    with serve(tabs=["chat", "traces"], **settings) as server:
        plug_in(server.chat)
        yield server


@pytest.fixture
def web(keyed):
    with httpx.Client(base_url=keyed.url, timeout=60) as client:
        yield client


def test_every_route_but_health_wants_the_key(web):
    documented = web.get("/openapi.json", headers=BEARER).json()["paths"]
    page = ["/", "/config", "/theme.css", "/gradio_api/info", "/gradio_api/queue/join", "/gradio_api/upload"]
    paths = {*documented, *page, *(f"/zh{path}" for path in page), "/openapi.json", "/downloads/x", "/health/", "/nope"}
    assert {"/generate", "/trace", "/v1/chat/completions"} <= paths
    assert {path for path in paths for verb in ("GET", "POST") if web.request(verb, path).status_code != 401} == {
        "/health"
    }


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (BEARER, 200),
        ({"Authorization": f"bearer {KEY}"}, 200),
        ({"X-Api-Key": KEY}, 200),
        ({"Authorization": f"Bearer {KEY[:-1]}"}, 401),
        ({"Authorization": "Bearer"}, 401),
        ({"Authorization": "Bearer 钥匙".encode()}, 401),
    ],
)
def test_only_the_whole_key_passes(web, headers, status):
    assert web.get("/v1/models", headers=headers).status_code == status


def test_logging_in_gives_a_cookie_that_is_not_the_key(web):
    assert web.post("/login", data={"password": "guess"}).status_code == 401
    assert web.get("/config").status_code == 401
    cookie = web.post("/login", data={"password": KEY}).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert KEY not in cookie
    assert web.get("/config").status_code == 200


def test_gradio_client_needs_the_key_too(keyed):
    with pytest.raises(ValueError, match="log"):
        Client(keyed.url, verbose=False, analytics_enabled=False)
    client = Client(keyed.url, auth=("anyone", KEY), verbose=False, analytics_enabled=False)
    assert "Healthy server" in str(client.predict(api_name="/example_healthy"))
    client.close()


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "board.test"}, 200),
        ({"Host": "rebound.test"}, 403),
        ({"Host": "127.0.0.1.rebound.test"}, 403),
        ({"Host": "["}, 403),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8001"}, 403),
        ({"Origin": "https://foreign.test"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_foreign_page_cannot_drive_a_server_on_loopback(web, headers, status):
    assert web.post("/generate", json={"prompt": "say:hi"}, headers=BEARER | headers).status_code == status
    assert web.get("/config", headers=BEARER | headers).status_code == status


def test_the_page_may_ask_no_other_host_and_cannot_be_framed(web):
    policy = web.get("/", headers=BEARER).headers["content-security-policy"]
    assert policy.startswith("default-src 'self' ")
    assert "frame-ancestors 'self'" in policy


@pytest.mark.parametrize(
    ("path", "limit"), [("/generate", "20 kB"), ("/gradio_api/queue/join", "20 kB"), ("/gradio_api/upload", "64 GB")]
)
def test_a_body_past_its_limit_is_refused_before_it_is_sent(keyed, path, limit):
    connection = http.client.HTTPConnection(keyed.url.removeprefix("http://"), timeout=60)
    connection.request("POST", path, headers=BEARER | {"Content-Length": str(10**11)})
    answer = connection.getresponse()
    assert (answer.status, limit in answer.read().decode()) == (413, True)
    connection.close()


@pytest.mark.parametrize("path", ["/generate", "/gradio_api/upload"])
def test_a_body_of_no_stated_length_gets_no_further(web, path):
    assert web.post(path, content=iter([b" " * 10_000] * 3), headers=BEARER).status_code == 413


def test_health_names_no_folder_to_those_without_the_key(serve, tmp_path):
    with serve(tabs=[], api_key=KEY, model=str(tmp_path / "secret plans" / "gone.gguf")) as server:
        wait_until(lambda: server.chat.status.error)
        health = httpx.get(f"{server.url}/health").text
    assert "at gone.gguf" in health
    assert "/" not in health.replace("owner/name", "")


def test_the_local_profile_off_loopback_does_not_start_without_a_key():
    with pytest.raises(WorkbenchError, match="needs a key"):
        web_server.serve(Settings(host="0.0.0.0", profile="local"))
