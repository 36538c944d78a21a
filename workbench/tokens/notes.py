"""What a count says about its input, where the tokenizer or the processor treats it in a way one might not expect."""

from collections import Counter
from collections.abc import Sequence

from workbench.messages import Message
from workbench.prompts.media import Media
from workbench.prompts.tokenizers.contract import Tokenizer


def special_token_notes(
    tokenizer: Tokenizer, ids: Sequence[int], contents: Sequence[str], added: Sequence[int] = ()
) -> list[Message]:
    """`ids` are those of `contents`, with the `added` ones that the tokenizer puts round any text."""
    unknown_ids = tokenizer.encode(tokenizer.facts.special_tokens.get("unk_token", ""))
    special = tokenizer.facts.control_ids | frozenset(unknown_ids if len(unknown_ids) == 1 else ())
    if special.isdisjoint(ids):
        return []
    found = Counter(filter(special.__contains__, ids)) - Counter(added)
    # A special token whose spelling was not typed stands for text that the vocabulary has no token for.
    text = "\n".join(contents).casefold() if found else ""
    spellings = (piece.spelling.casefold() for piece in tokenizer.describe(list(found)))
    markers = sum(min(count, text.count(spelling)) for count, spelling in zip(found.values(), spellings, strict=True))
    notes = []
    if markers:
        notes.append(
            Message(
                "Special-token markers in the text: {markers:,}. "
                "The tokenizer reads each as one control token, and none counts as an image.",
                markers=markers,
            )
        )
    if unknown := found.total() - markers:
        notes.append(
            Message(
                "Unknown tokens: {unknown:,}. Each stands for characters that this vocabulary lacks, "
                "so the model cannot read them.",
                unknown=unknown,
            )
        )
    return notes


def animation_notes(media: Sequence[Media]) -> list[Message]:
    return [
        Message(
            "{name} holds several frames or pages, and is counted as one image, its first, as a processor takes it. "
            "To count them all, give its size as a video's.",
            name=item.name.encode(errors="replace").decode(),
        )
        for item in media
        if item.has_more_frames
    ]
