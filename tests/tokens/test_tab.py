"""What the tab offers to the others, without a browser."""

import gradio as gr
import pytest

from workbench.chat.service import ChatService
from workbench.errors import NotAllowedError
from workbench.models.choices import operator_files
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest
from workbench.settings import Settings
from workbench.web.downloads import Downloads
from workbench.web.interface import page_maker
from workbench.web.tabs.tokens import build
from workbench.web.tabs.tokens.models import Models

pytestmark = pytest.mark.slow


def page_for(chat, settings):
    return page_maker(settings, chat, Downloads())("en")


def test_a_conversation_from_chat_costs_what_the_engine_counts(small_gguf):
    settings = Settings(profile="public", model=str(small_gguf), threads=1, context=256)
    turns = [Turn("user", " Hi\n[user]\n歪 12\n"), Turn("assistant", "Hello."), Turn("user", "Bye")]
    with ChatService(settings) as chat:
        page = page_for(chat, settings)
        with page.blocks, gr.Tab() as holder:
            tab = build(page, holder)

        def shown():
            values = tab.show_conversation([{"role": turn.role, "content": turn.content} for turn in turns], None, ())
            assert set(values) <= set(tab.outputs)
            return str(list(values.values()))

        assert "No model is loaded in Chat yet" in shown()
        chat.load(str(small_gguf))
        *_, final = chat.submit(ChatRequest(messages=tuple(turns), max_tokens=1))
        assert f"<b>{final.prompt_tokens}</b> tokens, exact" in shown()
        assert "of the context of 256" in shown()


def test_a_kiosk_opens_only_what_it_offers_and_shows_no_paths(tmp_path):
    page = page_for(None, Settings(profile="kiosk", model=str(tmp_path / "own.gguf")))
    models = Models(page)
    assert operator_files(page.policy) == ["own.gguf"]
    for name in (str(tmp_path), "acme/other"):
        with pytest.raises(NotAllowedError):
            models.open(name)
