"""The third step: what the models are judged on. That is cases, a text, or one prompt."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gradio as gr

from workbench.cases.reading import EXAMPLE_CASES, read_cases
from workbench.cases.task import DEFAULT_MAX_TOKENS, Task
from workbench.core.formatting import one_line
from workbench.core.text import clean_text
from workbench.errors import WorkbenchError
from workbench.prompts.formats import read_schema, read_typed_tools
from workbench.prompts.messages import Tool
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates, Values
from workbench.web.page import Page
from workbench.web.tabs.compare.controls import code_box

_CASES_LOOK = "prompt,expected\nWhat is the capital of France?,Paris\nIs 7 even? Answer yes or no.,no"


class Source:
    """A box to paste into, and a file that takes the box's place for as long as it is there."""

    def __init__(self, page: Page, name: str, label: str, placeholder: str) -> None:
        self._page = page
        with gr.Row(equal_height=True):
            self.pasted = code_box(
                label, placeholder=placeholder, lines=6, max_lines=6, scale=3, min_width=260, elem_id=f"{name}-pasted"
            )
            self.file = gr.File(label=page.t("Or a file"), min_width=200, elem_id=name, elem_classes="compare-file")
        self.inputs = [self.pasted, self.file]
        self.file.change(lambda file: gr.update(visible=not file), self.file, self.pasted, **QUIET)

    @contextmanager
    def path(self, values: Values) -> Iterator[Path | None]:
        typed = clean_text(str(values[self.pasted] or ""))
        if values[self.file] or not typed.strip():
            yield Path(values[self.file]) if values[self.file] else None
            return
        self._page.policy.check_text(typed)
        with TemporaryDirectory() as folder:
            (path := Path(folder, self._page.t("pasted text"))).write_text(typed, encoding="utf-8")
            yield path


def read_schema_and_tools(schema: str | None, tools: str | None) -> tuple[dict[str, Any] | None, tuple[Tool, ...]]:
    """From the text of their boxes."""
    try:
        return read_schema(schema).schema if schema and schema.strip() else None, read_typed_tools(tools or "")
    except WorkbenchError as error:
        raise WorkbenchError("Check the schema and the tools. {reason}", reason=error.message) from error


class JobForm:
    def __init__(self, page: Page) -> None:
        self._page, t = page, page.t
        kinds = [(t("My cases"), "cases"), (t("A text"), "text"), (t("One prompt"), "prompt")]
        self.kind = gr.Radio(kinds, value="cases", label=t("Judge them on"), container=False, elem_id="compare-kind")
        with gr.Column() as cases_part:
            self._lay_out_cases()
        with gr.Column(visible=False) as text_part:
            hint = t(
                "Shows how closely variants of one model follow the first in the list, token by token. "
                "It needs no expected answers, but does not tell whether an answer is right. "
                "For classifiers, give CSV or JSONL with 'text' and 'label'."
            )
            widgets.html(markup.note(hint))
            empty = t("Leave it empty to use a built-in text of about 2,000 tokens.")
            self.text = Source(page, "compare-text", t("Text"), empty)
        with gr.Column(visible=False) as prompt_part:
            widgets.html(markup.note(t("Each model answers once, and you judge. Nothing is scored or saved.")))
            self.prompt = gr.Textbox(label=t("Prompt"), lines=2, elem_id="compare-prompt")
        with gr.Column() as system_part:
            self.system = gr.Textbox(
                label=t("System prompt (optional)"),
                placeholder=t("The instructions that your application gives, such as: Answer with one word."),
                max_lines=8,
                elem_id="compare-system",
            )
        with gr.Accordion(t("Schema, tools and how answers are checked"), open=False) as options_part:
            self._lay_out_options()

        options = [self._schema, self._tools, self._check, self._fields, self._max_tokens, self._ignore_case]
        self.inputs = [self.kind, *self.cases.inputs, *self.text.inputs, self.prompt, self.system, *options]
        parts = {cases_part: ["cases"], text_part: ["text"], prompt_part: ["prompt"], options_part: ["cases"]}
        parts[system_part] = ["cases", "prompt"]

        def show_parts(kind: str) -> Updates:
            return {part: gr.update(visible=kind in kinds) for part, kinds in parts.items()}

        self.kind.change(show_parts, self.kind, list(parts), trigger_mode="always_last", **QUIET)
        read = [*self.cases.inputs, *options]
        edits = [component.change for component in read]
        gr.on(edits, self._preview, {*read, self.system}, self._summary, trigger_mode="always_last", **QUIET)

    def _lay_out_cases(self) -> None:
        t = self._page.t
        hint = t(
            "A case is a prompt and the answer that you expect. Paste rows from a spreadsheet, CSV or JSON Lines, "
            "with columns called 'prompt' and 'expected'. The more cases, the smaller the differences that they show."
        )
        widgets.html(markup.note(hint))
        self.cases = Source(self._page, "compare-cases", t("Cases"), _CASES_LOOK)
        self._summary = widgets.html(elem_id="compare-cases-summary", elem_classes="compare-optional")

    def _lay_out_options(self) -> None:
        t = self._page.t
        with gr.Row():
            self._schema = code_box(
                t("JSON schema"), info=t("Every answer is held to it."), lines=3, elem_id="compare-schema"
            )
            self._tools = code_box(t("Tools"), info=t("In OpenAI's form."), lines=3, elem_id="compare-tools")
        self._checks = {
            "exact": t("the same text"),
            "contains": t("a text that contains the expected one"),
            "regex": t("a match for a regular expression"),
            "json": t("the same JSON"),
            "fields": t("the same in some JSON fields"),
            "tool": t("the same tool call"),
            "declines": t("to decline"),
        }
        with gr.Row():
            checks = [(t("as the expected answer suggests"), ""), *((say, name) for name, say in self._checks.items())]
            self._check = gr.Dropdown(checks, value="", label=t("A right answer is"), elem_id="compare-check")
            self._fields = gr.Textbox(label=t("Only these JSON fields"), placeholder="team, urgent", max_lines=1)
            self._max_tokens = gr.Number(DEFAULT_MAX_TOKENS, label=t("Longest answer, in tokens"), precision=0)
        self._ignore_case = gr.Checkbox(label=t("Take capitals and small letters alike"), container=False)

    def example(self, values: Values) -> Updates:
        """The shipped cases, unless they would replace something of the visitor's."""
        document = json.loads(EXAMPLE_CASES.read_bytes())
        filled = {
            self.cases.pasted: "\n".join(map(json.dumps, document["cases"])),
            self.system: document["system"],
            self._schema: json.dumps(document["schema"]),
        }
        if values[self.cases.file] or any(
            (values[box] or "").strip() not in ("", text) for box, text in filled.items()
        ):
            t = self._page.t
            gr.Info(t("Your own job was kept. Clear its cases, system prompt and schema to get the example's."))
            return {}
        return filled | {self.kind: "cases"}

    def task(self, values: Values) -> Task:
        held_to, offered = read_schema_and_tools(values[self._schema], values[self._tools])
        most = values[self._max_tokens]
        if most is not None and most < 1:
            raise WorkbenchError("The longest answer must be at least one token.")
        return Task(
            system=str(values[self.system] or "").strip(),
            schema=held_to,
            tools=offered,
            check=values[self._check] or None,
            fields=tuple(str(values[self._fields] or "").replace(",", " ").split()),
            max_tokens=most or DEFAULT_MAX_TOKENS,
            ignore_case=bool(values[self._ignore_case]),
        )

    def _preview(self, values: Values) -> str:
        """How the cases were understood, before any model is loaded."""
        page, t = self._page, self._page.t
        try:
            page.policy.check_local()
            task = self.task(values)
            with self.cases.path(values) as path:
                if path is None:
                    return ""
                cases, columns = read_cases(path, page.settings.limits.request_bytes, task)
        except WorkbenchError as error:
            return markup.notice("warning", t(error))
        summary = t(
            "Cases found: {count:,}. The first asks “{prompt}” and expects “{expected}”. A right answer is: {checks}.",
            count=len(cases),
            prompt=one_line(cases[0].prompt),
            expected=one_line(cases[0].expected_text),
            checks=" / ".join(dict.fromkeys(self._checks[case.check] for case in cases)),
        )
        held = t("Answers are held to the JSON schema below.") if task.schema else ""
        return markup.notice("warning" if columns.unused else "ok", f"{summary} {t(columns.describe())} {held}")
