"""What a trained model understood, as labelled fields in the place of its JSON."""

import json
import re
from html import escape

from workbench.chat.conversation import Entry
from workbench.core.nesting import parse_json
from workbench.errors import WorkbenchError
from workbench.web.i18n import Translator

_BETWEEN_WORDS = re.compile(r"_+|(?<=[a-z])(?=[A-Z])")
_IDENTIFIER = re.compile(r"[A-Za-z]+(_[A-Za-z0-9]+)+|([A-Z][a-z]+){2,}")


def is_structured(entry: Entry) -> bool:
    return bool(entry.tool_calls) or entry.content.lstrip().startswith(("{", "["))


def fields(entry: Entry, t: Translator) -> str:
    """Empty if the reply is not whole JSON, as when it was cut off."""
    try:
        if not entry.tool_calls:
            return f'<div class="chat-fields">{_value(_with_name_in_words(parse_json(entry.content)), t)}</div>'
        return "".join(
            f'<div class="chat-fields"><b>{escape(_in_words(call.name))}</b>'
            f"{_value(parse_json(call.arguments or '{}'), t)}</div>"
            for call in entry.tool_calls
        )
    except (ValueError, RecursionError, WorkbenchError):
        return ""


def _with_name_in_words(reply: object) -> object:
    """A command's first field names it, as in `check_out`. The others may be the visitor's own words, and must stay."""
    if isinstance(reply, dict):
        key, name = next(iter(reply.items()), ("", None))
        if isinstance(name, str) and _IDENTIFIER.fullmatch(name):
            return reply | {key: _in_words(name)}
    return reply


def _value(value: object, t: Translator) -> str:
    if isinstance(value, dict):
        rows = "".join(_row(key, part, t) for key, part in value.items() if part not in (None, "", [], {}))
        return f"<dl>{rows}</dl>" if rows else ""
    if isinstance(value, list):
        has_objects = any(isinstance(part, dict) for part in value)
        return ("" if has_objects else ", ").join(_value(part, t) for part in value)
    if isinstance(value, bool):
        return escape(t("Yes") if value else t("No"))
    return escape(value if isinstance(value, str) else json.dumps(value))


def _row(key: str, value: object, t: Translator) -> str:
    return f"<div><dt>{escape(_in_words(key))}</dt><dd>{_value(value, t)}</dd></div>"


def _in_words(name: str) -> str:
    """Both `party_size` and `partySize` give "Party size". An abbreviation keeps its capitals."""
    words = " ".join(word if word.isupper() else word.lower() for word in _BETWEEN_WORDS.split(name)).strip()
    return words[:1].upper() + words[1:]
