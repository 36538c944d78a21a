"""Showing the progress of work that blocks, such as a download."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

from workbench.core.progress import OnProgress, Progress
from workbench.messages import Message


def in_background(work: Callable[[OnProgress], object]) -> Iterator[Progress]:
    """The latest progress a few times a second until the work ends; then its error, if it raised one."""
    latest = [Progress(Message("Looking for the tokenizer"))]
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work, lambda progress: latest.__setitem__(0, progress))
    pool.shutdown(wait=False)  # a visitor who leaves must not hold up the server
    while wait([future], timeout=0.3).not_done:
        yield latest[0]
    future.result()
