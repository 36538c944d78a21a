"""Choosing, loading and unloading the model."""

import asyncio
from collections.abc import AsyncIterator

import gradio as gr

from workbench.chat.choices import can_chat
from workbench.errors import NotAllowedError
from workbench.web import widgets
from workbench.web.events import UNLIMITED, Updates
from workbench.web.model_box import ModelBox
from workbench.web.page import Page
from workbench.web.tabs.chat import gauges


class Picker:
    def __init__(self, page: Page, state: gr.HTML) -> None:
        """`state` is where the model's name, its loading and its failures are shown."""
        t, policy = page.t, page.policy
        self._page, self._state = page, state
        with gr.Column(visible=policy.is_local or (len(policy.listed_models) > 1 and not policy.is_kiosk)):
            self._box = ModelBox(
                page,
                can_chat,
                label=t("Model"),
                info=t("Pick one, or type a path, a hub id or a server's URL.") if policy.is_local else None,
                elem_id="chat-model",
            )
            self._model = self._box.dropdown
            self._remote = gr.Dropdown([], label=t("Model on the server"), allow_custom_value=True, visible=False)
            with gr.Row():
                load = gr.Button(t("Load"), size="sm", min_width=80, elem_id="chat-load")
                unload = gr.Button(t("Unload"), size="sm", min_width=80, visible=policy.is_local)
        self.outputs = [state, self._model, self._remote]
        quiet = {"outputs": self.outputs, **UNLIMITED}
        self.changes = [
            load.click(self._load, self._model, api_name="load_model", trigger_mode="multiple", **quiet),
            self._remote.input(self._load_remote, self._remote, api_name="load_remote_model", **quiet),
            unload.click(self._unload, api_name="unload_model", **quiet),
        ]

    async def follow(self) -> AsyncIterator[Updates]:
        """Show a load as it goes, and then the result."""
        chat, shown = self._page.chat, None
        while chat.status.loading:
            if (state := gauges.model_state(self._page)) != shown:
                yield {self._state: (shown := state)}
            await asyncio.sleep(0.25)
        yield await asyncio.to_thread(self._settled)

    def switch_to(self, ref: str) -> None:
        page = self._page
        page.policy.check_model(ref)
        if not page.policy.is_local and (page.chat.busy or page.chat.status.loading):
            raise NotAllowedError("Someone else is using the model. Switch when it is idle.")
        page.chat.start_loading(ref)

    def _settled(self) -> Updates:
        page, info = self._page, self._page.chat.info
        loaded = None if page.chat.status.error else page.chat.ref  # after a failure, leave what was typed
        picker = self._box.showing(loaded) if loaded else self._box.refresh()
        offered = [info.model, *info.other_models] if info and info.other_models and page.policy.is_local else []
        remote = gr.update(choices=offered, value=offered[0] if offered else None, visible=bool(offered))
        return {self._state: gauges.model_state(page), self._model: picker, self._remote: remote}

    async def _load(self, name: str | None) -> AsyncIterator[Updates]:
        with widgets.errors_as_toasts(self._page):
            self.switch_to(await asyncio.to_thread(self._box.ref, name))
        async for updates in self.follow():
            yield updates

    async def _load_remote(self, name: str | None) -> AsyncIterator[Updates]:
        chat = self._page.chat
        with widgets.errors_as_toasts(self._page):
            self._page.policy.check_local()
        if chat.ref and chat.info and name in chat.info.other_models:
            chat.start_loading(chat.ref, remote_model=name)
        async for updates in self.follow():
            yield updates

    def _unload(self) -> Updates:
        with widgets.errors_as_toasts(self._page):
            self._page.policy.check_local()
        self._page.chat.close()
        return self._settled()
