"""Counting from Python and from the command line."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from workbench.core.policy import Policy
from workbench.core.progress import OnProgress, no_progress
from workbench.errors import WorkbenchError
from workbench.models.locate import read_ref
from workbench.prompts.media import Media, parse_images, parse_videos
from workbench.prompts.messages import read_tools
from workbench.settings import Settings, load_settings
from workbench.tokens.conversation import read_conversation, read_tools_beside, turns_of, write_conversation
from workbench.tokens.counting import compare_models, count_prompt
from workbench.tokens.model import Model, Opener
from workbench.tokens.prompt import Options, Prompt
from workbench.tokens.result import Comparison, Count

Named = str | os.PathLike[str]
Given = Named | Media | tuple[int, ...]
Text = str | Sequence[Mapping[str, Any]]


def open_model(ref: Named, *, settings: Settings | None = None, progress: OnProgress = no_progress) -> Model:
    """A model's tokenizer and image settings, to count with many times."""
    settings = settings or load_settings()
    return Opener(settings).open(read_ref(ref, settings), progress=progress)


def count(
    model: Model | Named,
    text: Text = "",
    *,
    images: Given | list[Given] | None = None,
    videos: Given | list[Given] | None = None,
    chat: bool = False,
    tools: Sequence[Mapping[str, Any]] | None = None,
    **options: Any,
) -> Count:
    """`text` may be a list of messages, with OpenAI's `tools`. `options` are the fields of `Options`."""
    prompt, chosen = build_prompt(text, images, videos, chat, load_settings(), tools), Options(**options)
    return count_prompt(model if isinstance(model, Model) else open_model(model), prompt, chosen)


def compare(
    models: Iterable[Named],
    text: Text = "",
    *,
    images: Given | list[Given] | None = None,
    videos: Given | list[Given] | None = None,
    chat: bool = False,
    tools: Sequence[Mapping[str, Any]] | None = None,
    **options: Any,
) -> Comparison:
    prompt = build_prompt(text, images, videos, chat, load_settings(), tools)
    return compare_models(map(str, models), open_model, prompt, Options(**options))


def build_prompt(
    text: Text,
    images: Given | list[Any] | None,
    videos: Given | list[Any] | None,
    chat: bool,
    settings: Settings,
    tools: Sequence[Mapping[str, Any]] | None = None,
) -> Prompt:
    turns, offered = None, read_tools(tools)
    if not isinstance(text, str):
        turns = tuple(turns_of(text))
        text = write_conversation(turns, offered)
    Policy(settings).check_text(text)
    if (chat or offered) and turns is None:
        turns, offered = tuple(read_conversation(text)), offered or read_tools_beside(text)
    return Prompt(text, turns, (*_resolve(images, video=False), *_resolve(videos, video=True)), offered)


def _resolve(given: Given | list[Any] | None, video: bool) -> list[Media]:
    """Sizes as text or numbers, and files, alone or in a list."""
    if given is None or isinstance(given, Media):
        return [given] if given else []
    if not isinstance(given, str | os.PathLike):
        entries: list[Any] = list(given)
        if not (entries and isinstance(entries[0], Real)):
            return [media for entry in entries for media in _resolve(entry, video)]
        if len(entries) != 2 + video:
            raise WorkbenchError("Give an image as (width, height) and a video as (width, height, frames).")
        return [Media(*entries)]
    path = os.path.expanduser(given)  # noqa: PTH111 - the os.path forms never raise on odd text
    if os.path.isfile(path):  # noqa: PTH113
        from workbench.prompts.media_files import read_image, read_video  # sizes alone need no Pillow

        return [(read_video if video else read_image)(Path(path))]
    if not isinstance(given, str) or "/" in given or Path(given).suffix[1:2].isalpha():
        raise WorkbenchError("There is no file called {name}. Check the path.", name=os.fspath(given))
    parse: Callable[[str], list[Media]] = parse_videos if video else parse_images
    if media := parse(given):
        return media
    raise WorkbenchError("A size is blank. Write width x height, as in 1920x1080, or name a file.")
