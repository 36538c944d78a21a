"""Narrowing two traces with one set of filters."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from workbench.messages import Message
from workbench.traces.trace import Trace, name_filter


def narrow(
    trace: Trace, names: Mapping[str, str | None], start: float | None, end: float | None, by: Literal["time", "step"]
) -> Trace:
    """`names` holds a host, a process or a rank. Process ids change with every run, so a name that only the other side
    has leaves this side whole, which its filters then say."""
    wanted = {part: value for part, value in names.items() if value}
    present = {part: value for part, value in wanted.items() if value in trace.choices(part)}
    narrowed = trace.select(**present, start=start, end=end, by=by)
    absent = [
        Message("{filter} is not in this trace, so it narrows only the other side", filter=name_filter(part, value))
        for part, value in wanted.items()
        if part not in present
    ]
    return replace(narrowed, filters=(*narrowed.filters, *absent))
