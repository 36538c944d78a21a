"""What a trained chat model's GGUF says about its job: the task that it is asked with, and when it declines."""

import math
import shutil
import struct
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from workbench.cases.task import Task
from workbench.engines.copying import held_to_prompt
from workbench.engines.events import Verdict
from workbench.errors import WorkbenchError
from workbench.prompts.request import ChatRequest, ReplyFormat

KEY = "workbench.task"
_ALIGNMENT = 32  # GGUF's default, which the workbench's files have
_STRING = 8  # GGUF's number for that type


class OwnTask(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    task: Task
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    """Answers with a lower confidence are declined."""
    names: tuple[str, ...] = ()
    """From its cases, for a speech model to listen for."""

    copied: tuple[str, ...] = ()
    """The fields whose values are always pieces of the prompt."""

    def narrowed(self, request: ChatRequest) -> ChatRequest:
        """A request that brings another format is left as it is."""
        if not (request.messages and self.task.schema and request.format == self.task.format):
            return request
        schema = held_to_prompt(self.task.schema, self.copied, request.messages[-1].content)
        return msgspec.structs.replace(request, format=ReplyFormat(schema=schema))

    def verdict(self, log_probability: float, *, is_empty: bool) -> Verdict:
        """The confidence is the model's own probability of its whole answer. It says nothing in order to decline."""
        confidence = 0.0 if is_empty else math.exp(log_probability)
        return Verdict(declined=is_empty or confidence < self.threshold, confidence=confidence)

    def header_entry(self) -> bytes:
        """Padded to a multiple of the alignment, so that adding it to a header leaves the tensors aligned."""
        start, value = (
            struct.pack("<Q", len(KEY)) + KEY.encode() + struct.pack("<I", _STRING),
            msgspec.json.encode(self),
        )
        value += b" " * (-(len(start) + 8 + len(value)) % _ALIGNMENT)
        return start + struct.pack("<Q", len(value)) + value

    def write_into(self, source: Path, target: Path) -> None:
        """Copy a GGUF that has no task yet, with this one."""
        with source.open("rb") as plain, target.open("wb") as file:
            start, keys = struct.unpack("<16sQ", plain.read(24))
            file.write(struct.pack("<16sQ", start, keys + 1) + self.header_entry())
            shutil.copyfileobj(plain, file)


def read_own_task(text: str | None, name: str) -> OwnTask | None:
    """`text` is the value of `KEY` in a file's header."""
    try:
        return None if text is None else msgspec.json.decode(text, type=OwnTask)
    except (ValueError, WorkbenchError) as error:
        raise WorkbenchError(
            "The task that {name} carries cannot be read ({reason}). Update the workbench, or train it again.",
            name=name,
            reason=str(error),
        ) from error
