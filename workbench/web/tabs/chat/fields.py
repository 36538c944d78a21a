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
# Their values come from the schema, so they are names in a program. Any other value may be the visitor's own words.
_NAMING_KEYS = ("intent", "action", "command", "label")


def is_structured(entry: Entry) -> bool:
    return bool(entry.tool_calls) or entry.content.lstrip().startswith(("{", "["))


def fields(entry: Entry, t: Translator) -> str:
    """Empty if the reply is not whole JSON, as when it was cut off."""
    try:
        if not entry.tool_calls:
            return f'<div class="chat-fields">{_value(parse_json(entry.content), t)}</div>'
        return "".join(
            f'<div class="chat-fields"><b>{escape(_in_words(call.name))}</b>'
            f"{_value(parse_json(call.arguments or '{}'), t)}</div>"
            for call in entry.tool_calls
        )
    except (ValueError, RecursionError, WorkbenchError):
        return ""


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
    if key in _NAMING_KEYS and isinstance(value, str) and _IDENTIFIER.fullmatch(value):
        value = _in_words(value)
    return f"<div><dt>{escape(_in_words(key))}</dt><dd>{_value(value, t)}</dd></div>"


def _in_words(name: str) -> str:
    """Both `party_size` and `partySize` give "Party size". An abbreviation keeps its capitals."""
    words = " ".join(word if word.isupper() else word.lower() for word in _BETWEEN_WORDS.split(name)).strip()
    return words[:1].upper() + words[1:]
