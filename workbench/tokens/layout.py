"""The text that a tokenizer is finally given: the chat template rendered, and each image and video in its place.

A run of placeholders is written once and its length kept beside it. A placeholder is a token of its own,
so its neighbours are split the same way however often it is repeated.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench.errors import WorkbenchError
from workbench.tokens.messages import Turn
from workbench.tokens.model import Model
from workbench.tokens.prompt import Options
from workbench.tokens.vision.family import Family


@dataclass(frozen=True)
class Insert:
    """One image or video, as `Family.spell` writes it."""

    kind: str
    text: str
    run_length: int


@dataclass(frozen=True)
class Layout:
    text: str
    run_lengths: Sequence[int] = ()
    """For each placeholder in the text, how many tokens it stands for. One that the user typed stands for 1."""


def lay_out_plain(text: str, inserts: Sequence[Insert], family: Family | None) -> Layout:
    """Media come before the text."""
    return _join([*inserts, text], family) if family and inserts else Layout(text)


def lay_out_chat(
    model: Model, turns: Sequence[Turn], inserts: Sequence[Insert], family: Family | None, options: Options
) -> Layout:
    """Media come at the start of the last user turn."""
    as_parts = _wants_parts(model)

    def render(messages: list[dict[str, Any]]) -> str:
        return model.template.render(messages, generation_prompt=options.generation_prompt, thinking=options.thinking)

    if not (family and inserts):
        return Layout(render(_messages(turns, as_parts)))
    holder = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=None)
    if holder is None:
        raise WorkbenchError("Images and videos go in a user turn, and this conversation has none. Add one.")
    slots = {"image": family.image_slot, "video": family.video_slot}
    pattern = "|".join(re.escape(slot) for slot in slots.values() if slot)
    # A slot's marker that the user typed is no image: it is broken up until the real ones are filled.
    mask = _unused_character("".join(turn.content for turn in turns))

    def break_up(slot: re.Match[str]) -> str:
        return slot[0][0] + mask + slot[0][1:]

    masked = [Turn(turn.role, re.sub(pattern, break_up, turn.content)) for turn in turns]

    def render_with(media: list[dict[str, str]] | str) -> list[str]:
        messages = _messages(masked, isinstance(media, list) or as_parts)
        if isinstance(media, str) and as_parts:
            messages[holder]["content"][0]["text"] = media + messages[holder]["content"][0]["text"]
        else:
            messages[holder]["content"] = media + messages[holder]["content"]
        return re.split(f"({pattern})", render(messages))

    wanted = sorted(slots[insert.kind] for insert in inserts)
    try:
        pieces = render_with([{"type": insert.kind} for insert in inserts])
    except WorkbenchError:
        pieces = []
    if sorted(pieces[1::2]) != wanted:  # a template for text alone, whose user writes the slots
        pieces = render_with("".join(slots[insert.kind] for insert in inserts))
    if sorted(pieces[1::2]) != wanted:
        raise WorkbenchError("The model's chat template leaves out the images or videos. Count them as plain text.")
    queues = {slot: iter([insert for insert in inserts if insert.kind == kind]) for kind, slot in slots.items()}
    return _join(
        [next(queues[piece]) if at % 2 else piece.replace(mask, "") for at, piece in enumerate(pieces)], family
    )


def _messages(turns: Sequence[Turn], as_parts: bool) -> list[dict[str, Any]]:
    if as_parts:
        return [turn.to_message() | {"content": [{"type": "text", "text": turn.content}]} for turn in turns]
    return [turn.to_message() for turn in turns]


def _wants_parts(model: Model) -> bool:
    """Some vision templates silently drop a content that is a string and not a list of parts."""
    template, probe = model.template, [Turn("user", "7f3a9c")]

    def keeps_text(as_parts: bool) -> bool:
        try:
            return probe[0].content in template.render(_messages(probe, as_parts))
        except WorkbenchError:
            return False

    return not keeps_text(False) and keeps_text(True)


def _unused_character(text: str) -> str:
    used = set(text)
    return next(chr(code) for code in range(0x10FFFD, 0, -1) if chr(code) not in used)


def _join(parts: Sequence[Insert | str], family: Family) -> Layout:
    texts, run_lengths = [], []
    for part in parts:
        text, length = (part, 1) if isinstance(part, str) else (part.text, part.run_length)
        texts.append(text)
        run_lengths += [length] * sum(map(text.count, family.placeholders))
    return Layout("".join(texts), run_lengths)
