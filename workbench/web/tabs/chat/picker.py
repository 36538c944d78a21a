"""Choosing, loading and unloading the model. What goes wrong with a visitor's choice is shown to them alone."""

import asyncio
from collections.abc import Callable
from typing import Any

import gradio as gr

from workbench.chat.choices import can_chat
from workbench.chat.service import LoadAttempt
from workbench.errors import NotAllowedError, WorkbenchError
from workbench.web import markup, widgets
from workbench.web.events import UNLIMITED, Updates
from workbench.web.model_box import SUBMITS_ON_ENTER, ModelBox
from workbench.web.page import Page

_POLL_SECONDS = 0.1


class RepliesUnderWayError(WorkbenchError):
    """Changing the model now would cut someone's reply."""


class Picker:
    def __init__(self, page: Page) -> None:
        t, policy, self._page = page.t, page.policy, page
        shown = policy.is_local or (len(policy.listed_models) > 1 and not policy.is_kiosk)
        with gr.Column(visible=shown, elem_id="chat-picker", elem_classes=SUBMITS_ON_ENTER):
            self._box = ModelBox(
                page,
                can_chat,
                label=t("Model"),
                info=t("Pick one, or type a path, a hub id or a server's URL.") if policy.is_local else None,
                elem_id="chat-model",
            )
            self._model = self._box.dropdown
            self._remote = gr.Dropdown(
                [], label=t("Model on the server"), allow_custom_value=True, visible=False, elem_id="chat-remote-model"
            )
            with gr.Row():
                load = gr.Button(t("Load"), size="sm", variant="primary", min_width=80, elem_id="chat-load")
                unload = gr.Button(t("Unload"), size="sm", min_width=80, visible=policy.is_local, elem_id="chat-unload")
            self._problem = widgets.html(elem_id="chat-load-problem")
            self._anyway = gr.Button(size="sm", variant="stop", visible=False, elem_id="chat-anyway")
        self._held_back = gr.State()
        self.outputs = [self._problem, self._anyway, self._held_back, self._model, self._remote]
        private: dict[str, Any] = {"outputs": self.outputs, "api_visibility": "private", **UNLIMITED}
        self.changes = [
            page.blocks.load(self.follow, None, **private),
            load.click(self._load, self._model, trigger_mode="multiple", **private),
            self._remote.input(self._load_remote, self._remote, **private),
            unload.click(self._unload, None, **private),
            self._anyway.click(self._go_ahead, self._held_back, **private),
        ]

    async def follow(self, attempt: LoadAttempt | None = None) -> Updates:
        """Wait for any load to end. The tab's script shows its progress."""
        while self._page.chat.status.loading:
            await asyncio.sleep(_POLL_SECONDS)
        error = attempt.error if attempt else None
        problem = widgets.error_notice(self._page, error) if error else ""
        boxes = await asyncio.to_thread(self._boxes, failed=bool(error))
        return boxes | {self._problem: problem, self._anyway: gr.update(visible=False)}

    def switch_to(self, ref: str, *, anyway: bool = False) -> LoadAttempt:
        page = self._page
        page.policy.check_model(ref)
        if under_way := page.chat.loading_of(ref):  # as after a double click
            return under_way
        if not page.policy.is_local and (page.chat.busy or page.chat.status.loading):
            raise NotAllowedError("Someone else is using the model. Switch when it is idle.")
        self._check_idle(anyway)
        return page.chat.start_loading(ref, private=True)

    def _switch_on_server(self, name: str | None, *, anyway: bool) -> LoadAttempt | None:
        chat = self._page.chat
        self._page.policy.check_local()
        if not (chat.ref and chat.info and name in chat.info.other_models):
            return None
        self._check_idle(anyway)
        return chat.start_loading(chat.ref, remote_model=name, private=True)

    def _close(self, *, anyway: bool) -> None:
        self._page.policy.check_local()
        self._check_idle(anyway)
        self._page.chat.unload()

    def _check_idle(self, anyway: bool) -> None:
        if self._page.chat.busy and not anyway:
            raise RepliesUnderWayError(
                "The model is writing a reply, here or for someone else, which this would cut off. Wait until it ends."
            )

    def _boxes(self, *, failed: bool) -> Updates:
        page, info = self._page, self._page.chat.info
        loaded = None if failed else page.chat.ref  # after a failure, leave what was typed
        picker = self._box.showing(loaded) if loaded else self._box.refresh()
        offered = [info.model, *info.other_models] if info and info.other_models and page.policy.is_local else []
        remote = gr.update(choices=offered, value=offered[0] if offered else None, visible=bool(offered))
        return {self._model: picker, self._remote: remote}

    async def _load(self, name: str | None) -> Updates:
        label = self._page.t("Load anyway")
        return await self._try(lambda anyway: self.switch_to(self._box.ref(name), anyway=anyway), label)

    async def _load_remote(self, name: str | None) -> Updates:
        return await self._try(lambda anyway: self._switch_on_server(name, anyway=anyway), self._page.t("Load anyway"))

    async def _unload(self) -> Updates:
        return await self._try(lambda anyway: self._close(anyway=anyway), self._page.t("Unload anyway"))

    async def _go_ahead(self, change: Callable[[bool], LoadAttempt | None] | None) -> Updates:
        return await self._try(lambda _: change(True) if change else None, "") | {self._held_back: None}

    async def _try(self, change: Callable[[bool], LoadAttempt | None], label: str) -> Updates:
        """If `change` would cut a reply, it is held back behind a button with this label."""
        try:
            return await self.follow(await asyncio.to_thread(change, False))
        except RepliesUnderWayError as error:
            warning, button = markup.notice("warning", self._page.t(error)), gr.update(value=label, visible=True)
            return {self._problem: warning, self._anyway: button, self._held_back: change}
        except WorkbenchError as error:
            return {self._problem: widgets.error_notice(self._page, error), self._anyway: gr.update(visible=False)}
