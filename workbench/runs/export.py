"""A run as a file to hand on: JSON with everything, CSV with the figures, or a report that opens offline."""

from collections.abc import Sequence
from html import escape

from workbench.core.offline_page import chart_html, offline_page
from workbench.core.tables import Table, Translate, csv_bytes
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.runs import facts, pairs, views
from workbench.runs.chart import draw
from workbench.runs.saved import SavedRun

FORMATS = ("json", "csv", "html")

_STYLE = """
h3 { margin: 20px 0 4px; font-size: 1rem; } .wb-note { color: #5c6575; font-size: 0.88rem; }
.run-headline, .wb-warning { margin: 8px 0; padding: 8px 12px; border-left: 4px solid #2a9d78; background: #e9f6f1; }
.wb-warning { border-color: #c98a0b; background: #fdf6e7; }
.wb-table { overflow-x: auto; font-size: 0.9rem; } td, th { padding: 4px 10px; vertical-align: top; }
td, th { white-space: nowrap; } .run-answers th { white-space: normal; }
.run-long, .run-answers td { white-space: pre-wrap; overflow-wrap: anywhere; min-width: 140px; }
.run-good { background: #e9f6f1; } .run-bad { background: #fbeaed; }
"""


def export(runs: Sequence[SavedRun], kind: str, say: Translate = str) -> bytes:
    """One run, or two side by side."""
    if kind == "json":
        documents = [run.to_json() for run in runs]
        return documents[0] if len(runs) == 1 else b'{"runs": [\n' + b",\n".join(documents) + b"\n]}"
    if kind == "csv":
        return csv_bytes(_figures(runs).to_csv())
    if kind == "html":
        return _report(runs, say).encode()
    raise WorkbenchError("A run is exported as .json, .csv or .html. End the file's name with one of those.")


def _figures(runs: Sequence[SavedRun]) -> Table:
    rows = [{**row, "run": run.id} for run in runs for row in run.outcome.figures]
    header = [*dict.fromkeys(name for row in rows for name in row if name != "run"), "run"]
    return Table(header, ([row.get(name) for name in header] for row in rows))


def _report(runs: Sequence[SavedRun], say: Translate) -> str:
    is_pair = len(runs) == 2
    title = say(Message("Two runs side by side") if is_pair else facts.title(runs[0]))
    body = [f"<h1>{escape(title)}</h1>"]
    if is_pair:
        body += [views.section(section, say) for section in pairs.side_by_side(*runs)]
    for letter, run in zip("AB", runs, strict=False):
        outcome = run.outcome
        body.append(f"<h2>{letter}: {escape(say(facts.title(run)))}</h2>" if is_pair else "")
        body.append(views.headline(outcome, say))
        if outcome.chart and outcome.chart.points:
            figure = draw(outcome.chart, say).update_layout(template="plotly_white")
            body += [chart_html(figure), views.notes([outcome.chart.caption], say)]
        body += [views.section(section, say) for section in outcome.sections]
        body += [views.notes(outcome.notes, say), views.section(facts.how_made(run), say)]
    return offline_page(title, "".join(body), _STYLE)
