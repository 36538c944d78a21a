"""What to train on, and the few choices that a user has."""

from itertools import count
from pathlib import Path
from typing import NamedTuple

import gradio as gr

from workbench.cases.reading import read_job
from workbench.cases.task import Case, Task
from workbench.core.formatting import one_line
from workbench.core.sizes import parse_size
from workbench.errors import WorkbenchError
from workbench.models.store import file_stem, taught_folder
from workbench.training import Options
from workbench.training.checks import check_cases
from workbench.training.example import EXAMPLE_JOB
from workbench.training.teacher import ROWS_SUFFIX
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Values
from workbench.web.model_box import ModelBox, has_weights, of_kinds
from workbench.web.page import Page
from workbench.web.tabs.compare.controls import code_box
from workbench.web.tabs.compare.job import Source, read_schema_and_tools

_CASES_LOOK = "prompt,expected\nThe printer on floor 2 is jammed,facilities\nI cannot log in,accounts"


class Order(NamedTuple):
    """The first arguments of `run_training`."""

    task: Task
    cases: list[Case]
    output: Path
    options: Options


class CasesForm:
    def __init__(self, page: Page) -> None:
        self._page, t = page, page.t
        hint = t(
            "Give prompts and the answers that you expect: a few hundred work well. Some are held out, to score the "
            "one small file that comes out. Training takes minutes, and goes on if you close this page."
        )
        widgets.html(markup.note(hint))
        self._cases = Source(page, "train-cases", t("Cases"), _CASES_LOOK)
        summary = widgets.html(elem_id="train-summary", elem_classes="compare-optional")
        with gr.Row():
            self._name = gr.Textbox(label=t("Name"), placeholder="my-model", max_lines=1, elem_id="train-name")
            self._size = gr.Textbox(label=t("Largest file (optional)"), placeholder="95MB", max_lines=1)
            self._minutes = gr.Textbox(label=t("Minutes (optional)"), max_lines=1, elem_id="train-minutes")
        with gr.Accordion(t("Base, teacher, format and your own test"), open=False, elem_id="train-options"):
            self._lay_out_options()
        job = [*self._cases.inputs, self._system, self._schema, self._tools]
        models = [self._base.dropdown, self._teacher.dropdown]
        self.inputs = [*job, self._name, self._size, self._minutes, *models, self._test]
        edits = [component.change for component in job]
        gr.on(edits, self._preview, set(job), summary, trigger_mode="always_last", **QUIET)

    def _lay_out_options(self) -> None:
        page, t = self._page, self._page.t
        with gr.Row():
            self._base = ModelBox(
                page,
                lambda model: has_weights(model) and model.format != "gguf",
                label=t("Base model"),
                info=t("Left empty, it is chosen from the cases."),
                elem_id="train-base",
            )
            self._teacher = ModelBox(
                page,
                of_kinds("chat", "vision", "remote"),
                label=t("Teacher"),
                info=t("A larger model, or a server's address. It reads your cases and writes more."),
                elem_id="train-teacher",
            )
        self._system = gr.Textbox(label=t("System prompt (optional)"), max_lines=8, elem_id="train-system")
        with gr.Row(equal_height=True):
            self._schema = code_box(t("JSON schema"), info=t("Every answer is held to it."), lines=3)
            self._tools = code_box(t("Tools"), info=t("In OpenAI's form."), lines=3)
            self._test = gr.File(label=t("Your own test cases"), elem_id="train-test", elem_classes="compare-file")

    def offer_example(self, button: gr.Button) -> None:
        def fill(pasted: str | None, file: str | None) -> str | None:
            example = EXAMPLE_JOB.read_text("utf-8")
            if file or (pasted or "").strip() not in ("", example.strip()):
                gr.Info(self._page.t("Your own cases were kept. Clear them to get the example's."))
                return pasted
            return example

        button.click(fill, self._cases.inputs, self._cases.pasted, **QUIET)

    def read(self, values: Values) -> Order:
        if not (job := self._job(values)):
            raise WorkbenchError("Give some cases to train on.")
        size, minutes = (str(values[box] or "").strip() for box in (self._size, self._minutes))
        try:
            budget = float(minutes.replace(",", ".")) if minutes else None
        except ValueError:
            raise WorkbenchError("The minutes must be a number above 0.") from None
        stem = file_stem(str(values[self._name] or "").strip().removesuffix(".gguf") or "my-model")
        folder, teacher = taught_folder(self._page.settings), self._teacher.ref(values[self._teacher.dropdown])
        options = Options(
            base=self._base.ref(values[self._base.dropdown]) or None,
            teacher=teacher or None,
            teacher_file=folder / f"{stem}{ROWS_SUFFIX}" if teacher else None,
            test=Path(values[self._test]) if values[self._test] else None,
            size=parse_size(size) if size else None,
            minutes=budget,
        )
        # An earlier model of that name is kept, and the new one gets a number.
        paths = (folder / (f"{stem}-{number}.gguf" if number > 1 else f"{stem}.gguf") for number in count(1))
        return Order(*job, next(path for path in paths if not path.exists()), options)

    def _job(self, values: Values) -> tuple[Task, list[Case]] | None:
        schema, tools = read_schema_and_tools(values[self._schema], values[self._tools])
        task = Task(system=str(values[self._system] or "").strip(), schema=schema, tools=tools)
        with self._cases.path(values) as path:
            if path is None:
                return None
            task, file = read_job(path, task, self._page.settings)
        return task, file.cases

    def _preview(self, values: Values) -> str:
        """How the cases were understood, and what is wrong with them."""
        t = self._page.t
        try:
            self._page.policy.check_local()
            if not (job := self._job(values)):
                return ""
            cases = job[1]
            warnings = check_cases(cases)
        except WorkbenchError as error:
            return markup.notice("warning", t(error))
        found = t(
            "Cases found: {count:,}. The first asks “{prompt}” and expects “{expected}”.",
            count=len(cases),
            prompt=one_line(cases[0].prompt),
            expected=one_line(cases[0].expected_text),
        )
        return markup.notice("ok", found) + "".join(markup.notice("warning", t(line)) for line in warnings)
