"""The tasks that read a trace. One that fails or is cancelled leaves the open trace as it was."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.traces.examples import EXAMPLES, open_example
from workbench.traces.reading import read_bytes, read_trace
from workbench.web.events import Updates
from workbench.web.jobs import Run, Runner
from workbench.web.page import Page
from workbench.web.tabs.traces.results import Results
from workbench.web.tabs.traces.state import NamedTrace, OpenTraces
from workbench.web.tabs.traces.wording import errors_for_the_page


class TraceOpener:
    sources: gr.Row
    """An empty row beside the examples, for other tabs' buttons."""

    def __init__(self, page: Page) -> None:
        self._page, self._runner = page, Runner(page, "traces-open", at_once=2)
        self.panels = gr.Column()  # empty, for other ways of getting a trace
        self.results = Results(page)

    def open_on(self, trigger: Any, task: Callable[..., Updates], inputs: Sequence[Any] = (), **options: Any) -> Any:
        return self._runner.on(trigger, task, inputs, self.results.outputs, **options)

    def open_upload(self, run: Run, files: list[str] | None, opened: OpenTraces) -> Updates:
        self._page.policy.check_upload()
        return self.results.show(opened.showing(self._read_files(run, files))) if files else {}

    def open_before(self, run: Run, files: list[str] | None, opened: OpenTraces) -> Updates:
        self._page.policy.check_upload()
        return self.results.show(replace(opened, before=self._read_files(run, files))) if files else {}

    def open_path(self, run: Run, path: str | None, opened: OpenTraces) -> Updates:
        self._page.policy.check_local()
        typed = (path or "").strip().strip("\"'")
        if typed.startswith("~/"):
            typed = str(Path.home() / typed[2:])
        return self.results.show(opened.showing(self._read_files(run, [typed]))) if typed else {}

    def open_log(self, run: Run, name: str, content: bytes, opened: OpenTraces | None = None) -> Updates:
        """Updates for `results.outputs` that show a step log under `name`, beside any trace kept in `opened`."""
        trace = run.in_process(partial(read_bytes, name, content, max_bytes=self._page.settings.limits.unpacked_bytes))
        return self.results.show((opened or OpenTraces()).showing(NamedTrace(name, trace)))

    def open_example(self, run: Run, opened: OpenTraces, name: str) -> Updates:
        earlier = EXAMPLES[name].before
        return self.results.show(opened.showing(self._example(name), self._example(earlier) if earlier else None))

    def _example(self, name: str) -> NamedTrace:
        return NamedTrace(self._page.t(EXAMPLES[name].title), open_example(name), is_example=True)

    def _read_files(self, run: Run, files: list[str]) -> NamedTrace:
        paths = [str(file) for file in files]
        name = ", ".join(Path(path).name for path in paths[:3])
        if len(paths) > 3:
            name += f" (+{len(paths) - 3})"
        read = partial(read_trace, paths, max_bytes=self._page.settings.limits.unpacked_bytes)
        with errors_for_the_page(self._page.t):
            return NamedTrace(name, run.in_process(read))
