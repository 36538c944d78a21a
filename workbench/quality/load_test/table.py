"""A load test's figures as one table, for the terminal and the page."""

from collections.abc import Callable

from workbench.core.formatting import format_bytes, format_number
from workbench.core.tables import Cell, Table, table_of
from workbench.messages import Message
from workbench.quality.load_test.result import Level, LoadReport, Percentiles


def tabulate(report: LoadReport) -> Table:
    yes_or_no = {True: Message("yes"), False: Message("no"), None: None}
    between = Message("Between tokens, ms") if report.timed_by == "steps" else Message("Between chunks, ms")
    columns: list[tuple[Message, Callable[[Level], Cell]]] = [
        (Message("Clients"), lambda level: level.concurrency),
        (Message("Tokens/s"), lambda level: f"{'' if level.exact else '≈'}{level.tokens_per_second:,.1f}"),
        (Message("First token, ms"), lambda level: _milliseconds(level.first_token_seconds, 0)),
        (between, lambda level: _milliseconds(level.between_tokens_seconds, 1)),
        (Message("Requests"), lambda level: level.requests),
        (Message("Failed"), lambda level: level.failed or None),
        (Message("Peak memory"), lambda level: format_bytes(size) if (size := level.peak_memory_bytes) else None),
        (Message("Temperature, °C"), lambda level: format_number(level.peak_celsius, ".0f")),
        (Message("Clock, MHz"), lambda level: format_number(level.clock_mhz, ".0f")),
        (Message("Throttled"), lambda level: yes_or_no[level.throttled]),
    ]
    return table_of(report.levels, columns)


def _milliseconds(times: Percentiles | None, digits: int) -> Cell:
    return " / ".join(f"{1000 * value:,.{digits}f}" for value in (times.p50, times.p90, times.p99)) if times else None
