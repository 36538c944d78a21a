"""The text that a tokenizer is finally given: the chat template rendered, and each image and video in its place.

A run of placeholders is written once and its length kept beside it. A placeholder is a token of its own,
so its neighbours are split the same way however often it is repeated.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.prompts.markers import broken
from workbench.prompts.messages import Tool, Turn
from workbench.prompts.picture_slots import OWN_SLOT, text_around_pictures
from workbench.prompts.rendering import Renderer
from workbench.tokens.model import Model
from workbench.tokens.prompt import Options
from workbench.tokens.vision.family import Family


@dataclass(frozen=True)
class Insert:
    """One image or video, as `Family.spell` writes it."""

    kind: str
    text: str
    run_lengths: Sequence[int]


@dataclass(frozen=True)
class Layout:
    text: str
    run_lengths: Sequence[int] = ()
    """For each placeholder in the text, how many tokens it stands for. One that the user typed stands for 1."""


def lay_out_plain(text: str, inserts: Sequence[Insert], family: Family | None) -> Layout:
    """Media come before the text."""
    return _join([*inserts, text], family) if family and inserts else Layout(text)


def lay_out_chat(
    model: Model,
    turns: Sequence[Turn],
    tools: Sequence[Tool],
    inserts: Sequence[Insert],
    family: Family | None,
    options: Options,
) -> Layout:
    """Media come at the start of the last user turn, unless they are the turns' own pictures."""
    renderer = Renderer(model.template)

    def render(turns: Sequence[Turn], media: Mapping[int, Sequence[str]] | None = None) -> str:
        return renderer.render(
            turns, tools, generation_prompt=options.generation_prompt, thinking=options.thinking, media=media
        )

    if not (family and inserts):
        return Layout(render(turns))
    if any(turn.pictures for turn in turns):
        start, *following = text_around_pictures(renderer, turns, render)
        return _join([start, *(part for pair in zip(inserts, following, strict=True) for part in pair)], family)
    holder = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=None)
    if holder is None:
        raise WorkbenchError("Images and videos go in a user turn, and this conversation has none. Add one.")
    slots = {"image": family.image_slot, "video": family.video_slot}
    pattern = "|".join(re.escape(slot) for slot in slots.values() if slot)
    # A slot's marker that the user typed is no image.
    masked = [replace(turn, content=re.sub(pattern, lambda slot: broken(slot[0]), turn.content)) for turn in turns]
    wanted = sorted(slots[insert.kind] for insert in inserts)
    try:
        pieces = re.split(f"({pattern})", render(masked, {holder: [insert.kind for insert in inserts]}))
    except WorkbenchError:
        pieces = []
    if sorted(pieces[1::2]) != wanted:  # a template for text alone, whose user writes the slots
        written = "".join(slots[insert.kind] for insert in inserts)
        masked[holder] = replace(masked[holder], content=OWN_SLOT + masked[holder].content)
        pieces = re.split(f"({pattern})", render(masked).replace(OWN_SLOT, written))
    if sorted(pieces[1::2]) != wanted:
        raise WorkbenchError("The model's chat template leaves out the images or videos. Count them as plain text.")
    queues = {slot: iter([insert for insert in inserts if insert.kind == kind]) for kind, slot in slots.items()}
    return _join([next(queues[piece]) if at % 2 else piece for at, piece in enumerate(pieces)], family)


def _join(parts: Sequence[Insert | str], family: Family) -> Layout:
    texts: list[str] = []
    run_lengths: list[int] = []
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
            run_lengths += [1] * sum(map(part.count, family.placeholders))
        else:
            texts.append(part.text)
            run_lengths += part.run_lengths
    return Layout("".join(texts), run_lengths)
