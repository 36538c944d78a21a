"""A load test as a saved run."""

from dataclasses import asdict

from workbench.messages import Message
from workbench.quality.load_test.result import Level, LoadReport
from workbench.quality.load_test.table import tabulate
from workbench.runs import Chart, Outcome, Point, SavedRun, Section, record
from workbench.runs.outcome import flat
from workbench.settings import Settings


def record_load_test(report: LoadReport, ref: str, settings: Settings) -> SavedRun:
    fastest = max(report.levels, key=lambda level: level.tokens_per_second)
    points = [_point(level, level is fastest) for level in report.levels]
    outcome = Outcome(
        headline=Message(
            "Up to {rate:,.1f} tokens/s, at concurrency {clients}.",
            rate=fastest.tokens_per_second,
            clients=fastest.concurrency,
        ),
        sections=[Section.of(tabulate(report))],
        figures=[{"concurrency": level.concurrency, **flat(asdict(level))} for level in report.levels],
        chart=Chart(Message("Clients"), Message("Tokens/s"), points) if len(points) > 1 else None,
        warnings=report.warnings,
        notes=report.notes,
    )
    inputs = asdict(report.plan)
    return record("bench", outcome, report.to_dict(), models=[ref], settings=settings, inputs=inputs)


def _point(level: Level, is_fastest: bool) -> Point:
    wait = level.first_token_seconds
    caption = Message("first token {ms:,.0f} ms", ms=1000 * wait.p50) if wait else None
    role = Point.role_of(best=is_fastest)
    return Point(str(level.concurrency), level.concurrency, level.tokens_per_second, None, caption, role)
