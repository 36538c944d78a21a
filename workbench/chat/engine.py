"""What the chat service needs of an engine, local or remote."""

from collections.abc import Sequence
from typing import Protocol

from workbench.chat.contract import ChatRequest, EmbeddingRequest, EngineInfo, Turn
from workbench.chat.reply import Reply
from workbench.errors import WorkbenchError


class Engine(Protocol):
    info: EngineInfo
    trouble: WorkbenchError | None
    """Why it is not answering just now."""

    @property
    def pid(self) -> int | None:
        """The process that holds the model, if it is on this machine."""

    def submit(self, request: ChatRequest) -> Reply:
        """Start a reply without blocking. A refusal is raised here or from the reply's first event."""

    def embed(self, request: EmbeddingRequest) -> Reply:
        """Like `submit`; the reply's `Vectors` events hold the embeddings."""

    def count_tokens(self, messages: Sequence[Turn]) -> int | None:
        """A conversation's length; None without a tokenizer."""

    def step_log(self) -> bytes:
        """The log as a file. Called only if `info.has_step_log`."""

    def close(self) -> None:
        """End every open reply with an error, and give back all memory."""
