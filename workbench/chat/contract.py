"""The public names of a request and of a reply's events."""

from workbench.engines.events import Accepted, CallPart, Finished, Reasoning, Source, Text, Verdict
from workbench.prompts.messages import Picture, Tool, ToolCall, Turn
from workbench.prompts.request import ChatRequest, ReplyFormat, Sampling

__all__ = [
    "Accepted",
    "CallPart",
    "ChatRequest",
    "Finished",
    "Picture",
    "Reasoning",
    "ReplyFormat",
    "Sampling",
    "Source",
    "Text",
    "Tool",
    "ToolCall",
    "Turn",
    "Verdict",
]
