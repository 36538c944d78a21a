"""Keeps what was typed in the browser tab's own storage, so that a reload loses none of it."""

from collections.abc import Sequence
from typing import Any

import gradio as gr

from workbench.web.page import Page

# Storage may be full or turned off, and the page then works without it.
_SAVE = """(...values) => {
  try { if (window.NAMEDraftRead) sessionStorage.setItem('NAME-draft', JSON.stringify(values)); } catch {}
}"""
_RESTORE = """(...values) => {
  window.NAMEDraftRead = true;
  try {
    const kept = JSON.parse(sessionStorage.getItem('NAME-draft'));
    if (kept?.length === values.length) return kept;
  } catch {}
  return values;
}"""


def keep_draft(page: Page, controls: Sequence[Any], name: str = "compare") -> None:
    typed = [control for control in controls if not isinstance(control, gr.File)]
    gr.on([control.change for control in typed], None, typed, js=_SAVE.replace("NAME", name))
    page.blocks.load(None, typed, typed, js=_RESTORE.replace("NAME", name))
