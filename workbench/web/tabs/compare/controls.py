"""Small parts that the tab's steps share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.web import markup, widgets

EXAMPLE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@contextmanager
def step(number: int | None, title: str, hint: str, **options: Any) -> Iterator[None]:
    """A heading, and below it whatever the block builds."""
    badge = f"<span>{number}</span>" if number else ""
    with gr.Column(elem_classes="compare-step", **options):
        widgets.html(f'<h2 class="compare-heading">{badge}{escape(title)}</h2>{markup.note(hint) if hint else ""}')
        yield


def buttons(**options: Any) -> gr.Row:
    """A row in which each button is only as wide as its label."""
    return gr.Row(elem_classes="compare-buttons", **options)


def code_box(label: str, **options: Any) -> gr.Textbox:
    plain = gr.InputHTMLAttributes(spellcheck=False, autocapitalize="off", autocorrect="off")
    return gr.Textbox(label=label, elem_classes="compare-code", html_attributes=plain, autoscroll=False, **options)


def folded(title: str, html: str) -> str:
    return f"<details><summary>{escape(title)}</summary>{html}</details>"


def typed_folder(typed: object) -> Path | None:
    text = str(typed or "").strip().strip("\"'")
    return Path(os.path.expanduser(text)).absolute() if text else None  # noqa: PTH111 - Path's raises on an unknown user
