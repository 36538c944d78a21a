"""What the server and a local engine's process say to each other.

The server sends `Submit`, `Cancel`, `Count` and `SendLog`. The worker sends `Progress` while it loads, then
`EngineInfo` or an error, and from then on lists of (number, event or answer).
"""

import os
from typing import NamedTuple

from workbench.prompts.messages import Turn
from workbench.prompts.request import Request
from workbench.settings import Settings


class Launch(NamedTuple):
    module: str
    prepared: os.PathLike[str]
    name: str
    settings: Settings
    memory: int = 0
    """The bytes that it is estimated to take, so that the pool can make room beforehand."""
    holds_device: bool = False


class Submit(NamedTuple):
    number: int
    request: Request
    arrived: float


class Cancel(NamedTuple):
    number: int


class Count(NamedTuple):
    number: int
    messages: tuple[Turn, ...]


class SendLog(NamedTuple):
    number: int


Command = Submit | Cancel | Count | SendLog
