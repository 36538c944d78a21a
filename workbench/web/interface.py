"""Assembles the tabs into one Gradio page, in one language."""

import importlib
from collections.abc import Collection
from html import escape

import gradio as gr

from workbench.chat.service import ChatService
from workbench.hub import Hub
from workbench.policy import Policy
from workbench.settings import Settings
from workbench.web import widgets, workshop
from workbench.web.downloads import Downloads
from workbench.web.i18n import Translator
from workbench.web.page import Page

# Each is a module or package here, with `build(page, tab)`.
TABS = ("chat", "tokens", "inspect", "traces")

# A chart is clipped if the window changed size while its tab was hidden.
_REFIT_CHARTS = "() => { setTimeout(() => window.dispatchEvent(new Event('resize')), 50); }"


def build_interface(
    settings: Settings, language: str, chat: ChatService, downloads: Downloads, tabs: Collection[str] = TABS
) -> gr.Blocks:
    t = Translator(language)
    labels = {"chat": t("Chat"), "tokens": t("Tokens"), "inspect": t("Inspect"), "traces": t("Traces")}
    with gr.Blocks(title=settings.title, analytics_enabled=False, delete_cache=(600, 3600)) as blocks:
        page = Page(blocks, t, settings, Policy(settings), Hub.from_settings(settings), chat, downloads)
        widgets.html(f"<h1>{escape(settings.title)}</h1>", elem_id="title")
        with gr.Tabs(elem_id="tabs"):
            for name in tabs:
                with gr.Tab(labels[name], id=name) as tab:
                    built = importlib.import_module(f"workbench.web.{name}").build(page, tab)
                    if name == "inspect":
                        workshop.build(page, built.opened)
                tab.select(None, js=_REFIT_CHARTS)
    return blocks
