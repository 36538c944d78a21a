"""The Teach tab: from the user's own cases or documents to a model that gets their job right."""

from collections.abc import Callable

import gradio as gr

from workbench.web.page import Page
from workbench.web.tabs.teach import cases, documents, questions
from workbench.web.tabs.teach.taught import Taught


def build(page: Page, _tab: gr.Tab) -> list[Taught]:
    """For the local profile only."""
    sections: list[tuple[str, str, Callable[[Page], Taught | None]]] = [
        # Each has an id, a title, and what builds it.
        ("cases", page.t("From cases"), cases.build),
        ("documents", page.t("From documents"), documents.build),
        ("questions", page.t("From visitors' questions"), questions.build),
    ]
    built = []
    with gr.Tabs(elem_id="teach"):
        for name, title, build_section in sections:
            with gr.Tab(title, id=f"teach-{name}"):
                built.append(build_section(page))
    return [taught for taught in built if taught]
