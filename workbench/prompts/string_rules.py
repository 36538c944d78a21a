"""A string's `format` and `pattern`, as expressions that llguidance can compile."""

import re
from typing import Any

_MONTH_AND_DAY = "(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_MULTIPLE_OF_FOUR = "(0[48]|[2468][048]|[13579][26])"
_YEAR = "([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_DATE = f"({_YEAR}-({_MONTH_AND_DAY})|([0-9]{{2}}{_MULTIPLE_OF_FOUR}|{_MULTIPLE_OF_FOUR}00)-02-29)"
_HOUR_AND_MINUTE = "([01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_HOUR_AND_MINUTE}:[0-5][0-9](\.[0-9]{{1,9}})?"
_ZONE = f"(Z|[+-]{_HOUR_AND_MINUTE})"
_UUID = "[0-9a-f]{8}-[0-9a-f]{4}-%d[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
_BASE64 = "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
# Formats that llguidance lacks or reads otherwise: it gives every year a 29 February, and every time a zone.
_FORMATS = {
    "date": _DATE,
    "time": f"{_TIME}{_ZONE}?",
    "date-time": f"{_DATE}T{_TIME}{_ZONE}",
    "byte": _BASE64,
    "base64": _BASE64,
    **{f"uuid{version}": _UUID % version for version in range(1, 9)},
}
_BUILT_IN_FORMATS = {name: name for name in ("duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri")}
_BUILT_IN_FORMATS |= {"url": "uri", "iri": "uri", "idn-email": "email", "idn-hostname": "hostname", "guid": "uuid"}
# An escape, a class, the start of a look-around, or any other character.
_PIECE = re.compile(r"\\.|\[\^?(?:\\.|[^\]\\])*\]|\(\?<?[=!]|.", re.DOTALL)


def string_rules(name: object, pattern: str | None) -> list[dict[str, Any]]:
    """Schemas that a string with this format and pattern fits all of. An unknown format is only a label."""
    rules = [{"pattern": part} for part in _without_look_arounds(pattern)] if pattern else []
    if not isinstance(name, str):
        return rules
    if name in _BUILT_IN_FORMATS:
        return [*rules, {"format": _BUILT_IN_FORMATS[name]}]
    if pattern and name == "date-time":  # the pattern decides about seconds and zones
        return [*rules, {"pattern": f"^{_DATE}"}]
    if name in _FORMATS and not (pattern and name == "time"):
        return [*rules, {"pattern": f"^{_FORMATS[name]}$"}]
    return rules


def _without_look_arounds(pattern: str) -> list[str]:
    """Expressions that all match whatever the pattern does. A look-ahead at its start becomes one of its own."""
    kept, ahead = "", []
    look_around, depth, has_branches = "", 0, False
    outer_depth = 0
    for piece in _PIECE.findall(pattern):
        if not look_around and len(piece) > 1 and piece.startswith("("):
            look_around, outer_depth = piece, depth
        elif look_around:
            look_around += piece
        elif piece not in (r"\b", r"\B"):
            kept += piece
        depth += piece.startswith("(") - (piece == ")")
        has_branches |= piece == "|" and not depth
        if look_around and depth == outer_depth:
            if kept == "^" and look_around.startswith("(?="):
                ahead.append(f"^({look_around[3:]}")
            look_around = ""
    return [kept + look_around, *(() if has_branches else ahead)]
