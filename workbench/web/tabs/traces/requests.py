"""The table of the slowest requests, from which one can be chosen."""

from workbench.messages import Message
from workbench.traces import Trace
from workbench.traces.marks import CHOOSE_ROW, Mark, marks_of, selectable_table
from workbench.traces.request_rows import EXPLANATION
from workbench.web import markup
from workbench.web.i18n import Translator

REPORT_CHOICE = (
    CHOOSE_ROW
    + """
element.addEventListener('click', (event) => {
  const mark = chooseRow(element, event);
  if (mark !== undefined) trigger('select', {index: mark ? [mark.side, mark.row] : [], value: null});
});
"""
)


def tables(t: Translator, traces: list[Trace]) -> str:
    leads = [f"{t('Before')} · ", f"{t('After')} · "] if len(traces) > 1 else [""]
    shown = [selectable_table(trace, side, leads[side], t) for side, trace in enumerate(traces) if len(trace.requests)]
    if not shown:
        return ""
    return "".join(shown) + markup.note(f"{t(EXPLANATION)} {t(Message('Select a request to mark its steps.'))}")


def chosen_mark(traces: list[Trace], index: object) -> Mark | None:
    """`index` is what the browser sent: a side and a row, or nothing once the choice is undone."""
    for side, trace in enumerate(traces):
        for row, mark in enumerate(marks_of(trace, side)):
            if index == [side, row]:
                return mark
    return None
