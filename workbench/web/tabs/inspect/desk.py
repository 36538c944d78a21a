"""Each visitor's open checkpoint, and the one job at a time that opens, scans or compares it."""

import posixpath
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import gradio as gr

from workbench.checkpoints.config_shapes import can_fill_shapes
from workbench.checkpoints.examples import Example, inspect_example
from workbench.checkpoints.inspection import Inspection
from workbench.checkpoints.report import Report
from workbench.core.jobs import Job
from workbench.errors import CancelledError, NotAllowedError, WorkbenchError
from workbench.models.access import listed_files, look_up
from workbench.models.refs import LocalRef, Ref, parse_ref
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates
from workbench.web.page import Page

WORK = {**QUIET, "concurrency_limit": 4, "concurrency_id": "inspect-work"}
REDRAW = {**QUIET, "concurrency_limit": 4, "concurrency_id": "inspect-redraw", "trigger_mode": "always_last"}


@dataclass(frozen=True, eq=False)
class Opened:
    report: Report = field(repr=False)
    scratch: TemporaryDirectory[str]
    """Holds uploads and unpacked archives, and is removed when the visitor's last `Opened` is dropped."""
    uploaded: bool = False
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
        return f"{source.repo}:{source.quant}" if source.quant else posixpath.join(source.repo, source.path).rstrip("/")

    def check_readable(self) -> None:
        if not self.readable:
            raise NotAllowedError(
                "This server reads only the headers of hub models. Upload the file, or run the workbench yourself."
            )


@dataclass(frozen=True)
class _Task:
    work: Callable[..., Report]
    finish: Callable[[Report], Opened]
    defers_shapes: bool = False
    """Working out int4 shapes takes seconds, so the rest is shown first."""


class Desk:
    def __init__(self, page: Page) -> None:
        self.page = page
        self.opened, self.job = gr.State(None), gr.State(None)
        with gr.Row(elem_id="inspect-status"):
            self._status = widgets.html()
            self._cancel = gr.Button(page.t("Cancel"), size="sm", visible=False, scale=0, elem_id="inspect-cancel")
        self.results = gr.Column(visible=False, elem_id="inspect-results")
        self.outputs = [self.opened, self.job, self._status, self._cancel, self.results]
        self._cancel.click(_cancel, self.job, concurrency_limit=None, **QUIET)

    def open_trusted(self, ref: str) -> Iterator[Updates]:
        yield from self._run(None, lambda: self._opening(parse_ref(ref), _scratch()))

    def open_typed(self, text: str, job: Job[Report] | None) -> Iterator[Updates]:
        policy, text = self.page.policy, (text or "").strip()

        def plan() -> _Task:
            if policy.is_kiosk:
                policy.check_model(text)
            policy.check_text(text)
            return self._opening(look_up(text, policy), _scratch(), readable=policy.trusts(text))

        yield from self._run(job, plan)

    def open_upload(self, paths: Sequence[str] | None, job: Job[Report] | None) -> Iterator[Updates]:
        scratch = _scratch()
        yield from self._run(job, lambda: self._opening(self._gather(paths, scratch), scratch, uploaded=True))

    def open_example(self, example: Example, job: Job[Report] | None) -> Iterator[Updates]:
        scratch = _scratch()
        work = partial(inspect_example, example, self.page.settings, Path(scratch.name))
        yield from self._run(job, lambda: _Task(work, partial(Opened, scratch=scratch, generated=True)))

    def scan(self, opened: Opened | None, job: Job[Report] | None) -> Iterator[Updates]:
        yield from self._run(job, lambda: self._revisiting(require(opened), None))

    def compare_typed(self, text: str, opened: Opened | None, job: Job[Report] | None) -> Iterator[Updates]:
        def plan() -> _Task:
            self.page.policy.check_model((text or "").strip())
            return self._revisiting(require(opened), parse_ref(text or ""))

        yield from self._run(job, plan)

    def compare_upload(
        self, paths: Sequence[str] | None, opened: Opened | None, job: Job[Report] | None
    ) -> Iterator[Updates]:
        yield from self._run(
            job, lambda: self._revisiting(require(opened), self._gather(paths, require(opened).scratch))
        )

    def _opening(self, ref: Ref, scratch: TemporaryDirectory[str], **facts: Any) -> _Task:
        inspection = Inspection(self.page.settings, Path(scratch.name), ref, known_shapes={})
        return _Task(inspection.run, partial(Opened, scratch=scratch, **facts), defers_shapes=True)

    def _shaping(self, opened: Opened) -> _Task:
        inspection = Inspection(self.page.settings, Path(opened.scratch.name), opened.report.source)
        return _Task(inspection.run, lambda report: replace(opened, report=report.continuing(opened.report)))

    def _revisiting(self, opened: Opened, against: Ref | None) -> _Task:
        """A scan, or a comparison if there is a reference. What the other one found is kept."""
        opened.check_readable()
        before = opened.report
        shapes = None if can_fill_shapes(before) else {tensor.name: tensor.shape for tensor in before.tensors}
        inspection = Inspection(
            self.page.settings, Path(opened.scratch.name), before.source, not against, against, shapes
        )
        return _Task(inspection.run, lambda report: replace(opened, report=report.continuing(before)))

    def _gather(self, paths: Sequence[str] | None, scratch: TemporaryDirectory[str]) -> LocalRef:
        """Gradio keeps each upload in a folder of its own, and shards must lie side by side."""
        self.page.policy.check_upload()
        if not paths:
            raise WorkbenchError("No file arrived. Upload a model's files.")
        folder = Path(mkdtemp(dir=scratch.name)) / "upload"
        folder.mkdir()
        for path in map(Path, paths):
            if (link := folder / path.name).is_symlink():
                raise WorkbenchError("Two of the files are called {name}. Upload one model at a time.", name=path.name)
            link.symlink_to(path)
        return LocalRef(link if len(paths) == 1 else folder)

    def _run(self, earlier: Job[Report] | None, plan: Callable[[], _Task]) -> Iterator[Updates]:
        """A failure leaves whatever was open as it was."""
        ending: Updates = {self.job: None, self._cancel: gr.update(visible=False)}
        try:
            task = plan()
            _cancel(earlier)
            with Job(task.work) as job:
                for progress in job.updates():
                    bar = widgets.progress_bar(self.page, progress)
                    yield {self.job: job, self._status: bar, self._cancel: gr.update(visible=True)}
                opened = task.finish(job.result())
            ending |= {self.opened: opened, self._status: "", self.results: gr.update(visible=True)}
        except CancelledError as stop:
            ending[self._status] = markup.notice("info", self.page.t(stop))
        except WorkbenchError as error:
            ending[self._status] = widgets.error_notice(self.page, error)
        yield ending
        if self.opened in ending and task.defers_shapes and can_fill_shapes(opened.report):
            yield from self._run(None, partial(self._shaping, opened))


def require(opened: Opened | None) -> Opened:
    if opened is None:
        raise WorkbenchError("Open a checkpoint first.")
    return opened


def listed_models(page: Page) -> dict[str, str]:
    """The operator's models, each with a name that shows no path of the server."""
    return {ref: posixpath.basename(ref.rstrip("/")) for ref in listed_files(page.policy)}


def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="workbench-inspect-")


def _cancel(job: Job[Report] | None) -> None:
    if job:
        job.cancel()
