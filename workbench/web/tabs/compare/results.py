"""Shows a run, or two side by side, with what can be done next: chat, bundle, export."""

from collections.abc import Sequence
from functools import partial
from html import escape

import gradio as gr

from workbench.errors import WorkbenchError
from workbench.quality.shipping import choices_of, task_remarks
from workbench.runs import SavedRun, facts, pairs, views
from workbench.runs.chart import draw
from workbench.runs.export import FORMATS, export
from workbench.web import widgets
from workbench.web.events import Updates
from workbench.web.page import Page
from workbench.web.tabs.compare.bundling import BundlePanel
from workbench.web.tabs.compare.controls import buttons, folded

_MOST_ROWS = 200


class RunView:
    def __init__(self, page: Page, name: str) -> None:
        self._page, t = page, page.t
        self.name, self.shown = name, gr.State(())
        with gr.Column(visible=False, elem_id=f"{name}-results", elem_classes="compare-results") as self._area:
            self._headline = widgets.html(elem_id=f"{name}-headline")
            self._chart = gr.Plot(show_label=False, container=False, elem_id=f"{name}-chart")
            self._table = widgets.html(elem_id=f"{name}-table")
            with gr.Column(elem_classes="compare-next") as self._next:
                with gr.Row(elem_classes="compare-next-line"):
                    # Any text passes, since a page that outlived a restart has choices that the server forgot.
                    self.chosen = gr.Dropdown(
                        label=t("Go on with"), allow_custom_value=True, min_width=240, elem_id=f"{name}-chosen"
                    )
                    self.actions = buttons()
                with self.actions:
                    bundle = gr.Button(t("Bundle it"), elem_id=f"{name}-bundle")
                self._carried = widgets.html(elem_id=f"{name}-carried", elem_classes="compare-optional")
                self._bundling = BundlePanel(page, name, bundle, self.chosen, self.shown)
            self._details = widgets.html(elem_id=f"{name}-details")
            with buttons():
                labels = {"json": t("Export JSON"), "csv": t("Export CSV"), "html": t("Export a report")}
                for kind in FORMATS:
                    produce = partial(self._export, kind)
                    widgets.download_button(page, labels[kind], produce, [self.shown], elem_id=f"{name}-{kind}")
        self.outputs = [
            *(self.shown, self._area, self._headline, self._chart, self._table),
            *(self._next, self.chosen, self._carried, self._bundling.run_ids, self._details),
        ]

    def hide(self) -> Updates:
        return {self.shown: (), self._area: gr.update(visible=False)}

    def show(self, *runs: SavedRun, titled: bool = False) -> Updates:
        drawn = self._one(runs[0], titled) if len(runs) == 1 else self._two(*runs)
        ids = tuple(run.id for run in runs)
        return {self.shown: runs, self._bundling.run_ids: ids, self._area: gr.update(visible=True), **drawn}

    def _one(self, run: SavedRun, titled: bool) -> Updates:
        t, outcome = self._page.t, run.outcome
        main, *others = (views.section(section, t, _MOST_ROWS) for section in outcome.sections)
        chart = outcome.chart if outcome.chart and len(outcome.chart.points) > 1 else None
        made = facts.how_made(run)
        usable = choices_of(run, self._page.settings)
        advised = next((choice.ref for choice in usable if choice.is_advised), None)
        return {
            self._headline: (self._title(run) if titled else "") + views.headline(outcome, t),
            self._chart: gr.update(value=widgets.themed(draw(chart, t), 360) if chart else None, visible=bool(chart)),
            self._table: views.notes([chart.caption if chart else None], t) + main + views.notes(outcome.notes, t),
            self._next: gr.update(visible=bool(usable)),
            self.chosen: gr.update(choices=[(t(choice.label), choice.ref) for choice in usable], value=advised),
            self._carried: views.notes(task_remarks([run]), t),
            self._details: "".join(others) + folded(t(made.title or ""), views.section(made.untitled(), t)),
        }

    def _two(self, first: SavedRun, second: SavedRun) -> Updates:
        t = self._page.t
        pair = (("A", first), ("B", second))
        sides = "".join(
            f"<div>{self._title(run, f'{letter}: ')}{views.headline(run.outcome, t)}</div>" for letter, run in pair
        )
        # One under the other, since half of the page's width would hide most of their columns.
        mains = "".join(
            f"<h3>{letter}</h3>{views.section(run.outcome.sections[0], t, _MOST_ROWS)}" for letter, run in pair
        )
        tables = pairs.side_by_side(first, second)
        return {
            self._headline: f'<div class="compare-sides">{sides}</div>',
            self._chart: gr.update(value=None, visible=False),
            self._table: mains + "".join(views.section(table, t, _MOST_ROWS) for table in tables),
            self._next: gr.update(visible=False),
            self._details: "",
        }

    def _title(self, run: SavedRun, prefix: str = "") -> str:
        return f"<h3>{prefix}{escape(self._page.t(facts.title(run)))}</h3>"

    def _export(self, kind: str, runs: Sequence[SavedRun]) -> tuple[str, bytes]:
        if not runs:
            raise WorkbenchError("There is no run to export. Open one under Saved runs.")
        return f"{'-and-'.join(f'{run.kind}-{run.id}' for run in runs)}.{kind}", export(runs, kind, self._page.t)
