"""The sampling, length and format that the operator's settings give a request where it says nothing itself."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from workbench.chat.contract import ChatRequest, ReplyFormat, Sampling
from workbench.chat.formats import TypedFormat, read_file, read_schema
from workbench.errors import WorkbenchError
from workbench.settings import SAMPLING_SETTINGS, Settings


@dataclass(frozen=True)
class ReplyDefaults:
    sampling: Sampling
    max_tokens: int | None
    typed_format: TypedFormat
    """As the page's boxes show it."""
    format: ReplyFormat | None

    @classmethod
    def of(cls, settings: Settings) -> Self:
        sampling = Sampling(**{name: getattr(settings, name) for name in SAMPLING_SETTINGS})
        typed = _typed_format(settings)
        return cls(sampling, settings.max_tokens, typed, typed.read())

    def fill(self, request: ChatRequest) -> ChatRequest:
        """A plain prompt to continue is no question, and a format would end a reply that is meant to run on."""
        takes_format = request.messages and not (request.free_text or request.ignore_end)
        return msgspec.structs.replace(
            request,
            sampling=request.sampling.over(self.sampling),
            max_tokens=request.max_tokens or self.max_tokens,
            format=request.format or (self.format if takes_format else None),
        )


def _typed_format(settings: Settings) -> TypedFormat:
    if sum(map(bool, (settings.reply_schema, settings.reply_regex, settings.reply_choices))) > 1:
        raise WorkbenchError("A reply has one format. Set only one of reply_schema, reply_regex and reply_choices.")
    if settings.reply_schema:
        return read_file(Path(settings.reply_schema).expanduser(), _checked_schema, settings.limits.request_bytes)
    if settings.reply_regex:
        return TypedFormat("regex", settings.reply_regex)
    return TypedFormat("choices", "\n".join(settings.reply_choices)) if settings.reply_choices else TypedFormat()


def _checked_schema(text: str) -> TypedFormat:
    read_schema(text)
    return TypedFormat("schema", text)
