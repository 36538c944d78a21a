"""Other sites' pages may call the routes only if the operator lists them."""

import httpx
import pytest

from workbench.errors import WorkbenchError
from workbench.settings import load_settings
from workbench.web.cors import ListedOrigins

SITE = "https://app.example"
BEARER = {"Authorization": "Bearer key"}
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-stainless-os"}


@pytest.fixture(scope="module")
def web(serve):
    with (
        serve(tabs=[], api_key="key", cors_origins=("https://App.example:443/",)) as server,
        httpx.Client(base_url=server.url) as client,
    ):
        yield client


def test_a_preflight_needs_no_key_and_the_call_still_does(web):
    preflight = web.options("/v1/chat/completions", headers={"Origin": SITE, **PREFLIGHT})
    assert "authorization" in preflight.headers["access-control-allow-headers"]
    assert "access-control-allow-credentials" not in preflight.headers
    answers = [preflight, *(web.get("/v1/models", headers={"Origin": SITE, **key}) for key in (BEARER, {}))]
    assert [answer.status_code for answer in answers] == [200, 200, 401]
    assert {answer.headers["access-control-allow-origin"] for answer in answers} == {SITE}


@pytest.mark.parametrize(
    ("origin", "path"),
    [("http://app.example", "/v1/models"), (f"{SITE}.test", "/v1/models"), (SITE, "/config"), (SITE, "/")],
)
def test_other_sites_and_the_page_stay_closed(web, origin, path):
    for method in ("GET", "OPTIONS"):
        answer = web.request(method, path, headers={"Origin": origin, **BEARER, **PREFLIGHT})
        assert (answer.status_code, answer.headers.get("access-control-allow-origin")) == (403, None)


def test_no_site_is_listed_by_default_and_a_star_lists_all():
    call = {"path": "/generate", "headers": [(b"origin", SITE.encode())]}
    assert not ListedOrigins(load_settings(environ={})).may_call(call)
    assert ListedOrigins(load_settings(environ={"WORKBENCH_CORS_ORIGINS": "http://a, *"})).may_call(call)


@pytest.mark.parametrize("origin", ["localhost:3000", "https://app.example/chat", "https://*.example"])
def test_what_could_never_match_is_refused(origin):
    with pytest.raises(WorkbenchError, match="not an origin"):
        ListedOrigins(load_settings({"cors_origins": [origin]}, environ={}))
