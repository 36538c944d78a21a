"""Bounds Gradio's queue, and slows its polling, which takes CPU from the model."""

import sys

import gradio as gr

from workbench.settings import Settings

MOST_QUEUED_CALLS = 256
_OTHER_TABS_CALLS = 40


def tune_queue(page: gr.Blocks, settings: Settings) -> None:
    """Call it once the page is mounted, since mounting sets some of these."""
    page.api_open = False  # /run would skip the queue, and each handler's limit with it
    queue = page._queue
    queue.max_size = MOST_QUEUED_CALLS
    # Waiting replies hold a place each, and must leave some for the other tabs.
    queue.max_thread_count = settings.slots + settings.limits.waiting_requests + _OTHER_TABS_CALLS
    queue.sleep_when_free = 0.03  # it looks for new events 1,000 times a second
    queue.progress_update_sleep_when_free = 1.0  # and 100 times for gr.Progress, which we do not use
    # Or it would build a table of its last 10,000 calls after each one, for a page that we do not serve.
    queue.ANALYTICS_MAX_EVENTS, queue.ANAYLTICS_CACHE_FREQUENCY = 1, sys.maxsize
