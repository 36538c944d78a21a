"""Which way of training suits the cases, and which model it starts from."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.cases.task import Case
from workbench.core.progress import OnProgress
from workbench.messages import Message
from workbench.settings import Settings

WAYS = {"lora": "workbench.training.lora.way"}
CHAT_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Choice(NamedTuple):
    method: str
    base: str
    reason: Message


def choose(cases: Sequence[Case], base: str | None, settings: Settings, progress: OnProgress) -> Choice:
    return Choice("lora", base or CHAT_BASE, Message("The base is a chat model."))
