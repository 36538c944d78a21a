"""The pieces of llguidance's Lark grammars. Users' text goes through here, so that it cannot become syntax."""

import json
import re
from collections.abc import Mapping
from typing import Any

# With the spacing fixed, about half of a typical reply is known beforehand, and need not be sampled.
_JSON_OPTIONS = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_ESCAPED_OR_SPECIAL = re.compile(r"\\.|[/\n\r]|\\\Z", re.DOTALL)
_SPELLINGS = {"/": r"\/", "\n": r"\n", "\r": r"\r", "\\\n": r"\n", "\\\r": r"\r", "\\": "("}


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def pattern(regex: str) -> str:
    """A lone backslash at the end becomes an open bracket: still an error, but one inside the expression."""
    return "/" + _ESCAPED_OR_SPECIAL.sub(lambda found: _SPELLINGS.get(found[0], found[0]), regex or "()") + "/"


def json_value(schema: Mapping[str, Any]) -> str:
    """The schema's own options are replaced, since they can ask for keywords to be ignored."""
    return "%json " + json.dumps({**schema, "x-guidance": _JSON_OPTIONS})


def up_to(name: str, marker: str) -> str:
    """A rule for any text that ends with the marker's first occurrence."""
    return f"{name}[lazy]: /(?s:.*)/ {literal(marker)}"
