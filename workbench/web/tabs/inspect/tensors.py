"""The tensor table. The server filters, sorts and pages it, so that the browser only ever holds one page."""

from dataclasses import dataclass, replace
from html import escape
from typing import Any

import gradio as gr

from workbench.checkpoints.grouping import arrange
from workbench.checkpoints.report import Report
from workbench.core.formatting import format_bytes, format_number
from workbench.core.tables import HtmlCell, html_table
from workbench.models.tensor import format_shape
from workbench.web import markup
from workbench.web.i18n import Translator
from workbench.web.tabs.inspect import values
from workbench.web.tabs.inspect.opening import REDRAW, CheckpointOpener, OpenCheckpoint

PAGE_ROWS = 50
# A row is `select`; a heading or a page button is `submit`. Focus returns to the button after the redraw.
_SCRIPT = """
let pressed = null;
element.addEventListener('click', (event) => {
  const target = event.target.closest('[data-row], [data-action]');
  if (!target) return;
  if (target.dataset.action) {
    pressed = target.dataset.action;
    return trigger('submit', {action: pressed});
  }
  element.querySelector('[aria-current]')?.removeAttribute('aria-current');
  target.setAttribute('aria-current', 'true');
  trigger('select', {row: Number(target.dataset.row)});
});
new MutationObserver(() => {
  if (pressed) element.querySelector(`[data-action="${pressed}"]`)?.focus({preventScroll: true});
  pressed = null;
}).observe(element, {childList: true, subtree: true});
"""


@dataclass(frozen=True)
class _View:
    column: str = "name"
    descending: bool = False
    page: int = 0

    def after(self, action: object) -> "_View":
        if action in ("previous", "next"):
            return replace(self, page=self.page + (1 if action == "next" else -1))
        largest_first = action not in ("name", "type")
        return _View(str(action), not self.descending if action == self.column else largest_first)


def build(opener: CheckpointOpener) -> None:
    t, view = opener.page.t, gr.State(_View())
    query = gr.Textbox(
        label=t("Filter tensors"),
        show_label=False,
        container=False,
        placeholder=t("Filter tensors by name or type. Select one to see its values."),
        max_lines=1,
        elem_id="inspect-filter",
    )
    table = gr.HTML(js_on_load=_SCRIPT, elem_id="inspect-tensors")
    values.build(opener, table)

    def first_page(opened: OpenCheckpoint | None, text: str, current: _View) -> tuple[_View, str]:
        return _draw(t, opened, text, replace(current, page=0))

    def act(opened: OpenCheckpoint | None, text: str, current: _View, event: gr.EventData) -> tuple[_View, str]:
        return _draw(t, opened, text, current.after(getattr(event, "action", "name")))

    gr.on([opener.opened.change, query.change], first_page, [opener.opened, query, view], [view, table], **REDRAW)
    # A filter belongs to the model for which it was typed. A scan of the same model keeps it.
    filtered = gr.State("")

    def forget_filter(opened: OpenCheckpoint | None, before: str) -> tuple[str, Any]:
        ref = opened.ref if opened else ""
        return ref, "" if before and ref != before else gr.skip()

    opener.opened.change(forget_filter, [opener.opened, filtered], [filtered, query], **REDRAW)
    table.submit(act, [opener.opened, query, view], [view, table], **REDRAW)


def _draw(t: Translator, opened: OpenCheckpoint | None, query: str, view: _View) -> tuple[_View, str]:
    report = opened.report if opened else None
    found = arrange(report, query or "", view.column, view.descending) if report else []
    if report is None or not found:
        return view, markup.note(t("No tensor matches."))
    view = replace(view, page=max(0, min(view.page, (len(found) - 1) // PAGE_ROWS)))
    first = view.page * PAGE_ROWS
    shown = found[first : first + PAGE_ROWS]
    rows = [_row(t, report, index) for index in shown]
    table = html_table(_headings(t, report, view), rows, ({"data-row": str(index)} for index in shown))
    place = t("{first:,}–{last:,} of {count:,}", first=first + 1, last=first + len(shown), count=len(found))
    previous = _button("previous", t("Previous"), disabled=not first)
    following = _button("next", t("Next"), disabled=first + PAGE_ROWS >= len(found))
    return view, f'<div class="wb-table">{table}</div><nav>{previous}<span>{escape(place)}</span>{following}</nav>'


def _button(action: str, label: str, *, disabled: bool = False) -> str:
    state = " disabled" if disabled else ""
    return f'<button data-action="{action}"{state}>{escape(label)}</button>'


def _headings(t: Translator, report: Report, view: _View) -> list[HtmlCell]:
    columns = {
        "name": t("Tensor"),
        "type": t("Type"),
        "shape": t("Shape"),
        "parameters": t("Parameters"),
        "bytes": t("Size"),
        "bits": t("Bits per weight"),
    }
    if report.loss:
        columns["error"] = t("Relative error")
    order = {"aria-sort": "descending" if view.descending else "ascending"}
    return [HtmlCell(_button(key, label), order if key == view.column else {}) for key, label in columns.items()]


def _row(t: Translator, report: Report, index: int) -> list[str | HtmlCell]:
    tensor = report.tensors[index]
    cells = [
        tensor.type[:40],
        t("unknown") if tensor.shape is None else format_shape(tensor.shape),
        format_number(tensor.count or None),
        format_bytes(tensor.size),
        format_number(tensor.bits_per_weight, ".2f"),
    ]
    if report.loss:
        difference = report.loss.tensors.get(tensor.name)
        cells.append(format_number(difference.relative_error if difference else None, ".4g"))
    return [HtmlCell(f"<button>{escape(tensor.name[:300])}</button>"), *cells]
