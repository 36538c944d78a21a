"""A gradio_client program, written against the first release's calls and the order of their arguments."""

import json

from gradio_client import Client

from tests.engines.scripted_engine import plug_in


def test_send_retry_and_clear_take_and_give_what_they_did(serve):
    with serve(tabs=["chat"]) as server:
        plug_in(server.chat)
        client = Client(server.url, verbose=False, analytics_enabled=False)

        def call(name, message="", max_tokens=""):
            sampling = (0.6, 0.9, 0, 0, 1.0, max_tokens, "", True)
            history, _live, stored, _box, notice, _meter, state = client.predict(
                "", message, "Be brief.", *sampling, api_name=name
            )
            assert "scripted" in state
            return history, [entry["content"] for entry in json.loads(stored)["messages"]], str(notice)

        history, messages, _ = call("/send", "say:**hello**")
        assert ("<strong>hello</strong>" in history, messages) == (True, ["say:**hello**", "**hello**"])
        assert call("/retry", max_tokens="3")[1] == ["say:**hello**", "**h"]
        assert "whole number" in call("/send", "say:no", max_tokens="many")[2]
        client.predict(api_name="/stop")
        assert call("/clear")[1] == []
        client.close()
