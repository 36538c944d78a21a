"""A value as Excel shows it, by the number format of its cell (ECMA-376 part 1, 18.8.31).

Names of days and months are English, and the decimal mark is a point. A file does not say what its reader would see.
"""

import operator
import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from fractions import Fraction

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|上午/下午|e[+-]0+|y+|m+|d+|h+|s+|a{3,4}|.', re.IGNORECASE | re.DOTALL
)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=)(-?[\d.]+)\]")
_COMPARE = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}
_PART_OF_TIME = re.compile(r"y+|m+|d+|h+|s+|a{3,4}|\[(h+|m+|s+)\]", re.IGNORECASE)
_HALF_DAYS = {"am/pm": ("AM", "PM"), "a/p": ("A", "P"), "上午/下午": ("上午", "下午")}
_DIGITS = ("0", "#", "?")
# These two stand for the reader's own long date and time, whatever follows them.
_SYSTEM_FORMATS = {"[$-F800]": "dddd, d mmmm yyyy", "[$-x-sysdate]": "dddd, d mmmm yyyy"}


def shown(value: float | date | time | timedelta | None, code: str, epoch: datetime) -> str:
    """`epoch` is the workbook's day 0."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(_SYSTEM_FORMATS.get(code[: code.find("]") + 1], code)):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    if isinstance(value, int | float):
        if not any(map(_PART_OF_TIME.fullmatch, sections[0])):
            return _number(value, sections)
        value = timedelta(days=value)
    if isinstance(value, timedelta):
        moment = epoch + value
    elif isinstance(value, time):
        moment = datetime.combine(epoch, value)
    else:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return _moment(moment, sections[0], epoch).strip()


def _literal(token: str) -> str:
    if token.startswith("["):  # a colour, a condition, or a currency with its region
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    if token.startswith(("_", "*")):  # padding
        return ""
    return token.strip('"') if token.startswith('"') else token.removeprefix("\\")


def _number(value: float, sections: list[list[str]]) -> str:
    tokens, sign = _section_for(value, sections)
    number = abs(Decimal(f"{value:.15g}")) * 100 ** tokens.count("%")
    places = [at for at, token in enumerate(tokens) if token in _DIGITS]
    parts = [_literal(token) for token in tokens]
    if not places:
        plain = f"{number.normalize():f}"
        parts = [plain if token.lower() in ("general", "@") else _literal(token) for token in tokens]
    elif "/" in tokens[places[0] :] and "?" in tokens:
        parts[places[0] :] = [_fraction(number, "".join(tokens[places[0] :]))]
    else:
        _fill_digits(number, tokens, parts, places)
    text = "".join(parts).strip()
    return sign + text if re.search("[1-9]", text) else text


def _section_for(value: float, sections: list[list[str]]) -> tuple[list[str], str]:
    """The tokens for this value, and the sign to put before them."""
    sign = "-" if value < 0 else ""
    conditions = [next(filter(None, map(_CONDITION.fullmatch, section)), None) for section in sections]
    if any(conditions):
        for section, condition in zip(sections, conditions, strict=True):
            if not condition or _COMPARE[condition[1]](value, float(condition[2])):
                return section, sign
        return ["General"], sign
    at = 1 if value < 0 else 2 if value == 0 else 0
    return (sections[at], "") if at < len(sections) and "@" not in sections[at] else (sections[0], sign)


def _fill_digits(number: Decimal, tokens: list[str], parts: list[str], places: list[int]) -> None:
    """Writes the digits into `parts`, at the `places` where the format holds room for them."""
    point = tokens.index(".") if "." in tokens[: places[-1] + 2] else places[-1] + 1
    before, after = [at for at in places if at < point], [at for at in places if at > point]
    commas = [at for at, token in enumerate(tokens) if token == "," and at > places[0]]
    for at in commas:
        parts[at] = ""
        if at > places[-1] and set(tokens[places[-1] + 1 : at]) <= {","}:
            number /= 1000
    for at, token in enumerate(tokens):
        if token[:2].lower() in ("e+", "e-"):
            mantissa, exponent = f"{float(number):.{len(after)}e}".split("e")
            number, parts[at] = Decimal(mantissa), f"E{int(exponent):+0{len(token) - 1}}"
    rounded = number.quantize(Decimal(10) ** -len(after), ROUND_HALF_UP, Context(prec=400))
    whole, _, decimals = f"{rounded:f}".partition(".")
    whole = whole.lstrip("0").zfill(sum(tokens[at] == "0" for at in before))
    if whole and any(at < places[-1] for at in commas):
        whole = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", whole)
    for at in reversed(before[1:]):
        whole, parts[at] = whole[:-1], whole[-1:]
    if before:
        parts[before[0]] = whole
    else:
        parts[point] = f"{whole}."
    decimals = decimals.rstrip("0")
    for count, at in enumerate(after):
        parts[at] = decimals[count : count + 1] or ("0" if tokens[at] == "0" else "")


def _fraction(number: Decimal, code: str) -> str:
    above, _, below = code.partition("/")
    whole = int(number) if " " in above else 0
    rest = Fraction(number - whole)
    bottom = int(below) if below.isdecimal() else rest.limit_denominator(10 ** max(below.count("?"), 1) - 1).denominator
    top = round(rest * bottom)
    return f"{whole or ''} {top}/{bottom}" if top % bottom else str(whole + top // bottom)


def _moment(moment: datetime, tokens: list[str], epoch: datetime) -> str:
    moment = (moment + timedelta(milliseconds=0 if "0" in tokens else 500)).replace(tzinfo=None)
    codes = [token.lower() for token in tokens]
    timed = [at for at, code in enumerate(codes) if _PART_OF_TIME.fullmatch(code)]
    hour = (moment.hour % 12 or 12) if _HALF_DAYS.keys() & codes else moment.hour
    parts = [
        _HALF_DAYS[one.lower()][moment.hour >= 12] if one.lower() in _HALF_DAYS else _literal(one) for one in tokens
    ]
    letters = "".join(codes[at].strip("[]")[0] for at in timed)
    for order, at in enumerate(timed):
        letter, length = letters[order], len(codes[at].strip("[]"))
        # "m" means minutes after hours or before seconds, and otherwise the month.
        is_minute = letters[:order].endswith("h") or letters[order + 1 :].startswith("s")
        if codes[at].startswith("["):
            parts[at] = f"{(moment - epoch) // timedelta(seconds={'h': 3600, 'm': 60, 's': 1}[letter]):0{length}}"
        elif letter == "y":
            parts[at] = f"{moment:%Y}" if length > 2 else f"{moment:%y}"
        elif letter == "a":
            parts[at] = "星期" * (length == 4) + "一二三四五六日"[moment.weekday()]
        elif length > 2 and letter in "md":
            name = f"{moment:%B}" if letter == "m" else f"{moment:%A}"
            parts[at] = name[:3] if length == 3 else name
        else:
            values = {"m": moment.minute if is_minute else moment.month, "d": moment.day, "h": hour, "s": moment.second}
            parts[at] = f"{values[letter]:0{min(length, 2)}}"
    fractions = iter(f"{moment:%f}")
    return "".join(next(fractions, "0") if token == "0" else part for token, part in zip(tokens, parts, strict=True))
