"""A control for each engine setting."""

from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

from workbench.checkpoints.kv_cache import CACHE_TYPES
from workbench.llama.plan import settings_in_effect
from workbench.settings import ENGINE_SETTINGS
from workbench.web.events import Updates
from workbench.web.page import Page


class Controls:
    def __init__(self, page: Page) -> None:
        self._chat, t = page.chat, page.t
        now = settings_in_effect(page.chat.settings)
        self._by_name: dict[str, Any] = {}

        def add(name: str, control: Callable[..., Any], **options: Any) -> None:
            words = {"label": t(ENGINE_SETTINGS[name].label), "info": t(ENGINE_SETTINGS[name].meaning)}
            self._by_name[name] = control(value=now[name], elem_id=f"engine-{name}", **words, **options)

        with gr.Row():
            for name in (name for name, value in now.items() if type(value) is int):
                add(name, gr.Number, precision=0, min_width=110)
            add("cache_type", gr.Dropdown, choices=list(CACHE_TYPES), min_width=110)
        for name in (name for name, value in now.items() if type(value) is bool):
            add(name, gr.Checkbox)
        self.boxes = list(self._by_name.values())

    def read(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._by_name, values, strict=True))

    def present(self) -> Updates:
        return {self._by_name[name]: value for name, value in settings_in_effect(self._chat.settings).items()}
