"""The words and figures above the charts."""

from html import escape

from workbench.traces import overview
from workbench.traces.findings import find
from workbench.traces.summary import measure
from workbench.web import markup
from workbench.web.i18n import Translator
from workbench.web.tabs.traces.state import NamedTrace
from workbench.web.tabs.traces.wording import for_the_page


def heading(t: Translator, sides: list[NamedTrace]) -> str:
    """What is open, and how far it can be trusted."""
    parts = []
    for title, (_, trace, _) in zip(_titles(t, sides), sides, strict=True):
        damaged = trace.truncated or trace.unreadable_rows
        line, notes = for_the_page(t)(overview.fidelity_line(trace)), " ".join(map(t, trace.notes))
        parts.append(f"<h2>{escape(title)}</h2>")
        parts.append(markup.note(line) if trace.fidelity == "exact" else markup.notice("info", line))
        if notes:
            parts.append(markup.notice("warning", notes) if damaged else markup.note(notes))
    return "".join(parts)


def figures_and_findings(t: Translator, sides: list[NamedTrace]) -> tuple[str, str]:
    """The headline figures with the findings, and the table of all other figures."""
    figures = [measure(side.trace) for side in sides]
    if all(map(overview.is_empty, figures)):
        return markup.notice("info", t("Nothing matches these filters. Widen them, or show all.")), ""
    if len(sides) == 1:
        top = markup.figures((t(label), value) for label, value in overview.headline(figures[0]))
        if latencies := overview.latencies(figures[0]):
            top += markup.figures((t(label), value) for label, value in latencies)
    else:
        top = _table(t, [overview.headline(one) + overview.latencies(one) for one in figures])
    details = _table(t, [overview.details(one) for one in figures])
    return _filters(t, sides) + top + markup.note(t(overview.TERMS)) + _findings(t, sides), details


def _filters(t: Translator, sides: list[NamedTrace]) -> str:
    """The controls show the filters, unless they do not touch both sides alike."""
    if len(sides) == 1 or sides[0].trace.filters == sides[1].trace.filters:
        return ""
    lines = zip((t("Before"), t("After")), sides, strict=True)
    return "".join(markup.notice("info", f"{lead} · {overview.filters_line(side.trace, t)}") for lead, side in lines)


def _titles(t: Translator, sides: list[NamedTrace]) -> list[str]:
    if len(sides) == 1:
        return [sides[0].name]
    return [t("Before: {name}", name=sides[0].name), t("After: {name}", name=sides[1].name)]


def _table(t: Translator, columns: list[list[overview.Row]]) -> str:
    return markup.table(*overview.table(*columns), t)


def _findings(t: Translator, sides: list[NamedTrace]) -> str:
    parts = []
    leads = [f"{t('Before')} · ", f"{t('After')} · "] if len(sides) > 1 else [""]
    for lead, side in zip(leads, sides, strict=True):
        findings = find(side.trace)
        parts += [
            f'<div class="wb-notice wb-warning"><b>{escape(lead + t(one.title))}</b> {escape(t(one.evidence))}'
            f"{markup.note(for_the_page(t)(one.advice))}</div>"
            for one in findings
        ]
        if not findings:
            parts.append(markup.notice("ok", lead + t("No findings in what this trace records.")))
    return "".join(parts)
