"""Assembles the tabs into one Gradio page, in one language."""

from collections.abc import Callable, Collection
from html import escape
from typing import Any

import gradio as gr

from workbench.chat.service import ChatService
from workbench.core.policy import Policy
from workbench.models.hub import Hub
from workbench.settings import Settings
from workbench.tokens.library import Library
from workbench.web import widgets
from workbench.web.downloads import Downloads
from workbench.web.i18n import Translator
from workbench.web.jobs import JobGroup
from workbench.web.links import Links
from workbench.web.page import Page
from workbench.web.tabs import chat as chat_tab
from workbench.web.tabs import compare, inspect, load_test, tokens, traces

_BUILDERS = {
    "chat": chat_tab.build,
    "tokens": tokens.build,
    "inspect": inspect.build,
    "compare": compare.build,
    "traces": traces.build,
}
TABS = tuple(_BUILDERS)

# A chart is clipped if the window changed size while its tab was hidden.
_REFIT_CHARTS = "() => { setTimeout(() => window.dispatchEvent(new Event('resize')), 50); }"


def page_maker(settings: Settings, chat: ChatService, downloads: Downloads) -> Callable[[str], Page]:
    """Makes an empty page for a language. All of its pages share their services, limits and caches."""
    policy, hub, tokenizers = Policy(settings), Hub.from_settings(settings), Library(settings)
    job_groups: dict[str, JobGroup] = {}

    def make_page(language: str) -> Page:
        blocks = gr.Blocks(title=settings.title, analytics_enabled=False)
        return Page(blocks, Translator(language), settings, policy, hub, chat, downloads, tokenizers, job_groups)

    return make_page


def build_interface(page: Page, tabs: Collection[str] = TABS) -> gr.Blocks:
    t = page.t
    labels = {"chat": t("Chat"), "tokens": t("Tokens"), "inspect": t("Inspect"), "traces": t("Traces")}
    if page.policy.is_local:  # elsewhere the tab is not built, so the server has none of its handlers
        labels["compare"] = t("Compare")
    with page.blocks:
        widgets.html(f"<h1>{escape(page.settings.title)}</h1>", elem_id="title")
        built: dict[str, Any] = {}
        with gr.Tabs(elem_id="tabs") as strip:
            for name in filter(labels.__contains__, tabs):
                with gr.Tab(labels[name], id=name) as tab:
                    built[name] = _BUILDERS[name](page, tab)
                    if name == "traces":
                        load_test.build(page, built[name])
                tab.select(None, js=_REFIT_CHARTS)
        if set(tabs) == set(TABS):
            links = Links(page, strip, built["chat"])
            links.to_tokens(built["tokens"])
            links.to_inspect(built["inspect"])
            links.to_traces(built["traces"])
            links.from_inspect(built["inspect"])
            if "compare" in built:
                links.to_compare(built["inspect"], built["compare"])
                links.from_comparison(built["compare"])
    return page.blocks
