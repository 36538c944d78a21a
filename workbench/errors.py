"""The one family of errors that users see. Each names its cause and its remedy."""

import importlib
import logging
from functools import partial
from types import ModuleType
from typing import Any, Self

from workbench.messages import Message


class WorkbenchError(Exception):
    """Something that could not be done. `template` and `values` stay apart so that the page can translate it.

    The page has no command line, so a template names no flag. A value called `flags` names those that give the remedy:
    it ends the error's text, which the command prints, and is no part of `message`, which the page shows.
    """

    def __init__(self, template: str, /, **values: object) -> None:
        self.template = template
        self.values = values
        self.message = Message(template, **values)
        hint = f" On the command line: {values['flags']}" if "flags" in values else ""
        super().__init__(f"{self.message}{hint}")

    @classmethod
    def of(cls, message: Message) -> Self:
        """A finding's or another error's sentence, as this kind of error."""
        return cls(message.template, **message.values)

    def __reduce__(self) -> tuple[Any, ...]:
        # Errors cross from child processes.
        return partial(type(self), self.template, **self.values), ()


class LimitError(WorkbenchError):
    """The input is past one of the stated limits."""


class NotAllowedError(WorkbenchError):
    """The server's profile forbids this."""


class UnexpectedError(WorkbenchError):
    """A fault of the workbench's own, and not of the input."""


class CancelledError(WorkbenchError):
    """The user stopped the work."""


def reported(error: BaseException) -> WorkbenchError:
    """What to tell the user of any error. One that nobody foresaw is logged, and its details stay in the log."""
    if isinstance(error, WorkbenchError):
        return error
    logging.getLogger(__name__).error("Unexpected failure", exc_info=error)
    return UnexpectedError("The work failed unexpectedly. The server's log has details.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that comes with an optional extra, or say how to add it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise WorkbenchError(
            "This needs the '{extra}' extra. In the project's folder, run: make install",
            extra=extra,
        ) from error
