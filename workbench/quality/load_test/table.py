"""A load test's figures as one table, for the terminal and the page."""

from collections.abc import Callable

from workbench.core.formatting import format_bytes
from workbench.messages import Message
from workbench.quality.load_test.result import Level, LoadReport, Percentiles

Cell = str | Message | None


def tabulate(report: LoadReport) -> tuple[list[Message], list[list[str | Message]]]:
    """The header and the rows. A column with nothing in it is left out."""
    between = Message("Between tokens, ms") if report.timed_by == "steps" else Message("Between chunks, ms")
    columns: list[tuple[Message, Callable[[Level], Cell]]] = [
        (Message("Clients"), lambda level: str(level.concurrency)),
        (Message("Tokens/s"), lambda level: f"{'' if level.exact else '≈'}{level.tokens_per_second:,.1f}"),
        (Message("First token, ms"), lambda level: _milliseconds(level.first_token_seconds, 0)),
        (between, lambda level: _milliseconds(level.between_tokens_seconds, 1)),
        (Message("Requests"), lambda level: str(level.requests)),
        (Message("Failed"), lambda level: str(level.failed) if level.failed else None),
        (Message("Peak memory"), lambda level: format_bytes(size) if (size := level.peak_memory_bytes) else None),
        (Message("Temperature, °C"), lambda level: _rounded(level.peak_celsius)),
        (Message("Clock, MHz"), lambda level: _rounded(level.clock_mhz)),
        (Message("Throttled"), lambda level: _verdict(level.throttled)),
    ]
    shown = [(title, cell) for title, cell in columns if any(map(cell, report.levels))]
    return [title for title, _ in shown], [[cell(level) or "-" for _, cell in shown] for level in report.levels]


def _milliseconds(times: Percentiles | None, digits: int) -> Cell:
    return " / ".join(f"{1000 * value:,.{digits}f}" for value in (times.p50, times.p90, times.p99)) if times else None


def _rounded(value: float | None) -> Cell:
    return None if value is None else f"{value:.0f}"


def _verdict(throttled: bool | None) -> Cell:
    return None if throttled is None else Message("yes") if throttled else Message("no")
