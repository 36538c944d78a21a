"""Reading a request's body up to a limit, and handing it on."""

from starlette.requests import Request
from starlette.types import Message, Receive

from workbench.core.formatting import format_bytes
from workbench.errors import LimitError


async def read_body(request: Request, limit: int) -> bytes:
    """Refuses by the declared length before reading, and by the real one while reading."""
    too_large = LimitError("The request is over the limit of {limit}. Send less at a time.", limit=format_bytes(limit))
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def replay(body: bytes, receive: Receive) -> Receive:
    """A `receive` that gives the body again, and then whatever the connection has next."""
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def replayed() -> Message:
        return pending.pop() if pending else await receive()

    return replayed
