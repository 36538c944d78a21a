"""Counting one prompt for one model: text, template, placeholders and wrappers."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from workbench.core.text import clean_text
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.prompts.markers import BREAK, without_breaks
from workbench.prompts.media import Media, check_item_count
from workbench.prompts.rendering import Renderer
from workbench.prompts.tokenizers.contract import Tokenizer
from workbench.tokens.conversation import why_not_messages
from workbench.tokens.fitting import Fit, find_fit
from workbench.tokens.layout import Insert, Layout, lay_out_chat, lay_out_plain
from workbench.tokens.model import Model
from workbench.tokens.notes import animation_notes, special_token_notes
from workbench.tokens.pricing import Pricer
from workbench.tokens.prompt import Options, Prompt
from workbench.tokens.result import Comparison, Count, Encoded, Refusal
from workbench.tokens.vision import FAMILIES, family_named
from workbench.tokens.vision.family import Family

_ESTIMATED_PER_TURN = 5


def count_prompt(model: Model, prompt: Prompt, options: Options) -> Count:
    prompt = _with_own_pictures(prompt)
    check_item_count(len(prompt.media))
    notes: list[Message] = []
    if (cleaned := clean_text(prompt.text)) != prompt.text:
        prompt = replace(prompt, text=cleaned)
        notes.append(Message("The text holds broken characters (lone surrogates); each is counted as U+FFFD."))
    contents = [prompt.text] if prompt.turns is None else [turn.content for turn in prompt.turns]
    if prompt.turns and contents == [prompt.text] and (why := why_not_messages(prompt.text)):
        notes.append(why)
    notes += animation_notes(prompt.media)
    has_video = any(item.frames for item in prompt.media)
    pricer = _pricer(model, options, notes, has_video) if prompt.media else None
    if pricer and has_video and options.fps and "fps" not in pricer.family.settings:
        notes.append(Message("{family} takes no frame rate, so it changes nothing.", family=pricer.family.name))
    count = Count(
        model=clean_text(model.name),
        text_tokens=0,
        template_tokens=0,
        characters=sum(map(len, contents)),
        bytes=sum(len(content.encode()) for content in contents),
        media=pricer.price(prompt.media) if pricer else (),
        context=options.context or model.context,
        notes=notes,
        family=pricer.family if pricer else model.family,
        prompt=prompt,
        options=options,
    )
    if model.tokenizer:
        count = _tokenized(count, model, model.tokenizer, contents, pricer)
    else:
        count = _estimated(count, model, contents)
    if pricer and (doubt := _doubt(pricer, prompt.media)):
        count = _doubted(count, model, doubt)
    if count.context and count.total > count.context:
        budget = count.context - count.text_tokens - count.template_tokens
        fit = find_fit(pricer, count.media, budget) if pricer and budget >= 0 else Fit(text_excess=max(0, -budget))
        count = replace(count, fit=fit)
    return count


def compare_models(
    names: Iterable[str], open_model: Callable[[str], Model], prompt: Prompt, options: Options
) -> Comparison:
    """A model that refuses the input gets a row that says why."""
    rows: list[Count | Refusal] = []
    for name in names:
        try:
            model = open_model(name)
            count = count_prompt(model, prompt, _with_own_settings(model, options))
            rows.append(replace(count, encoded=None))  # without its tokens, it does not keep its tokenizer in memory
        except WorkbenchError as error:
            rows.append(Refusal(name, error.message))
    return Comparison(rows)


def _with_own_settings(model: Model, options: Options) -> Options:
    """In a comparison, a setting is for the families that have it. One that none has is still a mistake."""
    family = family_named(options.family) if options.family else model.family
    if not (family and options.settings):
        return options
    foreign = {name for other in FAMILIES.values() for name in other.settings} - set(family.settings)
    return replace(options, settings={name: value for name, value in options.settings.items() if name not in foreign})


def _with_own_pictures(prompt: Prompt) -> Prompt:
    """Pictures within the messages become the prompt's media."""
    pictures = [picture for turn in prompt.turns or () for picture in turn.pictures]
    if not pictures:
        return prompt
    if prompt.media:
        raise WorkbenchError("The messages hold pictures of their own. Remove the other images and videos.")
    from workbench.prompts.pictures import media_of  # sizes alone need no Pillow

    check_item_count(len(pictures))
    return replace(prompt, media=tuple(map(media_of, pictures)))


def _pricer(model: Model, options: Options, notes: list[Message], has_video: bool) -> Pricer:
    family = _family(model, options, notes)
    as_processor = options.family or options.settings or options.min_pixels or options.max_pixels
    budget = options.image_tokens or (None if as_processor else model.image_tokens)
    if budget and family.knows_chat:
        notes.append(Message("Images are counted as Chat takes them, at a budget of {count:,} tokens.", count=budget))
    return Pricer(family, model.tokenizer, for_video=has_video, image_tokens=budget)


def _doubt(pricer: Pricer, media: Sequence[Media]) -> Message | None:
    if pricer.image_tokens and not pricer.family.knows_chat:
        return Message(
            "Chat leaves the pictures of {family} to llama.cpp, which may cut them otherwise, so this is an estimate.",
            family=pricer.family.name,
        )
    return pricer.family.doubt(media)


def _family(model: Model, options: Options, notes: list[Message]) -> Family:
    family = family_named(options.family) if options.family else model.family
    if family is None:
        raise WorkbenchError(
            "{model} is not a known vision model, so it cannot count images or video. "
            "Remove them, pick a vision model, or choose a family.",
            model=model.name,
        )
    own = family.reads_files_of(model.family)
    if own:
        family = family.changed(family.read(model.configs))
    if model.family_is_guessed and not options.family:
        notes.append(Message("The {family} family is assumed from the model's name.", family=family.name))
    if not (own and (model.image_tokens or family.has_settings_in(model.configs))):
        notes.append(Message("Media are counted with the built-in settings for {family}.", family=family.name))
    limits = family.pixel_limits(options.min_pixels, options.max_pixels)
    if (options.min_pixels or options.max_pixels) and not limits:
        notes.append(
            Message(
                "{family} has no pixel limits, so they change nothing. Its settings are: {names}.",
                family=family.name,
                names=", ".join(family.settings),
            )
        )
    video: dict[str, object] = {name: getattr(options, name) for name in ("fps", "pipeline") if name in family.settings}
    return family.changed({**limits, **video}).changed(options.settings)


def _tokenized(count: Count, model: Model, tokenizer: Tokenizer, contents: list[str], pricer: Pricer | None) -> Count:
    placed = pricer if pricer and pricer.tokenizer else None
    inserts: Sequence[Insert] = placed.inserts(count.media) if placed else ()
    plain = count.prompt.turns is None
    if count.prompt.turns is None:
        layout = lay_out_plain(count.prompt.text, inserts, count.family)
        ids = tokenizer.encode(layout.text, add_special=True)
    else:
        from workbench.prompts.templates import with_one_bos  # a plain count need not wait for Jinja's import

        layout = lay_out_chat(model, count.prompt.turns, count.prompt.tools, inserts, count.family, count.options)
        ids = with_one_bos(tokenizer.encode(layout.text), tokenizer.facts.bos_id, tokenizer.facts.adds_bos)
    runs = _runs(ids, layout, placed.placeholder_ids) if placed else {}
    media_tokens = sum(item.total for item in count.media) if placed else 0
    others = len(ids) + sum(runs.values()) - len(runs) - media_tokens

    if plain and not inserts:  # the same text is not encoded twice
        typed, added = ids, tokenizer.encode("", add_special=True)
        text_tokens = len(ids) - len(added)
    else:
        as_sent = contents if plain else model.template.markers.as_text(contents)
        typed, added = [token for content in as_sent for token in tokenizer.encode(content)], ()
        # A template may trim a turn, and newlines can merge with a wrapper's.
        text_tokens = min(len(typed), others)
    notes = [*count.notes, *special_token_notes(tokenizer, typed, contents, added)]
    if not plain and BREAK in layout.text:
        notes.append(
            Message(
                "Special-token markers in the conversation: {markers:,}. They are counted as text, as Chat sends them. "
                "llama-server, vLLM and transformers read each as one control token, and count {fewer:,} fewer.",
                markers=layout.text.count(BREAK),
                fewer=len(tokenizer.encode(layout.text)) - len(tokenizer.encode(without_breaks(layout.text))),
            )
        )
    if count.prompt.tools and not Renderer(model.template).tool_support.lists_tools:
        notes.append(
            Message(
                "The tools are counted as the workbench describes them in the system turn, "
                "because this template has no form for them that it knows. Another server's count may differ."
            )
        )
    why = None
    if pricer and not placed:
        why = Message(
            "The tokenizer of {model} lacks the markers of {family}, so the total is an estimate.",
            model=model.name,
            family=pricer.family.name,
        )
    encoded = Encoded(tokenizer, layout.text, ids, plain, runs, lacks_media=why is not None)
    return replace(
        count,
        text_tokens=text_tokens,
        template_tokens=others - text_tokens,
        notes=notes,
        why_estimated=why,
        encoded=encoded,
    )


def _doubted(count: Count, model: Model, doubt: Message) -> Count:
    """Here not even the placeholders are exact."""
    if other := model.why_no_tokenizer or count.why_estimated:
        doubt = Message("{first} {second}", first=other, second=doubt)
    media = [replace(item, wrappers_exact=False) for item in count.media]
    return replace(count, why_estimated=doubt, media=media)


def _runs(ids: Sequence[int], layout: Layout, placeholder_ids: frozenset[int]) -> dict[int, int]:
    positions = [position for position, token in enumerate(ids) if token in placeholder_ids]
    if len(positions) != len(layout.run_lengths):
        raise WorkbenchError("The tokenizer merges the image markers with the text. Remove typed markers from it.")
    return {position: length for position, length in zip(positions, layout.run_lengths, strict=True) if length != 1}


def _estimated(count: Count, model: Model, contents: list[str]) -> Count:
    """Four ASCII characters, or one of any other script, to a token."""
    calls = [call.name + call.arguments for turn in count.prompt.turns or () for call in turn.tool_calls]
    written = "".join([*contents, *(str(tool.to_message()) for tool in count.prompt.tools), *calls])
    ascii_characters = len(written.encode("ascii", errors="ignore"))
    turns = 0 if count.prompt.turns is None else len(contents) + count.options.generation_prompt
    return replace(
        count,
        text_tokens=math.ceil(ascii_characters / 4) + len(written) - ascii_characters,
        template_tokens=_ESTIMATED_PER_TURN * turns,
        why_estimated=Message(
            "{reason} Without its tokenizer, the text and the total are estimates; placeholder counts stay exact.",
            reason=model.why_no_tokenizer,
        ),
    )
