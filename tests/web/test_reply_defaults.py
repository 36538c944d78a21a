"""The operator's defaults, as a scripted server behind the workbench receives them."""

from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient

from tests.engines.remote.scripted import delta, scripted_server, usage
from workbench.chat.service import ChatService
from workbench.settings import load_settings
from workbench.web.routes_only import create_routes_app

pytestmark = pytest.mark.slow
SCHEMA = '{"type": "object", "required": ["exhibit"]}'
HI = [{"role": "user", "content": "Hi"}]


@contextmanager
def routes(folder, text):
    (folder / "answer.json").write_text(SCHEMA)
    (folder / "mine.yaml").write_text(text)
    with scripted_server() as model:
        model.answer = lambda exchange: exchange.finish_with(
            delta(content='{"exhibit": 1}'), delta("stop"), usage(9, 2)
        )
        with ChatService(load_settings({"model": f"{model.url}/v1"}, folder / "mine.yaml", {})) as chat:
            chat.load()
            client = TestClient(create_routes_app(chat), base_url="http://127.0.0.1")

            def passed_on(path, **body):
                assert client.post(path, json=body).status_code == 200
                return model.seen[-1].body

            yield passed_on


def test_defaults_fill_what_a_request_leaves_open(tmp_path):
    with routes(tmp_path, "temperature: 0\nmax_tokens: 50\nreply_schema: answer.json\n") as passed_on:
        for path, body in (("/v1/chat/completions", {"messages": HI}), ("/generate", {"prompt": "Hi"})):
            sent = passed_on(path, **body)
            assert (sent["temperature"], sent["max_tokens"]) == (0, 50)
            assert sent["response_format"]["json_schema"]["schema"]["required"] == ["exhibit"]
            sent = passed_on(path, **body, temperature=0.6, max_tokens=9, response_format={"type": "text"})
            assert (sent["temperature"], sent["max_tokens"], sent.get("response_format")) == (0.6, 9, None)
        assert sent["top_p"] == 0.9  # /generate keeps its own default where the operator has none
        assert "response_format" in passed_on("/v1/responses", input="Hi")
        assert "response_format" not in passed_on("/v1/responses", input="Hi", text={"format": {"type": "text"}})
        assert "response_format" not in passed_on("/v1/completions", prompt="Once upon")
