"""A count, and its forms as JSON and CSV."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import msgspec

from workbench.core.tables import Table
from workbench.errors import LimitError
from workbench.messages import Message
from workbench.prompts.markers import without_breaks
from workbench.prompts.tokenizers.contract import Tokenizer
from workbench.tokens.fitting import Fit
from workbench.tokens.pricing import Priced
from workbench.tokens.prompt import Options, Prompt
from workbench.tokens.vision.family import Family

FORMAT_VERSION = 1
MAX_EXPORTED_PLACEHOLDERS = 2_000_000
MEDIA_TERMS = Message(
    "Placeholders are the positions that an image or video fills in the prompt. "
    "Wrappers are the markers, labels and times that the processor writes around them."
)
_COLUMNS = ("text_tokens", "template_tokens", "placeholder_tokens", "wrapper_tokens", "total", "context", "exact")


@dataclass(frozen=True)
class Encoded:
    """The prompt's tokens, with each run of placeholders once and its length in `runs`, by position."""

    tokenizer: Tokenizer
    text: str
    ids: Sequence[int]
    add_special: bool
    runs: Mapping[int, int] = field(default_factory=dict)
    lacks_media: bool = False
    """Whether the prompt's images and videos are left out, as the vocabulary has no placeholder for them."""


class _Token(msgspec.Struct, gc=False):
    id: int
    token: str
    offsets: tuple[int, int] | None


@dataclass(frozen=True, kw_only=True)
class Count:
    model: str
    text_tokens: int
    template_tokens: int
    """What a chat template adds or, to plain text, the tokenizer's own BOS and EOS."""
    characters: int
    bytes: int
    media: Sequence[Priced] = ()
    context: int | None = None
    why_estimated: Message | None = None
    notes: Sequence[Message] = ()
    fit: Fit | None = None
    family: Family | None = None
    prompt: Prompt = field(repr=False)
    options: Options = field(repr=False)
    encoded: Encoded | None = field(default=None, repr=False)

    @property
    def placeholder_tokens(self) -> int:
        return sum(item.media.count * item.cost.placeholders for item in self.media)

    @property
    def wrapper_tokens(self) -> int:
        return sum(item.media.count * item.cost.wrappers for item in self.media)

    @property
    def total(self) -> int:
        return self.text_tokens + self.template_tokens + self.placeholder_tokens + self.wrapper_tokens

    @property
    def exact(self) -> bool:
        return self.why_estimated is None

    @property
    def placeholders_exact(self) -> bool:
        return not (self.media and self.family and self.family.doubt(self.prompt.media))

    @property
    def wrappers_exact(self) -> bool:
        return all(item.wrappers_exact for item in self.media)

    @property
    def missing_ids(self) -> Message | None:
        """What a list of this count's tokens lacks, and why."""
        if self.encoded is None:
            return Message("There are no token ids to list or export, because the model's tokenizer could not be had.")
        if self.encoded.lacks_media:
            return Message("The token ids leave out the images and videos, for which this vocabulary has no markers.")
        return None

    @property
    def fits(self) -> bool | None:
        return self.total <= self.context if self.context else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "family": self.family and self.family.name,
            **{name: getattr(self, name) for name in (*_COLUMNS, "fits", "characters", "bytes")},
            "why_estimated": self.why_estimated and str(self.why_estimated),
            "placeholders_exact": self.placeholders_exact,
            "largest_fit": self.fit and asdict(self.fit),
            "media": [_describe(item) for item in self.media],
            "notes": [str(note) for note in self.notes],
        }

    def to_json(self) -> str:
        """All of `to_dict`, with the text, the settings and every token. Offsets count characters of `prompt`."""
        chosen = {name: value for name, value in asdict(self.options).items() if name != "settings"}
        turns = self.prompt.turns
        document = {
            "version": FORMAT_VERSION,
            **self.to_dict(),
            "notes": [str(note) for note in (*self.notes, self.missing_ids) if note],
            "settings": {**chosen, "chat": turns is not None, "vision": self.family and self.family.settings},
            "text": self.prompt.text,
            "messages": turns and [turn.to_message() for turn in turns],
            "prompt": self.encoded and without_breaks(self.encoded.text),
            "tokens": self._tokens(self.encoded) if self.encoded else [],
        }
        return msgspec.json.encode(document).decode()

    def _tokens(self, encoded: Encoded) -> list[_Token]:
        if self.placeholder_tokens > MAX_EXPORTED_PLACEHOLDERS:
            raise LimitError(
                "An export holds at most {limit:,} placeholders. Give fewer images or frames.",
                limit=MAX_EXPORTED_PLACEHOLDERS,
            )
        distinct = list(set(encoded.ids))
        pieces = dict(zip(distinct, encoded.tokenizer.describe(distinct), strict=True))
        offsets = encoded.tokenizer.offsets(encoded.text, add_special=encoded.add_special)
        added_bos = [None] * (len(encoded.ids) - len(offsets))
        tokens: list[_Token] = []
        for position, (token, span) in enumerate(zip(encoded.ids, [*added_bos, *offsets], strict=True)):
            tokens += [_Token(token, pieces[token].spelling, span)] * encoded.runs.get(position, 1)
        return tokens


def _describe(item: Priced) -> dict[str, Any]:
    media, cost = item.media, item.cost
    return {
        "kind": media.kind,
        "name": media.label.encode(errors="replace").decode(),
        "count": media.count,
        "width": media.width,
        "height": media.height,
        "frames": cost.frames,
        "source_frames": media.frames,
        "source_fps": media.fps,
        "resized_width": cost.resized[0],
        "resized_height": cost.resized[1],
        "grid_columns": cost.grid[0],
        "grid_rows": cost.grid[1],
        "placeholder_tokens": cost.placeholders,
        "wrapper_tokens": cost.wrappers,
        "wrappers_exact": item.wrappers_exact,
        "explanation": str(cost.reason),
        "sampling": cost.sampling and str(cost.sampling),
    }


@dataclass(frozen=True)
class Refusal:
    """Stands in a comparison for a model that could not count the input."""

    model: str
    reason: Message

    def to_dict(self) -> dict[str, Any]:
        return {"model": self.model, "error": str(self.reason)}


@dataclass(frozen=True)
class Comparison:
    models: Sequence[Count | Refusal]

    def to_dict(self) -> dict[str, Any]:
        return {"models": [row.to_dict() for row in self.models]}

    def to_csv(self) -> str:
        header = ("model", "family", *_COLUMNS, "fits", "why_estimated", "error")
        return Table(header, [[row.get(name) for name in header] for row in self.to_dict()["models"]]).to_csv()
