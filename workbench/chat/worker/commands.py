"""What the server and a local engine's process say to each other.

The server sends `Submit`, `Embed`, `Cancel`, `Count` and `SendLog`. The worker sends `Progress` while it loads, then
`EngineInfo` or an error, and from then on lists of (number, event or answer).
"""

import os
from typing import NamedTuple

from workbench.chat.contract import ChatRequest, EmbeddingRequest, Turn
from workbench.settings import Settings


class Launch(NamedTuple):
    module: str
    prepared: os.PathLike[str]
    name: str
    settings: Settings
    turns: str | None = None
    """The file through which it takes turns at the cores with other engines."""


class Submit(NamedTuple):
    number: int
    request: ChatRequest
    arrived: float


class Embed(NamedTuple):
    number: int
    request: EmbeddingRequest


class Cancel(NamedTuple):
    number: int


class Count(NamedTuple):
    number: int
    messages: tuple[Turn, ...]


class SendLog(NamedTuple):
    number: int


Command = Submit | Embed | Cancel | Count | SendLog
