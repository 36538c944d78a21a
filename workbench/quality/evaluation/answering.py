"""Putting all the cases to one loaded model, several at a time, so that its engine batches them."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from workbench.cases.checks import for_quotation, passes
from workbench.cases.task import Case, Task, spell_calls
from workbench.chat.service import ChatService
from workbench.core.progress import OnProgress, Progress
from workbench.engines.contract import EngineUnavailableError, InvalidReplyError, QueueFullError
from workbench.errors import reported
from workbench.messages import Message
from workbench.quality.evaluation.result import CaseResult

_UPDATE_SECONDS = 0.25
_PAUSES_WHEN_BUSY = (0.5, 1, 2, 4, 8, 16)
# One crash fails every case that is under way. This many more failures in a row mean that the engine is not back.
_FAILURES_AFTER_A_CRASH = 3


class Answering:
    def __init__(self, chat: ChatService, task: Task, concurrency: int) -> None:
        self._chat, self._task, self._concurrency = chat, task, concurrency
        self._stopped = threading.Event()
        self._failures_in_a_row = 0
        self.gave_up: Message | None = None
        """Why the remaining cases were not sent."""
        self.peak_memory_bytes: int | None = None

    def run(self, cases: Sequence[Case], stage: Message, progress: OnProgress) -> list[CaseResult]:
        """If `progress` raises, the replies under way are left for the caller, who ends them by closing the chat."""
        results: list[CaseResult] = []
        clients = ThreadPoolExecutor(self._concurrency)
        try:
            futures = [clients.submit(self._answer, case) for case in cases]
            while len(results) < len(cases):
                progress(Progress(stage, len(results), len(cases)))
                try:
                    results.append(futures[len(results)].result(_UPDATE_SECONDS))
                except TimeoutError:
                    pass
                finally:
                    self._note_memory()
        finally:
            self._stopped.set()
            clients.shutdown(wait=False, cancel_futures=True)
        return results

    def _note_memory(self) -> None:
        """All along, since an engine that dies takes its record with it."""
        if peak := self._chat.peak_memory:
            self.peak_memory_bytes = max(peak, self.peak_memory_bytes or 0)

    def _answer(self, case: Case) -> CaseResult:
        if self._stopped.is_set():
            return CaseResult(error=Message("Not run."))
        try:
            result = self._ask_patiently(case)
        except (EngineUnavailableError, QueueFullError) as error:
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= self._concurrency + _FAILURES_AFTER_A_CRASH:
                self.gave_up = error.message
                self._stopped.set()
            return CaseResult(error=error.message)
        except Exception as error:  # noqa: BLE001 - such as a prompt that is too long. The other cases go on
            return CaseResult(error=reported(error).message)
        self._failures_in_a_row = 0
        return result

    def _ask_patiently(self, case: Case) -> CaseResult:
        """A busy server has said nothing about the model, so it is asked again."""
        for pause in _PAUSES_WHEN_BUSY:
            try:
                return self._ask(case)
            except QueueFullError:
                if self._stopped.wait(pause):
                    raise
        return self._ask(case)

    def _ask(self, case: Case) -> CaseResult:
        started = time.perf_counter()
        running = self._chat.submit(self._task.request(case))
        with suppress(InvalidReplyError):  # that is a wrong answer, and no fault of the run
            running.collect()
        reply, seconds = running.completion, time.perf_counter() - started
        answer = "\n".join(filter(None, (reply.text, spell_calls(tuple(reply.tool_calls)))))
        if not reply.finished:
            return CaseResult(answer=answer, seconds=seconds, finish_reason="invalid")
        declined = bool(reply.verdict and reply.verdict.declined)
        if reply.verdict and reply.verdict.sources:
            case = for_quotation(case)
        return CaseResult(
            answer=answer,
            declined=declined,
            confidence=reply.verdict.confidence if reply.verdict else None,
            passed=passes(case, reply.text, reply.tool_calls, ignore_case=self._task.ignore_case, declined=declined),
            seconds=seconds,
            finish_reason=reply.finished.finish_reason,
            prompt_tokens=reply.finished.prompt_tokens,
            cached_tokens=reply.finished.cached_tokens,
            completion_tokens=reply.finished.completion_tokens,
        )
