"""Teach's section for a kiosk's log: the questions that went badly, and the right answers that make them cases."""

import json
from collections.abc import Sequence
from functools import partial

import gradio as gr

from workbench.errors import WorkbenchError
from workbench.quality.review.answers import AnswerFile, Kind, Row
from workbench.quality.review.grouping import Group, Wording, review_logs
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates
from workbench.web.jobs import Run, Runner
from workbench.web.page import Page

_MOST_GROUPS = 200
_MOST_ROWS = 200


def build(page: Page) -> None:
    _Questions(page)


class _Questions:
    def __init__(self, page: Page) -> None:
        self._page, self._answers, t = page, AnswerFile(page.settings), page.t
        self._groups = gr.State([])
        intro = t(
            "A kiosk with the setting keep_questions writes questions.jsonl. "
            "Open it here, and give the right answers to what was declined or did not help."
        )
        widgets.html(markup.note(intro))
        upload = gr.File(label=t("A kiosk's log"), file_count="multiple", height=130, elem_id="questions-upload")
        runner = Runner(page, "questions")
        self._summary = widgets.html(elem_id="questions-summary")
        with gr.Row(visible=False, elem_id="questions-review") as self._review:
            self._list = gr.Radio([], label=t("Grouped by meaning, the commonest first"), elem_id="questions-groups")
            with gr.Column():
                self._build_form()
        self._cases = widgets.html(elem_id="questions-cases")
        with gr.Row(visible=False) as self._actions:
            widgets.download_button(page, t("Download the cases"), self._download, [], scale=0, min_width=200)

        form = [self._ticked, self._said, self._answer, self._kind, self._problem]
        drawn = [self._list, self._cases, self._actions, *form]
        runner.on(upload.upload, self._open, [upload], [self._groups, self._summary, self._review, *drawn])
        self._list.input(self._choose, [self._groups, self._list], drawn, trigger_mode="always_last", **QUIET)
        chosen = [self._groups, self._list, self._ticked]
        self._save.click(self._add, [*chosen, self._kind, self._answer], drawn, **QUIET)
        self._drop.click(self._remove, chosen, drawn, **QUIET)
        page.blocks.load(self._on_load, None, [self._cases, self._actions], **QUIET)

    def _build_form(self) -> None:
        t = self._page.t
        self._ticked = gr.CheckboxGroup([], label=t("Those that have the same answer"), elem_id="questions-wordings")
        self._said = widgets.html(elem_id="questions-said")
        kinds = [(t("Contains these words"), "contains"), (t("Is exactly this"), "whole"), (t("Declines"), "declines")]
        self._kind = gr.Radio(kinds, value="contains", label=t("The right answer"), elem_id="questions-kind")
        self._answer = gr.Textbox(
            label=t("Words or answer"),
            info=t("For documents, a few of their words. For training, the whole label, JSON or text."),
            lines=2,
            elem_id="questions-answer",
        )
        with gr.Row():
            self._save = gr.Button(t("Save as cases"), variant="primary", elem_id="questions-save")
            self._drop = gr.Button(t("Remove their cases"), elem_id="questions-remove")
        self._problem = widgets.html(elem_id="questions-problem")

    def _open(self, run: Run, files: Sequence[str] | None) -> Updates:
        page, t = self._page, self._page.t
        page.policy.check_local()
        review = run.in_process(partial(review_logs, list(files or ()), page.settings))
        groups = review.groups[:_MOST_GROUPS]
        summary = markup.figures((t(label), f"{count:,}") for label, count in review.figures())
        summary += "".join(markup.notice("warning", t(warning)) for warning in review.warnings)
        if not groups:
            summary += markup.notice("ok", t("No question was declined or marked as not helpful."))
        elif len(groups) < len(review.groups):
            summary += markup.note(t("These are the {limit} largest groups.", limit=_MOST_GROUPS))
        shown = {self._groups: groups, self._summary: summary, self._review: gr.update(visible=bool(groups))}
        return shown | (self._draw(groups, 0) if groups else {})

    def _choose(self, groups: Sequence[Group], place: int) -> Updates:
        with widgets.errors_as_toasts(self._page):
            return self._draw(groups, place)

    def _add(self, groups: Sequence[Group], place: int, ticked: Sequence[str], kind: Kind, answer: str) -> Updates:
        try:
            self._answers.add(_ticked_in(groups[place], ticked), kind, answer)
            return self._draw(groups, place) | {self._problem: markup.notice("ok", self._page.t("Saved."))}
        except WorkbenchError as error:
            return {self._problem: widgets.error_notice(self._page, error)}

    def _remove(self, groups: Sequence[Group], place: int, ticked: Sequence[str]) -> Updates:
        with widgets.errors_as_toasts(self._page):
            self._answers.remove(_ticked_in(groups[place], ticked))
            return self._draw(groups, place)

    def _draw(self, groups: Sequence[Group], place: int) -> Updates:
        """Those with no case yet are ticked, so that a group can be given several answers, one after another."""
        t, rows, wordings = self._page.t, self._answers.read(), groups[place].wordings

        def label(times: int, members: Sequence[Wording]) -> str:
            text = f"{times:,} × {members[0].text}"
            return t("{question} (saved)", question=text) if all(one.text in rows for one in members) else text

        unanswered = [one for one in wordings if one.text not in rows]
        said = (unanswered or wordings)[0].answer
        return self._draw_cases(rows) | {
            self._list: gr.update(
                choices=[(label(one.times, one.wordings), number) for number, one in enumerate(groups)], value=place
            ),
            self._ticked: gr.update(
                choices=[(label(one.times, [one]), one.text) for one in wordings],
                value=[one.text for one in unanswered],
            ),
            self._said: markup.note(t("The kiosk said: {answer}", answer=said)) if said else "",
            self._answer: "",
            self._kind: "contains",
            self._problem: "",
        }

    def _on_load(self) -> Updates:
        try:
            return self._draw_cases(self._answers.read())
        except WorkbenchError as error:
            return {self._cases: widgets.error_notice(self._page, error)}

    def _draw_cases(self, rows: dict[str, Row]) -> Updates:
        t = self._page.t
        latest = [(text, self._spelled(row)) for text, row in reversed(rows.items())][:_MOST_ROWS]
        caption = t(
            "Cases so far: {count:,}. They are kept in {path}, for eval, index and train. "
            "Add to your documents any fact that they lack.",
            count=len(rows),
            path=str(self._answers.path),
        )
        html = markup.note(caption) + markup.table([t("Prompt"), t("Expected")], latest)
        return {self._cases: html if rows else "", self._actions: gr.update(visible=bool(rows))}

    def _spelled(self, row: Row) -> str:
        expected = row.get("expected")
        if row.get("check") == "contains" and isinstance(expected, list):
            return " … ".join(map(str, expected))
        if expected in (None, ""):
            return self._page.t("Declines")
        return expected if isinstance(expected, str) else json.dumps(expected, ensure_ascii=False)

    def _download(self) -> tuple[str, bytes]:
        return self._answers.path.name, self._answers.path.read_bytes()


def _ticked_in(group: Group, ticked: Sequence[str]) -> list[Wording]:
    return [wording for wording in group.wordings if wording.text in ticked]
