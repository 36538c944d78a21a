"""The handlers that read a trace. Reading runs in a job, and a failure leaves the open trace as it was."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import gradio as gr

from workbench.core.jobs import Job
from workbench.errors import WorkbenchError
from workbench.traces.examples import EXAMPLES, open_example
from workbench.traces.reading import read_bytes, read_trace
from workbench.traces.trace import Trace
from workbench.web import widgets
from workbench.web.events import Updates
from workbench.web.page import Page
from workbench.web.tabs.traces.results import Results
from workbench.web.tabs.traces.state import Named, Opened


class Opener:
    def __init__(self, page: Page, results: Results) -> None:
        self._page, self.results = page, results

    def open_upload(self, files: list[str] | None, opened: Opened) -> Iterator[Updates]:
        yield from self._open_files(files, self._page.policy.check_upload, opened.showing)

    def open_before(self, files: list[str] | None, opened: Opened) -> Iterator[Updates]:
        yield from self._open_files(files, self._page.policy.check_upload, lambda named: replace(opened, before=named))

    def open_path(self, path: str | None, opened: Opened) -> Iterator[Updates]:
        typed = (path or "").strip().strip("\"'")
        typed = str(Path.home()) + typed[1:] if typed.startswith("~/") else typed
        yield from self._open_files([typed] if typed else [], self._page.policy.check_local, opened.showing)

    def open_log(self, name: str, content: bytes) -> Iterator[Updates]:
        yield from self._open(name, partial(read_bytes, name, content), Opened)

    def open_example(self, name: str) -> Updates:
        earlier = EXAMPLES[name].before
        before = Named(self._page.t(EXAMPLES[earlier].title), open_example(earlier), True) if earlier else None
        return self.results.show(Opened(Named(self._page.t(EXAMPLES[name].title), open_example(name), True), before))

    def stopped(self) -> Updates:
        return self._status("")

    def _open_files(
        self, files: list[str] | None, check: Callable[[], None], place: Callable[[Named], Opened]
    ) -> Iterator[Updates]:
        try:
            check()
        except WorkbenchError as error:
            yield self._status(widgets.error_notice(self._page, error))
            return
        paths = [str(file) for file in files or ()]
        name = ", ".join(Path(path).name for path in paths[:3]) + (f" (+{len(paths) - 3})" if len(paths) > 3 else "")
        yield from self._open(name, partial(read_trace, paths), place) if paths else [self._status("")]

    def _open(self, name: str, read: Callable[..., Trace], place: Callable[[Named], Opened]) -> Iterator[Updates]:
        try:
            with Job(partial(read, max_bytes=self._page.settings.limits.unpacked_bytes)) as job:
                for progress in job.updates():
                    yield self._status(widgets.progress_bar(self._page, progress), busy=True)
                trace = job.result()
        except WorkbenchError as error:
            yield self._status(widgets.error_notice(self._page, error))
        else:
            yield self.results.show(place(Named(name, trace)))

    def _status(self, html: str, busy: bool = False) -> Updates:
        return {self.results.status: html, self.results.stop: gr.update(visible=busy)}
