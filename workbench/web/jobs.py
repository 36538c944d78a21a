"""The one way to run long work from the page. docs/architecture.md has an example.

A `Runner` is a progress line with a Cancel button. A task is a plain function that takes a `Run` and its inputs'
values, and returns updates. It runs in a thread of its own and never talks to the browser: one loop, in
`Runner._follow`, sends all that the visitor sees of a run. So nothing can arrive after that loop has said "Cancelled".
"""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import gradio as gr

from workbench.core.child import GRACE_SECONDS
from workbench.core.jobs import Job
from workbench.core.progress import Progress
from workbench.core.staging import remove_leftovers
from workbench.errors import reported
from workbench.messages import Message
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates
from workbench.web.page import Page

T = TypeVar("T")
_REDRAW_SECONDS = 0.25
# Beyond a group's limit, this many calls get a progress line and Cancel. The rest wait unseen in Gradio's queue.
_WAITING_IN_VIEW = 2


class _Stopped(BaseException):
    """Unwinds a task. It is no `Exception`, so that code which handles failures does not take it for one."""


@dataclass(eq=False)
class Run:
    """What a task is given. Once the run has been stopped, any of these methods ends the task."""

    page: Page
    request: Any = None
    """The `gr.Request` that started it."""
    event: Any = None
    """Its `gr.EventData`."""
    call: object = None
    """The task and what it was given, to tell a double click from a new request."""
    latest: Progress | None = None
    unsent: deque[Updates] = field(default_factory=deque)
    stopped: bool = False
    replaced_by: "Runner | None" = None

    def progress(self, progress: Progress) -> None:
        if self.stopped:
            raise _Stopped
        self.latest = progress

    def show(self, updates: Updates) -> None:
        """Change the page now, before the task has ended."""
        if self.stopped:
            raise _Stopped
        self.unsent.append(updates)

    def in_process(self, work: Callable[..., T], *, background: bool = True) -> T:
        """The result of `work(progress=...)` from a child process, which Cancel ends at once. See `Job`."""
        self.progress(Progress(Message("Starting")))
        try:
            return Job(work, background=background).result(self.progress)
        finally:
            remove_leftovers(self.page.settings)  # of a child that had to be killed


class JobGroup:
    """The work of one kind: a limit for the whole server, and one run at a time for each visitor."""

    def __init__(self, at_once: int) -> None:
        self.at_once = at_once
        self.places = threading.Semaphore(at_once)
        self.by_visitor: dict[str | None, Run] = {}  # used from the event loop only


class Runner:
    def __init__(self, page: Page, name: str, *, at_once: int = 1, group: str | None = None) -> None:
        """Build it just below its button and above its results. Its ids are `{name}-status` and `{name}-cancel`.

        Runners with the same `group`, in any language, share the limit `at_once`, and a visitor's new run in a group
        replaces their earlier one. By default a runner is a group of its own.
        """
        self._page, self._name, self._group_name = page, name, group or name
        self._group = page.job_groups.setdefault(self._group_name, JobGroup(at_once))
        # jobs.css shows Cancel while the status holds a progress bar, so the two cannot disagree.
        with gr.Row(elem_classes="wb-job"):
            self.status = widgets.html(elem_id=f"{name}-status")
            self.cancel = gr.Button(page.t("Cancel"), size="sm", scale=0, min_width=90, elem_id=f"{name}-cancel")
        self.cancel.click(self._cancel, None, self.status, concurrency_limit=None, **QUIET)
        self._result_inputs: list[Any] = []
        self._result_values = gr.State(None)

    def on(
        self,
        trigger: Any,
        task: Callable[..., Updates],
        inputs: Sequence[Any] | set[Any] = (),
        outputs: Sequence[Any] = (),
        **options: Any,
    ) -> Any:
        """Run `task(run, *values)` on an event such as `button.click`, or on any of a list of them.

        As in Gradio, a set of inputs arrives as one dictionary. A `WorkbenchError` is shown in the status line.
        """

        async def handler(values: Updates, request: gr.Request, event: gr.EventData) -> AsyncIterator[Any]:
            arguments = [values] if isinstance(inputs, set) else [values[component] for component in inputs]
            entered = [values[component] for component in inputs if not isinstance(component, gr.State)]
            run = Run(self._page, request, event, call=(task, entered, vars(event)))
            visitors, visitor = self._group.by_visitor, request.session_hash
            if earlier := visitors.get(visitor):
                if earlier.call == run.call and not earlier.stopped:
                    yield gr.skip()
                    return
                earlier.stopped, earlier.replaced_by = True, self
            visitors[visitor] = run
            try:
                async for updates in self._follow(run, partial(task, run, *arguments), values):
                    yield updates
            finally:
                run.stopped = True  # Gradio closes this generator when the visitor leaves
                if visitors.get(visitor) is run:
                    del visitors[visitor]

        listen = partial(gr.on, trigger) if isinstance(trigger, list) else trigger
        limit = {"concurrency_id": self._group_name, "concurrency_limit": self._group.at_once + _WAITING_IN_VIEW}
        options = {**QUIET, **limit, "trigger_mode": "multiple", **options}
        return listen(handler, {*inputs, *self._result_inputs}, [self.status, self._result_values, *outputs], **options)

    def mark_stale_when_changed(self, inputs: Sequence[Any]) -> None:
        """Warn, and dim what follows, while `inputs` differ from those of the result. Call it before `on`."""
        self._result_inputs = list(inputs)
        warning = widgets.html(elem_id=f"{self._name}-stale", elem_classes="wb-stale")
        text = markup.notice("warning", self._page.t("The inputs have changed since this result. Run it again."))

        def check(then: list[Any] | None, *now: Any) -> str:
            # An empty box may give None or "", depending on whether it has been drawn yet.
            is_same = then is None or [one or None for one in then] == [one or None for one in now]
            return "" if is_same else text

        watched = [self._result_values, *inputs]
        changes = [component.change for component in watched]
        gr.on(changes, check, watched, warning, trigger_mode="always_last", concurrency_limit=None, **QUIET)

    async def _follow(self, run: Run, work: Callable[[], Updates], values: Updates) -> AsyncIterator[Any]:
        status = Future[str]()
        # A daemon, so that a stuck download cannot keep the server from exiting.
        threading.Thread(target=lambda: status.set_result(self._work_within_limit(run, work)), daemon=True).start()
        ending = asyncio.wrap_future(status)

        def unsent() -> Updates:
            updates: Updates = {}
            while run.unsent:
                updates |= run.unsent.popleft()
                updates[self._result_values] = [values[component] for component in self._result_inputs]
            return updates

        while True:
            await asyncio.wait([ending], timeout=_REDRAW_SECONDS)
            if ending.done() or run.stopped:
                break
            yield {self.status: widgets.progress_bar(self._page, run.latest) if run.latest else ""} | unsent()
        if not run.stopped:
            yield {self.status: ending.result()} | unsent()
            return
        if not run.replaced_by:
            # A child has ended and cleaned up by then. A thread that is stuck must not keep the page busy.
            await asyncio.wait([ending], timeout=GRACE_SECONDS + 1)
        if run.replaced_by is self:
            yield gr.skip()  # Gradio sends a generator's last value twice, and that must not be the old progress
        elif run.replaced_by:
            yield {self.status: ""}
        else:
            yield unsent() | {self.status: markup.notice("info", self._page.t("Cancelled."))}

    def _work_within_limit(self, run: Run, work: Callable[[], Updates]) -> str:
        """Returns the status line to end with."""
        try:
            while not self._group.places.acquire(timeout=_REDRAW_SECONDS):
                run.progress(Progress(Message("Waiting for other work of this kind to finish")))
            try:
                run.show(work())
            finally:
                self._group.places.release()
        except _Stopped:
            pass
        except Exception as error:  # noqa: BLE001
            return widgets.error_notice(self._page, reported(error))
        return ""

    async def _cancel(self, request: gr.Request) -> Any:
        run = self._group.by_visitor.get(request.session_hash)
        if run is None:
            return ""  # the bar is left from a run whose connection dropped
        run.stopped = True
        return gr.skip()
