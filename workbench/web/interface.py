"""Assembles the tabs into one Gradio page, in one language."""

from collections.abc import Callable, Collection
from html import escape
from typing import Any

import gradio as gr

from workbench.chat.service import ChatService
from workbench.chat.welcome import logo_url
from workbench.core.detached import DetachedJob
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
from workbench.web.tabs import compare, inspect, load_test, teach, tokens, traces

_BUILDERS = {
    "chat": chat_tab.build,
    "tokens": tokens.build,
    "inspect": inspect.build,
    "compare": compare.build,
    "teach": teach.build,
    "traces": traces.build,
}
TABS = tuple(_BUILDERS)

# A chart is clipped if the window changed size while its tab was hidden.
_REFIT_CHARTS = "() => { setTimeout(() => window.dispatchEvent(new Event('resize')), 50); }"


def page_maker(settings: Settings, chat: ChatService, downloads: Downloads) -> Callable[[str], Page]:
    """Makes an empty page for a language. All of its pages share their services, limits and caches."""
    policy, hub, tokenizers = Policy(settings), Hub.from_settings(settings), Library(settings)
    job_groups: dict[str, JobGroup] = {}
    training, indexing = DetachedJob(), DetachedJob()

    def make_page(language: str) -> Page:
        blocks = gr.Blocks(title=settings.title, analytics_enabled=False)
        return Page(
            blocks,
            Translator(language),
            settings,
            policy,
            hub,
            chat,
            downloads,
            tokenizers,
            job_groups,
            training,
            indexing,
        )

    return make_page


def build_interface(page: Page, tabs: Collection[str] = TABS) -> gr.Blocks:
    """A tab that is not shown is not built, so the server has none of its handlers."""
    t, shown = page.t, [name for name in page.settings.shown_tabs if name in tabs]
    labels = {
        "chat": t("Chat"),
        "tokens": t("Tokens"),
        "inspect": t("Inspect"),
        "compare": t("Compare"),
        "teach": t("Teach"),
        "traces": t("Traces"),
    }
    with page.blocks:
        widgets.html(_heading(page.settings), elem_id="title")
        built: dict[str, Any] = {}
        with gr.Tabs(elem_id="tabs", elem_classes=["one-tab"] if len(shown) == 1 else []) as strip:
            for name in shown:
                with gr.Tab(labels[name], id=name) as tab:
                    built[name] = _BUILDERS[name](page, tab)
                    if name == "traces":
                        load_test.build(page, built[name])
                tab.select(None, js=_REFIT_CHARTS)
        chat: Any = built.get("chat")
        _link(Links(page, strip, chat), built)
    return page.blocks


def _heading(settings: Settings) -> str:
    logo = f'<img src="{url}" alt="">' if (url := logo_url(settings)) else ""
    return f"<h1>{logo}{escape(settings.title)}</h1>"


def _link(links: Links, built: dict[str, Any]) -> None:
    """A link exists only where the tabs at both of its ends do."""
    from_or_to_chat: list[tuple[Callable[[Any], None], str]] = [
        (links.to_tokens, "tokens"),
        (links.to_inspect, "inspect"),
        (links.to_traces, "traces"),
        (links.from_inspect, "inspect"),
        (links.from_comparison, "compare"),
        (links.from_teaching, "teach"),
    ]
    for link, other in from_or_to_chat:
        if {"chat", other} <= built.keys():
            link(built[other])
    if {"inspect", "compare"} <= built.keys():
        links.to_compare(built["inspect"], built["compare"])
