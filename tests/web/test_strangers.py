"""Proxies, guessed keys and the operator's token."""

import asyncio

import httpx
import pytest
from fastapi import FastAPI

from tests.mock_hub import TOKEN, running_hub
from workbench.core.policy import Policy
from workbench.models.access import look_up
from workbench.models.fetch import fetch_tokenizer
from workbench.models.hub import Hub, HubError
from workbench.models.locate import locate
from workbench.settings import Settings
from workbench.web import key_attempts
from workbench.web.guard import Guard


def statuses(settings, *headers, client="127.0.0.1", guard=None):
    async def ask():
        transport = httpx.ASGITransport(guard or Guard(FastAPI(), settings), client=(client, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as web:
            return [(await web.get("/openapi.json", headers=one)).status_code for one in headers]

    return asyncio.run(ask())


def test_with_allowed_hosts_and_no_key_visitors_get_the_public_profile():
    assert Settings(allowed_hosts=("a.test",)).active_profile == "public"
    assert Settings(allowed_hosts=("a.test",), api_key="k").active_profile == "local"


@pytest.mark.parametrize(
    "header",
    [
        {"X-Forwarded-For": "192.0.2.1"},
        {"Forwarded": "for=192.0.2.1"},
        {"X-Real-IP": "192.0.2.1"},
        {"Via": "1.1 a"},
        {"Host": "a.test"},
    ],
    ids=str,
)
def test_local_with_no_key_serves_only_direct_requests(header):
    local = {"profile": "local", "allowed_hosts": ("a.test",)}
    assert statuses(Settings(**local), {}, header) == [200, 403]
    assert statuses(Settings(**local, api_key="k"), header | {"X-Api-Key": "k"}) == [200]
    assert statuses(Settings(allowed_hosts=("a.test",)), header) == [200]


def test_wrong_keys_make_their_address_wait_and_the_right_key_still_gets_in(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(key_attempts, "asyncio", type("Clock", (), {"sleep": sleep}))
    settings, right = Settings(api_key="right"), {"X-Api-Key": "right"}
    guard = Guard(FastAPI(), settings)
    assert statuses(settings, *[{"X-Api-Key": "stale"}] * 9, right, guard=guard) == [401] * 9 + [200]
    assert waits == []
    guesses = [
        {"X-Api-Key": "a"},
        {"Authorization": "Bearer b"},
        *({"Cookie": f"workbench-7860={n}"} for n in range(4)),
    ]
    assert statuses(settings, *guesses, right, guard=guard) == [401] * 6 + [200]
    assert len(waits) == 3
    assert min(waits) >= 1
    assert (statuses(settings, right, guard=guard, client="192.0.2.1"), len(waits)) == ([200], 3)


def test_a_visitors_reference_gets_neither_the_token_nor_what_it_fetched(tmp_path, monkeypatch):
    with running_hub(tmp_path) as mock:
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        mock.repos["me/secret"], mock.gated = {"tokenizer.json": b"{}"}, {"me/secret"}
        operators = Settings(profile="public", model="me/secret", cache_dir=str(tmp_path))
        ref, hub = look_up("me/secret", Policy(operators)), Hub.from_settings(operators)
        assert (fetch_tokenizer(locate(ref, hub, need_weights=False)) / "tokenizer.json").is_file()

        ref = look_up("me/secret", Policy(Settings(profile="public", model="me/other")))
        assert hub.cached(ref, "tokenizer.json") is None
        for read in (
            lambda: hub.list_files(ref),
            lambda: hub.read_range(ref, "tokenizer.json", 0, 1),
            lambda: hub.fetch(ref, ["tokenizer.json"]),
        ):
            with pytest.raises(HubError, match="not a public model"):
                read()
