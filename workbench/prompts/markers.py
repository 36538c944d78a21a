"""Keeping a marker that a user typed, such as `<|im_end|>`, from becoming a control token.

A template mixes its own markers with users' text, and a tokenizer cannot tell the two apart. So before rendering, each
typed marker gets `BREAK` after its first character. A tokenizer then finds no marker there, and leaves the break out.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

# Printable, so that a template's `repr` keeps it, and from three dead scripts, so that no text holds it.
BREAK = "\U00010083\U00013080\U00012031"
MARKER_LIKE = re.compile(r"<[|｜][^\s<>]{1,60}>|<[^\s<>]{1,60}[|｜]>|<(start|end)_of_\w+>")
# A remote server keeps its vocabulary to itself, so this goes by the spellings of the well-known families.
_LIKELY_CONTROL = re.compile(
    MARKER_LIKE.pattern + r"|</?(s|bos|eos)>|<end_of_utterance>|\[/?(INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]+)\]"
)
_ZERO_WIDTH_SPACE = "\u200b"


class Markers:
    """One vocabulary's control tokens."""

    def __init__(self, spellings: Iterable[str] = ()) -> None:
        self.spellings = frozenset(spelling for spelling in spellings if len(spelling.strip()) > 1)
        endings = defaultdict(list)
        for spelling in self.spellings:
            endings[spelling[0]].append(re.escape(spelling[1:]))
        # Only the first character is consumed, so that markers which overlap are all found.
        starts = (f"{re.escape(first)}(?={'|'.join(rests)})" for first, rests in endings.items())
        self._start = re.compile("|".join(starts) or "(?!)")

    def as_text(self, value: Any) -> Any:
        """A text, or any JSON value, with a break in each marker."""
        return _change_texts(value, lambda text: self._start.sub(rf"\g<0>{BREAK}", text))


def broken(marker: str) -> str:
    return marker[0] + BREAK + marker[1:]


def without_breaks(text: str) -> str:
    return text.replace(BREAK, "")


def defuse_for_server(value: Any) -> Any:
    """Another server would not leave a break out, so it gets one that shows nothing."""

    def defuse(text: str) -> str:
        return _LIKELY_CONTROL.sub(lambda marker: marker[0][0] + _ZERO_WIDTH_SPACE + marker[0][1:], text)

    def also_inside_json(text: str) -> str:
        if text.lstrip().startswith("{") and "\\u" in text:  # a server parses a call's arguments, escapes and all
            with suppress(ValueError, RecursionError):
                if _LIKELY_CONTROL.search(plain := json.dumps(json.loads(text), ensure_ascii=False)):
                    text = plain
        return defuse(text)

    return _change_texts(value, also_inside_json)


def _change_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_change_texts(name, change): _change_texts(part, change) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_change_texts(part, change) for part in value]
    return change(value) if isinstance(value, str) else value
