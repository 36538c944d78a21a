"""A panel's Start and Cancel buttons and its status line, around work that runs as a job."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import gradio as gr

from workbench.convert import remove_leftovers
from workbench.core.jobs import Job
from workbench.errors import CancelledError, WorkbenchError
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates
from workbench.web.page import Page


@dataclass
class _Slot:
    """One visitor's running job, where the Cancel handler can reach it."""

    job: Job[Any] | None = None


class Controls:
    def __init__(self, page: Page, name: str, label: str) -> None:
        self._page = page
        with gr.Row(elem_classes="workshop-buttons"):
            self._start = gr.Button(label, variant="primary", elem_id=f"{name}-start")
            self._cancel = gr.Button(page.t("Cancel"), interactive=False, elem_id=f"{name}-cancel")
            self.example = gr.Button(page.t("Fill in an example"), elem_id=f"{name}-example")
        self.status = widgets.html(elem_id=f"{name}-status")
        self._slot = gr.State(_Slot())
        self._cancel.click(self._stop, self._slot, concurrency_limit=None, **QUIET)

    def runs(
        self,
        prepare: Callable[..., Callable[..., Any]],
        inputs: Sequence[Any],
        show: Callable[[Any], Updates],
        outputs: Sequence[Any],
        *,
        background: bool = True,
    ) -> None:
        """Start runs `prepare(*inputs)` as a job, and `show` turns its result into updates of `outputs`."""
        page = self._page

        def handler(slot: _Slot, *values: Any) -> Iterator[Updates]:
            try:
                page.policy.check_local()
                with Job(prepare(*values), background=background) as job:
                    slot.job = job
                    yield self._state(running=True)
                    for progress in job.updates():
                        yield {self.status: widgets.progress_bar(page, progress)}
                    final = {self.status: "", **show(job.result())}
            except CancelledError as error:
                final = {self.status: markup.notice("info", page.t(error))}
            except WorkbenchError as error:
                final = {self.status: widgets.error_notice(page, error)}
            finally:
                slot.job = None
            remove_leftovers(page.settings)  # of a job that had to be killed
            yield self._state(running=False) | final

        self._start.click(handler, [self._slot, *inputs], [self._start, self._cancel, self.status, *outputs], **QUIET)

    def _state(self, *, running: bool) -> Updates:
        return {self._start: gr.update(interactive=not running), self._cancel: gr.update(interactive=running)}

    def _stop(self, slot: _Slot) -> None:
        self._page.policy.check_local()
        if job := slot.job:
            job.cancel()


def lines(text: str | None) -> list[str]:
    return [line.strip() for line in (text or "").splitlines() if line.strip()]
