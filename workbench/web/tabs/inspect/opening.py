"""Each visitor's open checkpoint, and the tasks that open, scan and compare it."""

import posixpath
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gradio as gr

from workbench.checkpoints.config_shapes import can_fill_shapes
from workbench.checkpoints.examples import Example, inspect_example
from workbench.checkpoints.inspection import Inspection
from workbench.checkpoints.report import Report
from workbench.errors import NotAllowedError, WorkbenchError
from workbench.models.access import look_up
from workbench.models.choices import ref_of
from workbench.models.refs import LocalRef, Ref, parse_ref
from workbench.models.uploads import receive_upload
from workbench.web.events import QUIET, Updates
from workbench.web.jobs import Run, Runner
from workbench.web.page import Page

REDRAW = {**QUIET, "concurrency_limit": 4, "concurrency_id": "inspect-redraw", "trigger_mode": "always_last"}


@dataclass(frozen=True, eq=False)
class OpenCheckpoint:
    report: Report = field(repr=False)
    scratch: TemporaryDirectory[str]
    """Holds unpacked archives and uploads that are not kept. It goes with the visitor's last `OpenCheckpoint`."""
    readable: bool = True
    """Whether the profile lets this visitor have the weights read, and not only the headers."""
    generated: bool = False
    # Gradio tells that a state has changed from its repr.
    version: str = field(init=False, default_factory=secrets.token_hex)

    @property
    def ref(self) -> str:
        source = self.report.source
        if isinstance(source, LocalRef):
            return str(source.path)
        if source.revision:
            return posixpath.join("https://huggingface.co", source.repo, "tree", source.revision, source.path)
        if source.quant:
            return f"{source.repo}:{source.quant}"
        return posixpath.join(source.repo, source.path).rstrip("/")

    def check_readable(self) -> None:
        if not self.readable:
            raise NotAllowedError(
                "This server reads only the headers of hub models. Upload the file, or run the workbench yourself."
            )


class CheckpointOpener:
    """A task that fails or is cancelled leaves whatever was open as it was."""

    actions: gr.Row
    """An empty row under the summary, for other tabs' buttons."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.opened = gr.State(None)
        self.runner = Runner(page, "inspect", at_once=4)
        self.results = gr.Column(visible=False, elem_id="inspect-results")

    def open_on(self, trigger: Any, task: Callable[..., Updates], inputs: Sequence[Any] = ()) -> Any:
        return self.runner.on(trigger, task, inputs, [self.opened, self.results])

    def panel_runner(self, name: str) -> Runner:
        """For a panel's work on the open checkpoint. Opening another one stops that work and clears its error."""
        runner = Runner(self.page, name, group="inspect")
        self.opened.change(None, None, runner.status, js="() => ''")
        return runner

    def open_trusted(self, run: Run, ref: str | None) -> Updates:
        """Opens a path or hub id that the server vouches for. Never give it a visitor's text."""
        return self._open(run, parse_ref(ref or ""), _scratch())

    def open_typed(self, run: Run, text: str) -> Updates:
        policy = self.page.policy
        text = ref_of(str(text or ""), policy)
        if policy.is_kiosk:
            policy.check_model(text)
        policy.check_text(text)
        return self._open(run, look_up(text, policy), _scratch(), readable=policy.trusts(text))

    def open_upload(self, run: Run, paths: Sequence[str] | None) -> Updates:
        scratch = _scratch()
        return self._open(run, self._receive(run, paths, scratch), scratch)

    def open_example(self, run: Run, example: Example) -> Updates:
        scratch = _scratch()
        report = run.in_process(partial(inspect_example, example, self.page.settings, Path(scratch.name)))
        return self._showing(OpenCheckpoint(report, scratch, generated=True))

    def scan(self, run: Run, opened: OpenCheckpoint | None) -> Updates:
        return self._read_weights(run, require(opened), against=None)

    def compare_typed(self, run: Run, opened: OpenCheckpoint | None, text: str) -> Updates:
        policy = self.page.policy
        text = ref_of(str(text or ""), policy)
        policy.check_model(text)
        return self._read_weights(run, require(opened), against=look_up(text, policy))

    def compare_upload(self, run: Run, opened: OpenCheckpoint | None, paths: Sequence[str] | None) -> Updates:
        opened = require(opened)
        return self._read_weights(run, opened, against=self._receive(run, paths, opened.scratch))

    def _open(self, run: Run, ref: Ref, scratch: TemporaryDirectory[str], **facts: bool) -> Updates:
        settings, folder = self.page.settings, Path(scratch.name)
        report = run.in_process(Inspection(settings, folder, ref, known_shapes={}).run)
        if can_fill_shapes(report):
            # Working out int4 shapes takes seconds, so the rest is shown first.
            run.show(self._showing(OpenCheckpoint(report, scratch, **facts)))
            report = run.in_process(Inspection(settings, folder, report.source).run).continuing(report)
        return self._showing(OpenCheckpoint(report, scratch, **facts))

    def _showing(self, opened: OpenCheckpoint) -> Updates:
        return {self.opened: opened, self.results: gr.update(visible=True)}

    def _read_weights(self, run: Run, opened: OpenCheckpoint, against: Ref | None) -> Updates:
        """A scan, or a comparison if there is a reference. What the other one found is kept."""
        opened.check_readable()
        before = opened.report
        shapes = None if can_fill_shapes(before) else {tensor.name: tensor.shape for tensor in before.tensors}
        inspection = Inspection(
            self.page.settings, Path(opened.scratch.name), before.source, not against, against, shapes
        )
        return {self.opened: replace(opened, report=run.in_process(inspection.run).continuing(before))}

    def _receive(self, run: Run, paths: Sequence[str] | None, scratch: TemporaryDirectory[str]) -> LocalRef:
        files = [Path(path) for path in paths or ()]
        return run.in_process(partial(receive_upload, files, Path(scratch.name), self.page.settings))


def require(opened: OpenCheckpoint | None) -> OpenCheckpoint:
    if opened is None:
        raise WorkbenchError("Open a checkpoint first.")
    return opened


def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="workbench-inspect-")
