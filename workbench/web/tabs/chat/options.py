"""The system prompt and the sampling controls, and the request that the side panel as a whole asks for."""

from typing import Any

import gradio as gr

from workbench.chat.contract import DEFAULT_SAMPLING, ChatRequest, InvalidRequestError, Sampling
from workbench.chat.conversation import Conversation, Entry
from workbench.web.events import Updates, Values
from workbench.web.page import Page
from workbench.web.tabs.chat.format_boxes import FormatBox, ToolsBox

_STANDARD = ("temperature", "top_p")
# Nobody is there to stop a small model that has begun to repeat itself.
_KIOSK_REPLY_TOKENS = 1024
_ALTERNATIVES = 5


class Options:
    """A kiosk builds the controls hidden, and ignores whatever values arrive for them."""

    def __init__(self, page: Page) -> None:
        t, self._page = page.t, page
        shown = not page.policy.is_kiosk
        with gr.Accordion(t("System prompt"), open=False, visible=shown):
            self.system = gr.Textbox(
                label=t("System prompt"),
                show_label=False,
                placeholder=page.settings.system_prompt or t("None. The model's template may bring its own."),
                lines=3,
                elem_id="chat-system",
            )
        with gr.Accordion(t("Sampling"), open=False, visible=shown):
            start = DEFAULT_SAMPLING
            self._sliders = {
                "temperature": gr.Slider(0, 2, start.temperature, step=0.05, label=t("Temperature")),
                "top_p": gr.Slider(0, 1, start.top_p, step=0.01, label=t("Top-p")),
                "top_k": gr.Slider(0, 200, start.top_k, step=1, label=t("Top-k (0 keeps all)")),
                "min_p": gr.Slider(0, 1, start.min_p, step=0.01, label=t("Min-p")),
                "repeat_penalty": gr.Slider(0.5, 2, start.repeat_penalty, step=0.01, label=t("Repeat penalty")),
                "presence_penalty": gr.Slider(-2, 2, start.presence_penalty, step=0.05, label=t("Presence penalty")),
                "frequency_penalty": gr.Slider(-2, 2, start.frequency_penalty, step=0.05, label=t("Frequency penalty")),
            }
            self._max_tokens = gr.Textbox(label=t("Max tokens"), placeholder=t("As many as fit"), max_lines=1)
            self._seed = gr.Textbox(label=t("Seed"), placeholder=t("Random"), max_lines=1)
        self.format, self.tools = FormatBox(page), ToolsBox(page)
        self._colour = gr.Checkbox(False, label=t("Colour new replies by probability"), visible=shown)
        self._thinking = gr.Checkbox(True, label=t("Reason before answering"), visible=False)
        self.follow_model = [*self._sliders.values(), self._thinking]
        self.inputs = {self.system, self._max_tokens, self._seed, self._colour, *self.follow_model}
        self.inputs |= self.format.inputs | self.tools.inputs
        # The controls whose values are kept with the conversation, and the events of changing them.
        self.kept = [self.system, *self.format.outputs, *self.tools.outputs]
        self.edits = [self.system.blur, *self.format.edits, *self.tools.edits]

    def for_model(self) -> dict[Any, Any]:
        """Updates that give the controls the loaded model's defaults."""
        info = self._page.chat.info
        if not info or self._page.policy.is_kiosk:
            return {}
        defaults = info.sampling.given()
        updates = {slider: defaults[name] for name, slider in self._sliders.items() if name in defaults}
        return updates | {self._thinking: gr.update(visible=info.has_thinking_switch)}

    def conversation(self, values: Values, messages: tuple[Entry, ...] = ()) -> Conversation:
        """These messages, under the system prompt, the reply format and the tools that the page shows."""
        system = "" if self._page.policy.is_kiosk else values[self.system] or ""
        return Conversation(system, messages, self.format.typed(values), self.tools.typed(values))

    def showing(self, conversation: Conversation) -> Updates:
        """A conversation that brings no tools leaves those that are typed."""
        updates = {self.system: conversation.system} | self.format.showing(conversation.reply_format)
        return updates | (self.tools.showing(conversation.tools) if conversation.tools else {})

    def thinking(self, values: Values) -> bool | None:
        info = self._page.chat.info
        switchable = info and info.has_thinking_switch and not self._page.policy.is_kiosk
        return bool(values[self._thinking]) if switchable else None

    def request(self, conversation: Conversation, values: Values) -> ChatRequest:
        if self._page.policy.is_kiosk:
            return ChatRequest(messages=conversation.turns(), max_tokens=_KIOSK_REPLY_TOKENS, drop_old_turns=True)
        chosen = {name: values[slider] for name, slider in self._sliders.items()}
        # Options beyond OpenAI's are sent only once changed, since a remote server may refuse them.
        defaults = self._page.chat.require_info().sampling.over(DEFAULT_SAMPLING).given()
        sampling = {name: value for name, value in chosen.items() if name in _STANDARD or value != defaults[name]}
        tools = self.tools.read(conversation.tools)
        # After a result the model must be free to answer, or it would call tools without end.
        must_call = tools and self.tools.required(values) and conversation.messages[-1].role == "user"
        return ChatRequest(
            messages=conversation.turns(),
            sampling=Sampling(**sampling, seed=_whole_number(self._seed.label, values[self._seed])),
            max_tokens=_whole_number(self._max_tokens.label, values[self._max_tokens]),
            thinking=self.thinking(values),
            drop_old_turns=True,
            format=self.format.read(conversation.reply_format),
            tools=tools,
            tool_choice="required" if must_call else "auto",
            logprobs=_ALTERNATIVES if values[self._colour] else None,
        )


def _whole_number(name: str, typed: object) -> int | None:
    text = "" if typed is None else str(typed).strip().replace(",", "")
    try:
        return int(text) if text else None
    except ValueError:
        raise InvalidRequestError("{name} must be a whole number, or empty.", name=name) from None
