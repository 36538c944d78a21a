"""What a model is calibrated on, and the windows of tokens that are cut from it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from workbench.cases.task import Case, Task
from workbench.convert.calibration.imatrix import is_imatrix
from workbench.core.text import read_text
from workbench.errors import WorkbenchError
from workbench.llama.model import Model
from workbench.messages import Message
from workbench.prompts.messages import read_messages
from workbench.prompts.rendering import Renderer
from workbench.prompts.request import ChatRequest
from workbench.prompts.templates import ChatTemplate
from workbench.prompts.tokenizers.gguf import encode_prompt

Item = TypeVar("Item")
BUNDLED_TEXT = Path(__file__).parent / "data" / "text.txt"
_BUNDLED_CONVERSATIONS = BUNDLED_TEXT.with_name("conversations.json")
WINDOW_TOKENS = 512  # llama-imatrix's
MOST_TOKENS = 32_768
_FEWEST_TOKENS = 32
# More than enough for the most tokens. The rest of a large file is never rendered or tokenized.
_MOST_CONVERSATIONS = 2_000
_MOST_PIECES, _PIECE_CHARACTERS = 100, 3_000


@dataclass(frozen=True)
class Calibration:
    """With no texts and no cases, the bundled ones are used."""

    texts: Sequence[str] = ()
    cases: Sequence[Case] = ()
    """Each is the very prompt that an evaluation sends under `task`, followed by its expected answer."""
    task: Task = field(default_factory=Task)
    imatrix: Path | None = None
    """An importance matrix in one of llama.cpp's formats."""
    name: str = ""
    """Of the file that it came from."""
    read_as: Message | None = None
    """Which of that file's columns were used."""

    @classmethod
    def from_file(cls, path: Path, limit: int) -> "Calibration":
        """An importance matrix, or else a text."""
        if is_imatrix(path):
            return cls(imatrix=path.absolute(), name=path.name)
        if not (text := read_text(path, limit)).strip():
            raise WorkbenchError("{name} holds no text to calibrate on.", name=path.name)
        return cls(texts=[text], name=path.name)


@dataclass(frozen=True)
class Sample:
    windows: list[list[int]]
    is_whole: bool
    """False if there was more than the most tokens, so that the windows are spread over it."""

    @property
    def tokens(self) -> int:
        return sum(map(len, self.windows))


def take_sample(calibration: Calibration, model: Model) -> Sample:
    texts = [calibration.texts] if isinstance(calibration.texts, str) else calibration.texts
    conversations = [_solved(calibration.task, case) for case in calibration.cases]
    if not texts and not conversations:
        texts = [BUNDLED_TEXT.read_text("utf-8")]
        conversations = [
            ChatRequest(messages=read_messages(one)) for one in json.loads(_BUNDLED_CONVERSATIONS.read_bytes())
        ]
    rendered = _rendered(spread(conversations, _MOST_CONVERSATIONS), model)
    pieces = [(text, False) for text in texts] + [(text, True) for text in rendered]
    is_long = sum(len(text) for text, _ in pieces) > _MOST_PIECES * _PIECE_CHARACTERS
    if is_long:
        joined = (("\n\n".join(texts), False), ("".join(rendered), True))
        pieces = [
            (text[start : start + _PIECE_CHARACTERS], has_markers)
            for text, has_markers in joined
            for start in range(0, len(text), _PIECE_CHARACTERS)
        ]
        pieces = spread(pieces, _MOST_PIECES)
    tokens: list[int] = []
    for text, is_rendered in pieces:
        tokens += encode_prompt(model, text) if is_rendered else model.encode(text, parse_special=False)
    if len(tokens) < _FEWEST_TOKENS:
        raise WorkbenchError(
            "The calibration text has only {count} tokens. Give a few thousand, or use the bundled text.",
            count=len(tokens),
        )
    windows = _windows(tokens, model)
    kept = spread(windows, MOST_TOKENS // len(windows[0]))
    return Sample(kept, not is_long and len(kept) == len(windows) and len(rendered) == len(conversations))


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """At most so many of the items, evenly spaced."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _solved(task: Task, case: Case) -> ChatRequest:
    request = task.request(case)
    return replace(request, messages=(*request.messages, case.answer_turn()))


def _rendered(conversations: Sequence[ChatRequest], model: Model) -> list[str]:
    if not (conversations and model.chat_template):
        return ["".join(f"{turn.content}\n\n" for turn in one.messages) for one in conversations]
    renderer = Renderer(ChatTemplate(model.chat_template, model.template_markers, model.markers))
    return [
        renderer.render(one.messages, one.tools, generation_prompt=False, thinking=one.thinking)
        for one in conversations
    ]


def _windows(tokens: list[int], model: Model) -> list[list[int]]:
    """As llama-imatrix cuts them, except that it drops a last one that is not full."""
    size = min(WINDOW_TOKENS, model.trained_context or WINDOW_TOKENS)
    start = [model.bos_id] if model.adds_bos and model.bos_id is not None else []
    if tokens[: len(start)] != start:
        tokens = start + tokens
    return [start + tokens[first + len(start) : first + size] for first in range(0, len(tokens), size)]
