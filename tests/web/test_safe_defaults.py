"""A public server with the real model, and the faults that only such a server shows."""

import json

import httpx
import jsonschema
import pytest

from tests.support import SMALL_MODEL, free_port, run_workbench, wait_until

GUIDE = "You are the guide of a small maritime museum. Be friendly and exact."
QUESTIONS = ["Tell a short story about a lighthouse.", "Explain why the sea is salty.", "Describe a busy harbour."]


@pytest.fixture(scope="module")
def web(serve, small_gguf):
    with (
        serve(tabs=[], model=SMALL_MODEL, profile="public", system_prompt=GUIDE) as server,
        httpx.Client(base_url=server.url, timeout=120) as client,
    ):
        wait_until(lambda: client.get("/health").status_code == 200)
        yield client


def post(web, *texts, **options):
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return web.post("/v1/chat/completions", json={"messages": messages, "max_tokens": 6, "temperature": 0, **options})


def text_of(response):
    return response.json()["choices"][0]["message"]["content"]


def cached(response):
    return response.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_every_guess_reuses_the_operators_prompt_and_no_more(web):
    secret = "My locker code is 4821. Write a story about it."
    first = post(web, secret)
    assert cached(first) > 15
    assert {cached(post(web, f"My locker code is {guess}")) for guess in (7, 4, 48, 482, 4821)} == {cached(first)}
    assert cached(post(web, secret, text_of(first), "Go on.")) >= first.json()["usage"]["prompt_tokens"]
    for option in ("prompt_cache_key", "cache_salt"):
        counts = [cached(post(web, secret + ending, **{option: option})) for ending in ("!", "?")]
        assert counts[0] == cached(first) < counts[1]


def test_a_seeded_request_gets_the_same_logits_whatever_is_cached(web):
    def logprobs(question):
        response = post(web, "Harbours are busy. " * 40 + question, seed=7, logprobs=True, prompt_cache_key="k")
        return response.json()["choices"][0]["logprobs"], cached(response)

    first = [logprobs(question)[0] for question in QUESTIONS]
    post(web, "Somebody else talks about boats. " * 9)
    again = [logprobs(question) for question in reversed(QUESTIONS)][::-1]
    assert [scores for scores, _ in again] == first
    assert all(reused >= 128 for _, reused in again)
    assert len({text_of(post(web, "Any word?", seed=-1, temperature=2, top_p=1)) for _ in range(3)}) == 3


SCORES = {
    "type": "object",
    "additionalProperties": {"type": "integer", "maximum": 99},
    "minProperties": 3,
    "maxProperties": 3,
}
OPEN = {
    "type": "object",
    "properties": {"open": {"type": "boolean"}},
    "required": ["open"],
    "additionalProperties": False,
}


@pytest.mark.parametrize(
    ("question", "schema"),
    [
        ("The invoice says: due 2027-02-29. Give the due date as JSON.", {"type": "string", "format": "date"}),
        ("Give JSON of scores. Ann has 3. Ann has 4. Bob has 5.", SCORES),
        ("What time is it?", OPEN | {"patternProperties": {"^open$": {"type": "boolean"}}}),
    ],
)
def test_a_finished_reply_has_its_schema(web, question, schema):
    response = post(web, question, json_schema=schema, max_tokens=60)
    assert response.json()["choices"][0]["finish_reason"] == "stop"
    jsonschema.validate(json.loads(text_of(response)), schema, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize("depth", [70, 500, 5000])
def test_deep_json_is_refused_by_its_limit_and_the_model_goes_on(web, depth):
    schema = '{"items":' * depth + "{}" + "}" * depth
    for option in (f'"json_schema": {schema}', f'"tools": [{{"name": "f", "parameters": {schema}}}]'):
        body = f'{{"messages": [{{"role": "user", "content": "Hi"}}], {option}}}'
        response = web.post("/v1/chat/completions", content=body, headers={"Content-Type": "application/json"})
        assert (response.status_code, "64 levels" in response.text) == (400, True)
    assert post(web, "Hi").status_code == 200


@pytest.mark.parametrize(
    "regex", [r"\w" * 50_000, r"(.*a.{40}){200}b", r"(((a{99}){99}){99}){99}(\w*x\w{30}){50}"], ids=len
)
def test_a_format_that_is_too_complex_is_the_requests_fault(web, regex):
    assert post(web, "Hi", regex=regex).status_code in ((400,) if len(regex) > 999 else (200, 400))


@pytest.mark.parametrize("command", ["serve", "bundle"])
def test_a_system_prompt_that_fills_the_context_is_refused(command, small_gguf, tmp_path):
    (config := tmp_path / "settings.yaml").write_text(f"context: 256\npage: false\nsystem_prompt: {'word ' * 250}")
    arguments = ["--port", free_port()] if command == "serve" else [tmp_path / "bundle"]
    done = run_workbench(command, *arguments, "--config", config, "--model", small_gguf)
    assert (done.returncode, "no room to answer in a context of 256" in done.stderr) == (2, True)
    assert not (tmp_path / "bundle").exists()
