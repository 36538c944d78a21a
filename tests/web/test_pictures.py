"""Pictures through the routes and the command line, on a tiny vision model and on a scripted server."""

import json

import httpx
import openai
import pytest

from tests.drawings import data_url, drawing, pictures_in, saved
from tests.engines.remote.scripted import delta, scripted_server, usage
from tests.support import wait_until
from workbench.cli.main import run

WIDE, CELLS = saved(drawing(160, 96), "WEBP"), 5 * 3
SHORT = {"model": "qwen3-vl.gguf", "temperature": 0}


def question(url):
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url, "detail": "auto"}}]}]


@pytest.fixture(scope="module")
def server(serve, tiny_models):
    with serve(tabs=[], model=str(tiny_models["qwen3-vl"].gguf), context=256) as server:
        wait_until(lambda: server.chat.info)
        yield server


@pytest.fixture
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def test_both_protocols_take_a_picture_and_the_trace_shows_its_encoding(server, client, tmp_path, capsys):
    url = data_url(WIDE, "webp")
    bare = client.chat.completions.create(messages=[{"role": "user", "content": ""}], max_tokens=1, **SHORT)
    chunks = list(
        client.chat.completions.create(
            messages=question(url), max_tokens=4, stream=True, stream_options={"include_usage": True}, **SHORT
        )
    )
    given = [{"role": "user", "content": [{"type": "input_image", "image_url": url, "detail": "auto"}]}]
    response = client.responses.create(input=given, max_output_tokens=4, **SHORT)
    count = chunks[-1].usage.prompt_tokens
    assert bare.usage.prompt_tokens + CELLS + 2 == pytest.approx(count, abs=1)  # newlines may merge without it
    assert (response.usage.input_tokens, response.usage.input_tokens_details.cached_tokens) == (count, count - 1)
    assert response.output_text == "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1])

    (tmp_path / "steps.jsonl").write_bytes(httpx.get(f"{server.url}/trace").content)
    assert run(["trace", str(tmp_path / "steps.jsonl"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["encode_steps"] >= 1


def test_no_address_is_fetched_and_a_broken_picture_is_refused(client):
    with scripted_server() as elsewhere:
        for url, reason in ((f"{elsewhere.url}/cat.png", "not a data URL"), (data_url(WIDE[:200]), "is damaged")):
            with pytest.raises(openai.BadRequestError, match=reason):
                client.chat.completions.create(messages=question(url), **SHORT)
            with pytest.raises(openai.BadRequestError, match=reason):
                client.responses.create(
                    input=[{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]
                )
        assert not elsewhere.seen


@pytest.mark.slow
def test_the_command_line_shows_its_pictures_to_a_local_model_or_a_server(tiny_models, tmp_path, capsys):
    (tmp_path / "wide.webp").write_bytes(WIDE)
    model, image = f"--model={tiny_models['qwen3-vl'].gguf}", f"--image={tmp_path / 'wide.webp'}"
    assert run(["chat", "Well?", model, image, image, "--image-tokens=12", "--max-tokens=1", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert run(["tokens", "Well?", model, image, image, "--image-tokens=12", "--chat", "--json"]) == 0
    count = json.loads(capsys.readouterr().out)
    assert (count["total"], count["media"][0]["placeholder_tokens"]) == (answer["prompt_tokens"], 4 * 2)

    with scripted_server() as remote:
        remote.answer = lambda exchange: exchange.finish_with(delta(content="Seen."), delta("stop"), usage(9, 2))
        assert run(["chat", "Well?", f"--model={remote.url}/v1", image]) == 0
        assert pictures_in(remote.seen[-1].body["messages"][0]) == [WIDE]


@pytest.mark.parametrize(("content", "reason"), [(None, "Cannot read a.png"), (b"text", "a.png is damaged")])
def test_a_bad_picture_is_refused_before_the_model_loads(content, reason, tmp_path, capsys):
    if content:
        (tmp_path / "a.png").write_bytes(content)
    assert run(["chat", "Well?", "--model=missing.gguf", f"--image={tmp_path / 'a.png'}"]) == 2
    assert reason in capsys.readouterr().err
