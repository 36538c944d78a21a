"""Bounds what Gradio holds for visitors. Left alone, it keeps 10,000 of them, with their conversations, for good."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

import gradio as gr

from workbench.settings import Settings

MOST_SESSIONS = 200
MOST_DEPARTED = 8
# A page whose connection dropped finds its open trace again within this time.
_KEEP_SECONDS = {"local": 3600, "public": 600, "kiosk": 0}
_BETWEEN_CALLS_SECONDS = 5


class Sessions:
    """Used from the event loop only. A visitor is present while their page holds its heartbeat open."""

    def __init__(self, settings: Settings, pages: Sequence[gr.Blocks]) -> None:
        self._pages = pages
        self._keep_seconds = max(_KEEP_SECONDS[settings.active_profile], _BETWEEN_CALLS_SECONDS)
        self._heartbeats: Counter[str] = Counter()
        for page in pages:
            page.state_holder.capacity = MOST_SESSIONS

    @contextmanager
    def present(self, session: str) -> Iterator[None]:
        self._heartbeats[session] += 1
        try:
            yield
        finally:
            self._heartbeats -= Counter([session])

    def sweep(self, now: datetime | None = None) -> None:
        """Forget those who have left, but for the latest few."""
        now = now or datetime.now()
        for page in self._pages:
            holder, queue = page.state_holder, page._queue
            working = {event.session_hash for event in queue.event_ids_to_events.values()}
            departed = sorted(
                ((now - used).total_seconds(), session)
                for session, used in list(holder.time_last_used.items())
                if session not in self._heartbeats and session not in working
            )
            for place, (idle, session) in enumerate(departed):
                if idle > (self._keep_seconds if place < MOST_DEPARTED else _BETWEEN_CALLS_SECONDS):
                    holder.session_data.pop(session, None)
                    holder.time_last_used.pop(session, None)
                    queue.pending_messages_per_session.pop(session, None)
                    queue.pending_event_ids_session.pop(session, None)
