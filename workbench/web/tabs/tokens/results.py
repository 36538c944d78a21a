"""The count, redrawn as the visitor types, and its export."""

from typing import Any

import gradio as gr

from workbench.core.progress import Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.tokens.counting import count_prompt
from workbench.tokens.result import Count
from workbench.web import markup, widgets
from workbench.web.events import Updates
from workbench.web.jobs import Run, Runner
from workbench.web.page import Page
from workbench.web.tabs.tokens import summary
from workbench.web.tabs.tokens.form import Form, Request, Values
from workbench.web.tabs.tokens.media_view import media_view
from workbench.web.tabs.tokens.models import Models
from workbench.web.tabs.tokens.token_view import needs_paging, token_view
from workbench.web.tabs.tokens.uploads import NotReadError


class Results:
    def __init__(self, page: Page, tab: gr.Tab, form: Form, models: Models) -> None:
        self._page, self._form, self._models = page, form, models
        runner = Runner(page, "tokens", at_once=8)
        self.total = widgets.html(elem_id="tokens-total")
        self.summary = widgets.html(markup.meter(page.t("Counting"), None), elem_id="tokens-summary")
        self.view = widgets.html(elem_id="tokens-view")
        self.page_number = gr.Number(1, label=page.t("Page of the view"), precision=0, visible=False)
        self.media = widgets.html(elem_id="tokens-media")
        self.outputs = [self.total, self.summary, self.view, self.page_number, self.media]
        if not page.policy.is_kiosk:
            widgets.download_button(page, page.t("Export JSON"), self._export, form.inputs, elem_id="tokens-export")
        # Counting starts a tokenizer's process, which a visitor who stays in another tab does not need.
        at_first = [page.blocks.load] if page.settings.shown_tabs[0] == "tokens" else []
        runner.on(
            # Chat may have loaded another model while this tab was hidden.
            [*at_first, tab.select, *(component.change for component in (*form.inputs, self.page_number))],
            self._refresh,
            {*form.inputs, self.page_number},
            self.outputs,
            trigger_mode="always_last",
            api_name="count_tokens",
        )

    def show(self, values: Values) -> Updates:
        t = self._page.t
        try:
            request = self._form.read(values)
            count = self._count(request)
            return {
                self.total: summary.total(t, count),
                self.summary: summary.breakdown(t, count, has_settings=not self._page.policy.is_kiosk)
                + self._left_out(request, count),
                self.view: token_view(t, count, values.get(self.page_number) or 1),
                self.page_number: gr.update(visible=needs_paging(count)),
                self.media: media_view(t, count, request.uploads.previews),
            }
        except NotReadError as error:  # no fault while they are being read
            return self._only(markup.notice("info", t(error.message)))
        except WorkbenchError as error:
            return self._only(widgets.error_notice(self._page, error))

    def _left_out(self, request: Request, count: Count) -> str:
        t, files = self._page.t, request.uploads.unreadable
        unreadable = t("Listed files that could not be read, and are not counted: {files}.", files=files)
        missing = markup.note(t(count.missing_ids)) if count.missing_ids else ""
        return (markup.notice("warning", unreadable) if files else "") + missing

    def _refresh(self, run: Run, values: Values) -> Updates:
        name = str(values[self._form.model] or "").strip()
        try:
            if not self._models.is_open(name):
                run.show(self._only(""))
                run.progress(Progress(Message("Looking for the tokenizer")))
                self._models.open(name, run.progress)
        except WorkbenchError as error:
            return self._only(widgets.error_notice(self._page, error))
        return self.show(values)

    def _only(self, html: str) -> Updates:
        """The last count must not stay beside an input that it was not made for."""
        return {
            self.total: "",
            self.summary: html,
            self.view: "",
            self.media: "",
            self.page_number: gr.update(visible=False),
        }

    def _count(self, request: Request) -> Count:
        return count_prompt(self._models.open(request.model), request.prompt, request.options)

    def _export(self, *values: Any) -> tuple[str, str]:
        return "tokens.json", self._count(self._form.read(dict(zip(self._form.inputs, values, strict=True)))).to_json()
