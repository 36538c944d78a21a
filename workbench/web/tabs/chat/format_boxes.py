"""The Reply format and Tools boxes. Each names a mistake under itself, and its heading says when it is in use."""

from typing import Any, get_args

import gradio as gr

from workbench.chat.contract import ReplyFormat, Tool
from workbench.chat.formats import FormatKind, TypedFormat, read_typed_tools
from workbench.errors import WorkbenchError
from workbench.web import markup, widgets
from workbench.web.events import UNLIMITED, Updates, Values
from workbench.web.page import Page

_SCHEMA = """{
  "type": "object",
  "properties": {
    "city": {"type": "string"},
    "is_capital": {"type": "boolean"}
  },
  "required": ["city", "is_capital"],
  "additionalProperties": false
}"""
_TOOLS = """[{
  "type": "function",
  "function": {
    "name": "get_weather",
    "description": "The weather in a city now.",
    "parameters": {
      "type": "object",
      "properties": {"city": {"type": "string"}},
      "required": ["city"]
    }
  }
}]"""
_PRIVATE: dict[str, Any] = {"api_visibility": "private", "trigger_mode": "always_last", **UNLIMITED}


def _code_box(label: str, value: str, elem_id: str, **options: Any) -> gr.Textbox:
    plain = gr.InputHTMLAttributes(spellcheck=False, autocapitalize="off", autocorrect="off")
    return gr.Textbox(
        value, label=label, max_lines=14, elem_id=elem_id, elem_classes="chat-code", html_attributes=plain, **options
    )


class FormatBox:
    def __init__(self, page: Page) -> None:
        t, self._page = page.t, page
        self._names = {
            "text": t("Free text"),
            "json": t("Any JSON"),
            "schema": t("JSON schema"),
            "regex": t("Regular expression"),
            "choices": t("List of choices"),
        }
        examples = {
            "schema": (_SCHEMA, t("Say in your message what the fields mean: the model does not see the schema.")),
            "regex": (r"\d{4}-\d{2}-\d{2}", t("The whole reply matches it.")),
            "choices": ("positive\nnegative\nneutral", t("One on each line. The reply is exactly one of them.")),
        }
        with gr.Accordion(t("Reply format"), open=False, visible=not page.policy.is_kiosk) as self._fold:
            choices = [(name, kind) for kind, name in self._names.items()]
            self._kind = gr.Radio(
                choices, value="text", label=t("Reply format"), container=False, elem_id="chat-format-kind"
            )
            # Each kind has its own box, so that trying another kind loses nothing.
            self._boxes = {
                kind: _code_box(self._names[kind], example, f"chat-format-{kind}", info=hint, visible=False, lines=2)
                for kind, (example, hint) in examples.items()
            }
            any_json = t("The reply is any JSON object, such as {example}.", example='{"city": "Oslo"}')
            self._any_json = widgets.html(markup.note(any_json), visible=False)
            self.mistake = widgets.html(elem_id="chat-format-mistake")
        self.inputs = {self._kind, *self._boxes.values()}
        around = [self._fold, *self._boxes.values(), self._any_json, self.mistake]
        self.outputs = [self._kind, *around]
        self.edits = [self._kind.input, *(box.blur for box in self._boxes.values())]
        gr.on(self.edits, self._check, self.inputs, around, **_PRIVATE)

    def typed(self, values: Values) -> TypedFormat:
        kind = values[self._kind]
        if self._page.policy.is_kiosk or kind not in get_args(FormatKind):
            return TypedFormat()
        return TypedFormat(kind, values[self._boxes[kind]] or "" if kind in self._boxes else "")

    def read(self, typed: TypedFormat) -> ReplyFormat | None:
        try:
            return typed.read()
        except WorkbenchError as error:
            raise WorkbenchError(
                "Check the Reply format box. {reason}", reason=error.message, name="response_format"
            ) from error

    def showing(self, typed: TypedFormat) -> Updates:
        updates = self._around(typed) | {self._kind: typed.kind}
        if typed.kind in self._boxes:
            updates[self._boxes[typed.kind]] = gr.update(visible=True, value=typed.text)
        return updates

    def _check(self, values: Values) -> Updates:
        return self._around(self.typed(values))

    def _around(self, typed: TypedFormat) -> Updates:
        t, mistake = self._page.t, ""
        try:
            typed.read()
        except WorkbenchError as error:
            mistake = widgets.error_notice(self._page, error)
        label = t("Reply format") + ("" if typed.kind == "text" else f" · {self._names[typed.kind]}")
        parts = {**self._boxes, "json": self._any_json}
        shown = {part: gr.update(visible=kind == typed.kind) for kind, part in parts.items()}
        return {**shown, self._fold: gr.update(label=label), self.mistake: mistake}


class ToolsBox:
    def __init__(self, page: Page) -> None:
        t, self._page = page.t, page
        with gr.Accordion(t("Tools"), open=False, visible=not page.policy.is_kiosk) as self._fold:
            hint = t("Functions that the model may call, as a JSON list in OpenAI's form. You type their results.")
            self._box = _code_box(t("Tools"), "", "chat-tools", info=hint, lines=3)
            self.mistake = widgets.html(elem_id="chat-tools-mistake")
            self._example = gr.Button(t("Fill in an example"), size="sm", elem_id="chat-tools-example")
            self._required = gr.Checkbox(False, label=t("Call a tool for every message"), container=False)
        self.inputs = {self._box, self._required}
        self.outputs = [self._fold, self._box, self._example, self.mistake]
        filled = self._example.click(self._fill, self._box, self.outputs, **_PRIVATE)
        self._box.blur(self._around, self._box, [self._fold, self._example, self.mistake], **_PRIVATE)
        self.edits = [self._box.blur, filled.success]

    def typed(self, values: Values) -> str:
        return "" if self._page.policy.is_kiosk else values[self._box] or ""

    def required(self, values: Values) -> bool:
        return bool(values[self._required])

    def read(self, typed: str) -> tuple[Tool, ...]:
        try:
            return read_typed_tools(typed)
        except WorkbenchError as error:
            raise WorkbenchError("Check the Tools box. {reason}", reason=error.message, name="tools") from error

    def showing(self, typed: str) -> Updates:
        return self._around(typed) | {self._box: typed}

    def _fill(self, typed: str | None) -> Updates:
        return self.showing(typed if typed and typed.strip() else _TOOLS)

    def _around(self, typed: str | None) -> Updates:
        label, mistake, typed = self._page.t("Tools"), "", typed or ""
        try:
            if tools := read_typed_tools(typed):
                label += f" · {len(tools)}"
        except WorkbenchError as error:
            mistake = widgets.error_notice(self._page, error)
        example = gr.update(visible=not typed.strip())
        return {self._fold: gr.update(label=label), self._example: example, self.mistake: mistake}
