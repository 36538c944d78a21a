"""A server's refusals and the network's failures, as the errors that the front ends know."""

import re
import ssl

import httpx
import msgspec

from workbench.engines.contract import ContextOverflowError, EngineUnavailableError, QueueFullError
from workbench.engines.remote.address import Address
from workbench.errors import WorkbenchError
from workbench.prompts.request import InvalidRequestError

# The wording of OpenAI, vLLM, SGLang, llama-server, Ollama, this workbench and, in Chinese, `axllm serve`.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (model|allowed) length|max_model_len|上下文已超过", re.IGNORECASE
)


class RouteMissingError(EngineUnavailableError):
    """The server answered 404."""


def refusal(address: Address, status: int, body: bytes) -> WorkbenchError:
    """`status` is 200 for an error that came inside a stream."""
    server, reason = address.name, address.hide(_reason(body)).rstrip(".") or httpx.codes.get_reason_phrase(status)
    if status in (401, 403):  # the reason is left out: servers quote part of the key in it
        return EngineUnavailableError(
            "{server} wants a valid key ({status}). Set WORKBENCH_REMOTE_KEY to it.", server=server, status=status
        )
    if 300 <= status < 400:
        return EngineUnavailableError(
            "{server} answered with a redirect ({status}), which is not followed. Give the final address.",
            server=server,
            status=status,
        )
    if status in (404, 405):
        return RouteMissingError(
            "{server} has no such route or model ({status}: {reason}). "
            "Check the base URL and the remote_model setting.",
            flags="--remote-model",
            server=server,
            status=status,
            reason=reason,
        )
    if status == 429:
        return QueueFullError("{server} is busy (429: {reason}). Try again shortly.", server=server, reason=reason)
    if _OVERFLOW.search(f"{body.decode(errors='replace')} {reason}"):  # in the body, Chinese may be escaped
        return ContextOverflowError(
            "The prompt does not fit in the context at {server}: {reason}. Shorten it.", server=server, reason=reason
        )
    if known := _axllm_failure(server, reason):
        return known
    if 400 <= status < 500:
        return InvalidRequestError("{server} refused the request: {reason}.", server=server, reason=reason)
    return EngineUnavailableError(
        "{server} failed: {reason}. Try again, or see that server's log.", server=server, reason=reason
    )


def _axllm_failure(server: str, reason: str) -> WorkbenchError | None:
    """`axllm serve` gives all its failures one code, so only their Chinese words tell them apart."""
    if "多模态输入处理失败" in reason:
        return InvalidRequestError("{server} could not read a picture or a video. Send a JPEG or a PNG.", server=server)
    if "模型运行失败" in reason:
        return EngineUnavailableError("The model at {server} wrote nothing. Try again.", server=server)
    if "/reset" in reason and not reason.isascii():
        return InvalidRequestError(
            "{server} cannot go on from an edited conversation that has pictures. Start a new one.", server=server
        )
    return None


def unreachable(address: Address, error: Exception) -> EngineUnavailableError:
    cause: BaseException = error
    while (deeper := cause.__cause__ or cause.__context__) and not isinstance(cause, ssl.SSLError):
        cause = deeper
    if isinstance(cause, ssl.SSLError):
        return EngineUnavailableError(
            "No secure connection to {server} could be made ({reason}). "
            "Use http:// if it has no TLS, or set SSL_CERT_FILE if its certificate is your own.",
            server=address.name,
            reason=cause.reason,
        )
    return EngineUnavailableError(
        "Cannot connect to {server}: the connection was refused, or the host is unknown or silent. "
        "Check the address, and that the server is running.",
        server=address.name,
    )


def stalled(address: Address, seconds: float) -> EngineUnavailableError:
    return EngineUnavailableError(
        "{server} stalled: it sent nothing for {seconds:g} s. Try again, or raise WORKBENCH_REMOTE_TIMEOUT.",
        server=address.name,
        seconds=seconds,
    )


def connection_cut(address: Address) -> EngineUnavailableError:
    return EngineUnavailableError(
        "The connection to {server} was cut before the reply was complete. Try again, or see that server's log.",
        server=address.name,
    )


def wrong_protocol(address: Address) -> EngineUnavailableError:
    return EngineUnavailableError(
        "{server} does not answer in OpenAI's protocol. Check the base URL; it usually ends in /v1.",
        server=address.name,
    )


def _reason(body: bytes) -> str:
    """The sentence in an error's body, wherever this server puts it."""
    try:
        found = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return "" if body.lstrip().startswith(b"<") else body.decode(errors="replace")
    while isinstance(found, dict):
        found = next((found[key] for key in ("error", "message", "detail") if found.get(key)), "")
    return str(found)
