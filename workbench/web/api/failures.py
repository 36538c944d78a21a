"""Errors as HTTP answers, all in OpenAI's shape."""

from collections.abc import Callable, Iterable
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from workbench.chat.model_names import UnknownModelError
from workbench.core.nesting import too_deep
from workbench.core.policy import Policy
from workbench.core.text import clean_text
from workbench.engines.contract import ContextOverflowError, EngineUnavailableError, InvalidReplyError, QueueFullError
from workbench.errors import LimitError, NotAllowedError, UnexpectedError, WorkbenchError
from workbench.prompts.request import InvalidRequestError


class UnauthorizedError(WorkbenchError):
    """The key is missing or wrong."""


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorBody(BaseModel):
    error: ErrorDetail


# For /openapi.json, which would otherwise promise FastAPI's own 422.
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "Refused; the message says why"},
    503: {"model": ErrorBody, "description": "No model answers just now"},
}

# The first class that matches decides: status, OpenAI's error type, and its code.
_KINDS: tuple[tuple[type[WorkbenchError], int, str, str | None], ...] = (
    (ContextOverflowError, 400, "invalid_request_error", "context_length_exceeded"),
    (UnauthorizedError, 401, "authentication_error", "invalid_api_key"),
    (NotAllowedError, 403, "permission_error", None),
    (UnknownModelError, 404, "invalid_request_error", "model_not_found"),
    (InvalidReplyError, 422, "invalid_reply_error", "invalid_reply"),
    (UnexpectedError, 500, "server_error", None),
    (QueueFullError, 429, "rate_limit_error", "queue_full"),
    (LimitError, 413, "invalid_request_error", "request_too_large"),
    (EngineUnavailableError, 503, "server_error", "engine_unavailable"),
    (WorkbenchError, 400, "invalid_request_error", None),
)
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "2"}}
# Where an option may have several types, pydantic adds the one that it tried to the option's name.
_TYPE_NAMES = ("str", "int", "bool")


def describe(error: WorkbenchError, censor: Callable[[str], str] = str) -> tuple[int, dict[str, Any]]:
    """The status, and the body."""
    status, kind, code = next(row[1:] for row in _KINDS if isinstance(error, row[0]))
    option = str(error.values.get("name", "")) if status in (400, 422) else ""
    # A message may quote the request, which can hold any text.
    return status, _body(clean_text(censor(str(error))), kind, clean_text(option) or None, code)


def error_response(error: WorkbenchError, censor: Callable[[str], str] = str) -> JSONResponse:
    status, body = describe(error, censor)
    return JSONResponse(body, status, _HEADERS.get(status))


def install(app: FastAPI, policy: Policy) -> None:
    @app.exception_handler(WorkbenchError)
    async def refused(_: Request, error: WorkbenchError) -> JSONResponse:
        return error_response(error, policy.shown)

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        first = error.errors()[0]
        if first["type"] == "json_invalid" or len(first["loc"]) < 2:
            return error_response(InvalidRequestError("The body must be a JSON object, sent as application/json."))
        steps = (part for part in first["loc"][1:] if part not in _TYPE_NAMES)
        name = ".".join(str(part) for part in steps if str(part).isidentifier() or isinstance(part, int))
        return error_response(InvalidRequestError("{name} is not valid: {reason}.", name=name, reason=first["msg"]))

    @app.exception_handler(HTTPException)
    async def other(_: Request, error: HTTPException) -> JSONResponse:
        if isinstance(error.__cause__, RecursionError):
            return error_response(too_deep())
        return JSONResponse(_body(error.detail), error.status_code, error.headers)


def wrong_method(allowed: Iterable[str]) -> JSONResponse:
    methods = ", ".join(allowed)
    return JSONResponse(_body(f"This route takes {methods}."), 405, {"Allow": methods})


def unknown_path(known: Iterable[str]) -> JSONResponse:
    return JSONResponse(_body(f"There is no such route. This server has {', '.join(known)}.", code="unknown_url"), 404)


def _body(
    message: str, kind: str = "invalid_request_error", param: str | None = None, code: str | None = None
) -> dict[str, Any]:
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}
