"""A control for each engine setting."""

from collections.abc import Sequence
from typing import Any

import gradio as gr

from workbench.checkpoints.kv_cache import CACHE_TYPES
from workbench.llama.plan import settings_in_effect
from workbench.web.events import Updates
from workbench.web.page import Page


class Controls:
    def __init__(self, page: Page) -> None:
        self._chat, t = page.chat, page.t
        now = settings_in_effect(page.chat.settings)
        numbers = {
            "context": (t("Context"), t("Tokens, shared by all replies")),
            "slots": (t("Slots"), t("Replies written at once")),
            "threads": (t("Threads"), t("For writing replies")),
            "prefill_threads": (t("Prefill threads"), t("For reading prompts")),
            "batch_size": (t("Batch size"), t("Most tokens in one step")),
            "draft_tokens": (t("Draft tokens"), t("Most tokens guessed ahead")),
            "gpu_layers": (t("GPU layers"), t("-1 is all, if there is a GPU")),
        }
        self._by_name: dict[str, Any] = {}
        with gr.Row():
            for name, (label, info) in numbers.items():
                self._by_name[name] = gr.Number(
                    now[name], label=label, info=info, precision=0, min_width=110, elem_id=f"engine-{name}"
                )
            self._by_name["cache_type"] = gr.Dropdown(
                list(CACHE_TYPES),
                value=now["cache_type"],
                label=t("Cache type"),
                info=t("q8_0 halves its memory"),
                min_width=110,
                elem_id="engine-cache_type",
            )
        self._by_name["flash_attention"] = gr.Checkbox(
            now["flash_attention"],
            label=t("Flash attention"),
            info=t("Needs less memory, and may be slower on a CPU"),
            elem_id="engine-flash_attention",
        )
        self.boxes = list(self._by_name.values())

    def read(self, values: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self._by_name, values, strict=True))

    def present(self) -> Updates:
        return {self._by_name[name]: value for name, value in settings_in_effect(self._chat.settings).items()}
