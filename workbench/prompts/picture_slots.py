"""Where a conversation's pictures stand in its rendered prompt."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from msgspec.structs import replace

from workbench.errors import WorkbenchError
from workbench.prompts.markers import broken
from workbench.prompts.messages import Turn
from workbench.prompts.rendering import Renderer

Render = Callable[[Sequence[Turn], Mapping[int, Sequence[str]]], str]
"""Takes turns, and `Renderer.render`'s `media`."""

_QUESTION = "7f3a9c"
# Holds a picture's place inside a turn's text, where the template's own marker would be taken for a typed one.
OWN_SLOT = "<picture 5b2c7e9e6d1a>"


def text_around_pictures(renderer: Renderer, turns: Sequence[Turn], render: Render) -> list[str]:
    """The prompt in pieces, with one of the turns' pictures between each two."""
    count = sum(len(turn.pictures) for turn in turns)
    if not count:
        return [render(turns, {})]
    template_slot = _slot_of(renderer)
    slot = template_slot or OWN_SLOT
    written, media = [], {}
    for index, turn in enumerate(turns):
        # Templates may punctuate a turn differently when it starts with a picture, so they place those themselves.
        leading = sum(picture.at == 0 for picture in turn.pictures) if template_slot else 0
        cuts = [0, *(picture.at for picture in turn.pictures[leading:]), len(turn.content)]
        texts = (turn.content[start:end] for start, end in pairwise(cuts))
        typed = (text.replace(slot, broken(slot)).replace(OWN_SLOT, broken(OWN_SLOT)) for text in texts)
        written.append(replace(turn, content=OWN_SLOT.join(typed), pictures=()))
        if leading:
            media[index] = ["image"] * leading
    pieces = render(written, media).replace(OWN_SLOT, slot).split(slot)
    if len(pieces) != count + 1:
        raise WorkbenchError("The model's chat template leaves out some of the pictures. Put them in user turns.")
    return pieces


def _slot_of(renderer: Renderer) -> str | None:
    """What the template writes for a picture, or None if it knows only text."""
    try:
        one, two = (renderer.render([Turn("user", _QUESTION)], media={0: ["image"] * count}) for count in (1, 2))
    except WorkbenchError:
        return None
    before = two.partition(_QUESTION)[0]
    slot = before[len(before) - (len(two) - len(one)) :].strip()
    return slot if slot and (one.count(slot), two.count(slot)) == (1, 2) else None
