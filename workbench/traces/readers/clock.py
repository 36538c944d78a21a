"""Dates as logs and exports write them, as seconds."""

import re
from datetime import date
from math import nan

_STAMP = re.compile(r"(\d{1,4})[-/.](\d\d?)[-/.](\d{1,4})[ T]+(\d\d?):(\d\d)(?::(\d\d)(?:[.,:](\d{1,9}))?)?( ?[AP]M)?")
_EPOCH = date(1970, 1, 1).toordinal()


def parse_stamp(text: str, *, month_first: bool = False) -> float:
    """Year first, unless the format is known to put the month first. Anything else is NaN: 01/02 is ambiguous."""
    if not (match := _STAMP.search(text)):
        return nan
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    if len(match[1]) < 4:
        if not month_first:
            return nan
        year, month, day = day, year, month
    if match[8]:
        hour = hour % 12 + 12 * ("P" in match[8])
    try:
        days = date(year, month, day).toordinal() - _EPOCH
    except ValueError:
        return nan
    return days * 86400 + hour * 3600 + minute * 60 + second + float(f"0.{match[7] or 0}")


class StartEstimator:
    """A log stamps a step's end, and only to the second. This starts each step where the one before it ended."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[float, float]] = {}

    def start(self, lane: int, stamp: float, duration_ms: float) -> float:
        seconds = duration_ms / 1000 if duration_ms > 0 else 0
        last_stamp, last_end = self._last.get(lane, (0, 0))
        start = min(max(stamp - seconds, last_end if last_stamp <= stamp else 0), stamp + 0.999)
        self._last[lane] = stamp, start + seconds
        return start
