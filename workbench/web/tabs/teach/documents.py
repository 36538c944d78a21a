"""Teach's section that indexes documents. The indexing belongs to the server, and any page can follow it."""

from concurrent.futures import Future, wait
from functools import partial
from html import escape
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.core.staging import remove_leftovers
from workbench.documents.reading import EXAMPLE_DOCUMENTS
from workbench.errors import CancelledError, WorkbenchError
from workbench.indexing import Indexed, index
from workbench.indexing.showing import holding, place_of, stored_passages, summary, threshold_note, trades_table
from workbench.models.formats.index_file import SUFFIX
from workbench.models.store import file_stem, taught_folder
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates, Values
from workbench.web.jobs import Run, Runner
from workbench.web.model_box import ModelBox, of_kinds
from workbench.web.page import Page
from workbench.web.tabs.compare.controls import buttons
from workbench.web.tabs.compare.draft import keep_draft
from workbench.web.tabs.teach.taught import Taught

_REDRAW_SECONDS = 0.25
_MOST_PAGES = 16
_PASSAGES_AT_FIRST = 50
_MOST_WARNINGS = 5


def build(page: Page) -> Taught:
    return _Section(page).taught


class _Form:
    def __init__(self, page: Page) -> None:
        self._page, t = page, page.t
        hint = t(
            "Give PDF, Word, HTML, Markdown, text, CSV or Excel files, or an archive of them. Out comes one file that "
            "answers in their own words and names the source, or says that it does not know."
        )
        widgets.html(markup.note(hint))
        with gr.Row():
            self._files = gr.File(label=t("Documents"), file_count="multiple", height=210, elem_id="index-files")
            with gr.Column():
                self.folder = self._line("folder", t("Or a folder on the server"))
                self._name = self._line("name", t("Name"), info=t("Indexing under the same name updates that index."))
        self._decline = self._line(
            "decline", t("What to say when it does not know (optional)"), placeholder=t("Please ask at the desk.")
        )
        with gr.Accordion(t("Your own questions, the threshold and the models"), open=False, elem_id="index-options"):
            about = t(
                "Questions fit the threshold. Give a file with the columns prompt and expected, "
                "and leave expected empty where the documents hold no answer."
            )
            widgets.html(markup.note(about))
            with gr.Row():
                self._cases = gr.File(label=t("Questions"), elem_id="index-cases", elem_classes="compare-file")
                self._threshold = self._line(
                    "threshold", t("Threshold"), info=t("From 0 to 1. It declines below this confidence.")
                )
            by_language = t("Left empty, it is chosen for the documents' language.")
            roles = [
                ("embedder", of_kinds("embedding", "axera", "remote"), t("Embedding model"), by_language),
                ("reranker", of_kinds("classifier"), t("Reranker"), by_language),
                ("writer", of_kinds("chat", "axera", "remote"), t("Writer"), t("Left empty, answers are quotations.")),
            ]
            with gr.Row():
                self._models = {role: ModelBox(page, kinds, label=name, info=info) for role, kinds, name, info in roles}
        self.inputs = [self._files, self.folder, self._name, self._decline, self._cases, self._threshold]
        self.inputs += [box.dropdown for box in self._models.values()]

    def _line(self, name: str, label: str, **options: Any) -> gr.Textbox:
        return gr.Textbox(label=label, max_lines=1, elem_id=f"index-{name}", **options)

    def read(self, values: Values) -> dict[str, Any]:
        """The arguments of `index`."""
        folder, name, threshold = (str(values[box] or "").strip() for box in (self.folder, self._name, self._threshold))
        paths = [Path(path) for path in (*(values[self._files] or ()), folder) if path]
        if not paths:
            raise WorkbenchError("Give some documents to index.")
        try:
            confidence = float(threshold.replace(",", ".")) if threshold else None
        except ValueError:
            raise WorkbenchError("The threshold is a confidence, so it must be from 0 to 1.") from None
        stem = file_stem(name.removesuffix(SUFFIX) or (Path(folder).name if folder else paths[0].stem))
        return {
            "paths": paths,
            "output": taught_folder(self._page.settings) / f"{stem}{SUFFIX}",
            "cases": values[self._cases],
            "decline": values[self._decline],
            "threshold": confidence,
            **{role: box.ref(values[box.dropdown]) or None for role, box in self._models.items()},
        }


class _Section:
    def __init__(self, page: Page) -> None:
        self._page, t = page, page.t
        self._form = form = _Form(page)
        with buttons():
            start = gr.Button(t("Index"), variant="primary", elem_id="index-start")
            example = gr.Button(t("Use an example"), elem_id="index-example")
        runner = Runner(page, "index", at_once=_MOST_PAGES)
        self._path, count = gr.State(None), gr.State(_PASSAGES_AT_FIRST)
        with gr.Column(visible=False) as self._result:
            self._report = widgets.html(elem_id="index-report")
            self.taught = Taught("index", buttons(), self._path)
            self._words = gr.Textbox(
                label=t("Passages, as they were understood"),
                placeholder=t("Filter by words or by a file's name"),
                max_lines=1,
                elem_id="index-filter",
            )
            self._passages = widgets.html(elem_id="index-passages")
            with buttons():
                self._more = gr.Button(t("Show more"), size="sm", elem_id="index-more")
        outputs = [self._result, self._report, self._path]
        listing = [self._path, self._words, count], [self._passages, self._more]
        runner.on(start.click, self._start, set(form.inputs), outputs).then(self._list, *listing, **QUIET)
        runner.on(page.blocks.load, self._rejoin, (), outputs).then(self._list, *listing, **QUIET)
        runner.cancel.click(page.indexing.cancel, **QUIET)
        example.click(lambda: str(EXAMPLE_DOCUMENTS), None, form.folder, **QUIET)
        self._more.click(lambda shown: 2 * shown, count, count, **QUIET)
        gr.on([self._words.change, count.change], self._list, *listing, trigger_mode="always_last", **QUIET)
        keep_draft(page, form.inputs, "index")

    def _start(self, run: Run, values: Values) -> Updates:
        page = self._page
        page.policy.check_local()
        order = self._form.read(values)
        work = partial(index, **order, settings=page.chat.settings_for_any_model())
        return self._follow(run, page.indexing.start(work, order, partial(remove_leftovers, page.settings)))

    def _rejoin(self, run: Run) -> Updates:
        self._page.policy.check_local()
        result = self._page.indexing.result
        if result is None or (result.done() and isinstance(result.exception(), CancelledError)):
            return {}
        return self._follow(run, result)

    def _follow(self, run: Run, result: Future[Indexed]) -> Updates:
        while not result.done():
            run.progress(self._page.indexing.latest)
            wait([result], _REDRAW_SECONDS)
        indexed = result.result()
        shown = {self._result: gr.update(visible=True), self._report: self._describe(indexed)}
        return shown | {self._path: str(indexed.path)}

    def _describe(self, indexed: Indexed) -> str:
        t = self._page.t
        warnings = [markup.notice("warning", t(one.reason)) for one in indexed.skipped]
        parts = [markup.notice("ok", t(summary(indexed))), *warnings[:_MOST_WARNINGS]]
        if rest := warnings[_MOST_WARNINGS:]:
            label = escape(t("More files that were not read: {count:,}", count=len(rest)))
            parts.append(f"<details><summary>{label}</summary>{''.join(rest)}</details>")
        parts.append(markup.note(t(threshold_note(indexed))))
        if indexed.trades:
            parts.append(markup.table(*trades_table(indexed), t))
        return "".join(parts)

    def _list(self, path: str | None, words: str, count: int) -> Updates:
        t = self._page.t
        with widgets.errors_as_toasts(self._page):
            found = list(islice(holding(words or "", stored_passages(Path(path))), count + 1)) if path else []
        groups = [
            f"<dt>{escape(t(place))}</dt>" + "".join(f"<dd>{escape(passage.text)}</dd>" for passage in passages)
            for place, passages in groupby(found[:count], place_of)
        ]
        listed = f"<dl tabindex=0>{''.join(groups)}</dl>" if found else markup.note(t("No passage holds these words."))
        return {self._passages: listed, self._more: gr.update(visible=len(found) > count)}
