"""What the chat service needs of an engine, local or remote."""

from typing import Protocol

from workbench.chat.contract import ChatRequest, EngineInfo
from workbench.chat.reply import Reply


class Engine(Protocol):
    info: EngineInfo

    @property
    def pid(self) -> int | None:
        """The process that holds the model, if it is on this machine."""

    def submit(self, request: ChatRequest) -> Reply:
        """Start a reply without blocking. A refusal is raised here or from the reply's first event."""

    def step_log(self) -> bytes:
        """The log as a file. Called only if `info.has_step_log`."""

    def close(self) -> None:
        """End every open reply with an error, and give back all memory."""
