"""Replies that run on the server with or without a page, so that a reload or a lost connection keeps them."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from workbench.chat.attachments import Attachments
from workbench.chat.conversation import Conversation, Entry
from workbench.chat.question_log import QuestionLog
from workbench.chat.service import ChatService
from workbench.core.progress import Progress
from workbench.engines.contract import EngineInfo, QueueFullError
from workbench.engines.reply import Completion, Reply
from workbench.errors import CancelledError, WorkbenchError, reported
from workbench.prompts.request import ChatRequest, Sampling

# Drawing takes CPU from the model, so after its first text a reply is shown only this often; a long one, less often.
FRAME_SECONDS = 0.3
_CHARACTERS_PER_FRAME_SECOND = 15_000
_ALTERNATIVES = 5
# By profile: how long a reply runs on with no page asking for it, and how long it is then kept.
_UNWATCHED_SECONDS = {"local": 600, "public": 120, "kiosk": 5}
_KEPT_SECONDS = {"local": 86_400, "public": 600, "kiosk": 10}
MOST_KEPT = 200

logger = logging.getLogger(__name__)


def request_for(conversation: Conversation, info: EngineInfo, of_operator: Sampling) -> ChatRequest:
    if not info.generates_tokens:  # the page hides its options, so those chosen for another model must not apply
        conversation = Conversation(messages=conversation.messages)
    request = ChatRequest(
        messages=conversation.turns(),
        thinking=conversation.options.thinking if info.has_thinking_switch else None,
        drop_old_turns=True,
        logprobs=_ALTERNATIVES if conversation.options.colour else None,
    )
    filled = conversation.read_task(of_operator.over(info.sampling)).fill(request)
    # The operator's format is what a conversation starts with, so where it has none, plain text was chosen.
    # A model that was trained to a format keeps it.
    return replace(filled, free_text=not (info.task and info.task.format))


class LiveReply:
    """The reply to a conversation, from the moment it is made. It waits for a model that is still loading."""

    def __init__(
        self, chat: ChatService, attachments: Attachments, asked: Conversation, keep: Callable[..., None] | None = None
    ) -> None:
        self._attachments, self._keep = attachments, keep
        self.preparing: Progress | None = None
        """How far the conversation's documents are from being able to answer."""
        self.completion = Completion()
        self.failure: WorkbenchError | None = None
        self.ended = False
        self.watched_at = time.monotonic()
        self._info: EngineInfo | None = None
        self._verbatim = asked.reply_format.kind != "text"
        self._reply: Reply | None = None
        self._stopped = False
        self._began, self._finished = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._run(chat, asked))

    @property
    def was_refused(self) -> bool:
        return self.ended and not self.completion.accepted and not self._stopped

    def entry(self) -> Entry:
        """The reply so far. It is coloured only at the end: a token that is drawn anew cannot be pointed at."""
        completion = self.completion if self.ended else dataclasses.replace(self.completion, logprobs=[])
        entry, info = Entry.of_reply(completion), self._info
        if not info:
            return entry
        picked = not info.generates_tokens
        trained = (picked or info.task is not None) and not info.cites_sources
        return replace(entry, model=info.model, verbatim=self._verbatim and not picked, picked=picked, trained=trained)

    def stop(self) -> None:
        self._stopped = True
        if self._reply:
            self._reply.cancel()

    async def next_frame(self) -> None:
        """Returns when it is time to draw again. The first text and the end do not wait for that."""
        written = len(self.completion.text) + len(self.completion.reasoning)
        with suppress(TimeoutError):
            async with asyncio.timeout(max(FRAME_SECONDS, written / _CHARACTERS_PER_FRAME_SECOND)):
                await (self._finished if self._began.is_set() else self._began).wait()

    async def _run(self, chat: ChatService, asked: Conversation) -> None:
        completion = self.completion
        try:
            self._info, self._reply = await self._begin(chat, asked)
            with self._reply:
                async for event in self._reply:
                    completion.add(event)
                    if completion.text or completion.reasoning or completion.tool_calls:
                        self._began.set()
        except Exception as error:  # noqa: BLE001
            self.failure = reported(error).with_traceback(None)  # the traceback would keep the whole conversation
        finally:
            self._keep_question(asked)
            self.ended, self._reply = True, None
            self._began.set()
            self._finished.set()

    async def _begin(self, chat: ChatService, asked: Conversation) -> tuple[EngineInfo, Reply]:
        if asked.documents:
            return await asyncio.to_thread(self._attachments.ask, asked, self._note)
        while chat.status.loading and not self._stopped:
            await asyncio.sleep(FRAME_SECONDS)
        if self._stopped:
            raise CancelledError("Cancelled.")
        self._info = info = chat.require_info()
        return info, chat.submit(request_for(asked, info, chat.sampling_for(info)))

    def _note(self, progress: Progress) -> None:
        if self._stopped:
            raise CancelledError("Cancelled.")
        self.preparing = progress

    def _keep_question(self, asked: Conversation) -> None:
        """Before the reply is shown as ended, so that a tap on it finds it. A full disk must not cost the answer."""
        if self._keep:
            try:
                self._keep(asked, self.entry(), failed=bool(self.failure) and not self._stopped)
            except WorkbenchError as error:
                logger.warning("The question was not kept. %s", error)


class LiveReplies:
    """Each is known by a random key that its page made up, so only that browser can ask for it. Event loop only."""

    def __init__(self, chat: ChatService, questions: QuestionLog | None = None) -> None:
        self._chat, self._questions = chat, questions
        self._replies: dict[str, LiveReply] = {}
        self.attachments = Attachments(chat.settings)

    def start(self, key: str, asked: Conversation) -> LiveReply:
        """Asking twice, from two tabs or after a lost answer, starts one reply."""
        if key not in self._replies:
            settings = self._chat.settings
            limit = settings.limits.waiting_requests
            # The engine has its own queue, but those that wait for a load are not in it yet.
            if self._chat.status.loading and sum(not reply.ended for reply in self._replies.values()) >= max(1, limit):
                raise QueueFullError("The queue is full: {limit} requests are waiting. Try again shortly.", limit=limit)
            keep = partial(self._questions.add, key) if self._questions else None
            self._replies[key] = LiveReply(self._chat, self.attachments, asked, keep)
        return self._replies[key]

    def find(self, key: str) -> LiveReply | None:
        if reply := self._replies.get(key):
            reply.watched_at = time.monotonic()
        return reply

    def close(self) -> None:
        for reply in self._replies.values():
            reply.stop()
        self.attachments.close()

    def sweep(self, now: float | None = None) -> None:
        """Stop the replies that nobody asks for any more, and in time forget them."""
        now, profile = now or time.monotonic(), self._chat.settings.active_profile
        self.attachments.sweep()
        latest_first = sorted(self._replies.items(), key=lambda item: -item[1].watched_at)
        for place, (key, reply) in enumerate(latest_first):
            unwatched = now - reply.watched_at
            if not reply.ended and unwatched > _UNWATCHED_SECONDS[profile]:
                reply.stop()
            elif reply.ended and (unwatched > _KEPT_SECONDS[profile] or place >= MOST_KEPT):
                del self._replies[key]
