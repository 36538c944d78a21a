"""What an engine is: a request goes in, and events stream out.

It declares what it can do, and nobody asks which it is.
"""

from collections.abc import Sequence
from typing import Protocol

import msgspec

from workbench.cases.task import Task
from workbench.engines.reply import Reply
from workbench.errors import LimitError, WorkbenchError
from workbench.prompts.messages import Turn
from workbench.prompts.request import DEFAULT_SAMPLING, Request, Sampling


class InvalidReplyError(WorkbenchError):
    """The finished reply breaks its format or a tool's schema. `values["name"]`, where present, is the field."""


class NoRoomError(WorkbenchError):
    """The settings leave no room, in the context or in memory, to answer anyone."""


class ContextOverflowError(LimitError):
    """The prompt does not fit in the model's context."""


class QueueFullError(LimitError):
    """Too many requests are waiting."""


class EngineUnavailableError(WorkbenchError):
    """No model is ready, or the engine failed while it worked on the request."""


class EngineInfo(msgspec.Struct, frozen=True, kw_only=True):
    """What a loaded engine is and can do. Front ends ask this, never the engine's class."""

    engine: str
    model: str
    """The name that /v1/models lists."""
    context: int | None = None
    slots: int | None = None
    """How many replies are generated at once."""
    sampling: Sampling = DEFAULT_SAMPLING
    chats: bool = True
    generates_tokens: bool = True
    """False for a model that picks its answer. It has no sampling options, no token counts and no speed to show."""
    task: Task | None = None
    """The system prompt, format and tools that the model's file carries. They go before the operator's."""
    cites_sources: bool = False
    """It answers from documents. When it declines, its text says so, and is no guess at an answer."""
    topics: tuple[str, ...] = ()
    """What it can be asked about. The page offers them where the operator has named no questions."""
    embeds: bool = False
    """A remote server's model has both, since only asking it shows which it does."""
    reranks: bool = False
    hears: bool = False
    """Whether it turns speech into text."""
    names: tuple[str, ...] = ()
    """Unusual words in its documents or cases, the commonest first, for a speech model to listen for."""
    sees: bool = False
    """Whether turns may hold pictures. A remote server is given them, and may refuse."""
    image_tokens: int | None = None
    """The budget for one picture, on a local model that sees."""
    has_thinking_switch: bool = False
    has_step_log: bool = False
    counts_tokens: bool = False
    path: str | None = None
    """The file or folder that was loaded, for the Inspect tab."""
    tokenizer_path: str | None = None
    """Where its tokenizer and template are, for the Tokens tab."""
    other_models: tuple[str, ...] = ()
    """Further names that a remote server offers."""
    settings: dict[str, int | bool | str] = {}
    """The engine settings that it runs with, if it takes any."""


class Engine(Protocol):
    info: EngineInfo
    trouble: WorkbenchError | None
    """Why it is not answering just now."""

    @property
    def pid(self) -> int | None:
        """The process that holds the model, if it is on this machine."""

    def submit(self, request: Request) -> Reply:
        """Start a reply without blocking. A refusal is raised here or from the reply's first event."""

    def count_tokens(self, messages: Sequence[Turn]) -> int:
        """A conversation's length. Called only if `info.counts_tokens`."""

    def step_log(self) -> bytes:
        """The log as a file. Called only if `info.has_step_log`."""

    def close(self) -> None:
        """End every open reply with an error, and give back all memory."""
