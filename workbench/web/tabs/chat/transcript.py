"""A conversation as HTML: its messages, and under each reply its timings and counts."""

from collections.abc import Sequence
from html import escape

from workbench.chat.contract import Finished, Picture
from workbench.chat.conversation import Conversation, Entry
from workbench.chat.probabilities import Piece
from workbench.chat.reply import Completion
from workbench.tokens.pictures import preview_of
from workbench.web import markup
from workbench.web.page import Page
from workbench.web.tabs.chat import calls, colouring
from workbench.web.tabs.chat.markdown import Markdown


class Transcript:
    def __init__(self, page: Page) -> None:
        self._t = page.t
        self._kiosk = page.policy.is_kiosk
        self._markdown = Markdown(links=not self._kiosk)  # a link would lead a visitor out of the kiosk

    def history(self, conversation: Conversation) -> str:
        parts, names = [], {}
        for index, entry in enumerate(conversation.messages):
            if entry.role == "assistant":
                names = {call.id: call.name for call in entry.tool_calls if call.id}
                parts.append(self._reply(entry))
                continue
            parts.append(self._pictures(entry.pictures))
            if entry.role == "tool":
                parts.append(self._result(entry.content, index, names.get(entry.tool_call_id)))
            else:
                parts.append(self.question(entry.content, index))
        return "".join(parts)

    def results_form(self, conversation: Conversation, typed: Sequence[str]) -> str:
        waiting = conversation.waiting_calls()
        return calls.results_form(self._t, waiting, len(conversation.messages), typed) if waiting else ""

    def question(self, text: str, index: int | None = None) -> str:
        edit = "" if index is None else self._edit_button(index)
        return f'<div class="chat-user">{edit}<div class="chat-text">{escape(text)}</div></div>'

    def growing_reply(self, completion: Completion, waiting_for: str, verbatim: bool) -> str:
        """It is coloured only when it has ended: a token that is drawn again and again cannot be pointed at."""
        so_far = Entry(
            "assistant",
            completion.text,
            completion.reasoning,
            tool_calls=tuple(completion.tool_calls),
            verbatim=verbatim,
        )
        body = self._body(so_far, final=False) or self._encoding(completion) or markup.note(waiting_for)
        return f'<div class="chat-reply chat-streaming" aria-busy="true">{body}</div>'

    def welcome(self) -> str:
        t = self._t
        prompts = (
            t("Explain in two sentences why small language models suit edge devices."),
            t("Write a Python function that checks whether a number is prime."),
            t("Give me three tips for a first hiking trip."),
            t("Write a four-line poem about a robot that lives on one battery."),
        )
        buttons = "".join(f'<button type="button" data-action="example">{escape(text)}</button>' for text in prompts)
        heading = (
            t("Welcome. Touch a question, or type your own.") if self._kiosk else t("Ask anything, or try one of these")
        )
        return f'<div class="chat-welcome"><h2>{escape(heading)}</h2><div>{buttons}</div></div>'

    def _pictures(self, pictures: Sequence[Picture]) -> str:
        label = escape(self._t("A picture"))
        images = "".join(f'<img src="{preview_of(picture).to_url()}" alt="{label}">' for picture in pictures)
        return f'<div class="chat-pictures">{images}</div>' if images else ""

    def _encoding(self, completion: Completion) -> str:
        tiles = completion.encoding
        if not tiles or tiles.done == tiles.total:
            return ""
        label = self._t("Encoding pictures: tile {number} of {total}…", number=tiles.done + 1, total=tiles.total)
        return markup.meter(label, tiles.done / tiles.total or None)

    def _reply(self, entry: Entry) -> str:
        parts = [self._body(entry, final=True)]
        colours = ""
        if entry.content_pieces or entry.reasoning_pieces:
            parts.append(colouring.legend(self._t))
            colours = self._tool("colours", self._t("Colours"), ' aria-pressed="true"')
        if entry.dropped_messages:
            left_out = self._t(
                "The oldest {count} messages no longer fit in the context and were left out. Any system prompt stays.",
                count=entry.dropped_messages,
            )
            parts.insert(0, markup.notice("warning", left_out))
        if entry.notice:
            parts.insert(0, markup.notice("warning", entry.notice))
        if entry.error:
            parts.append(markup.notice("error", entry.error))
        facts = "".join(f"<span>{escape(fact)}</span>" for fact in (self._facts(entry.stats) if entry.stats else ()))
        text = entry.content or "\n".join(call.arguments for call in entry.tool_calls)
        copy = "" if self._kiosk else self._tool("copy", self._t("Copy"), f' data-text="{escape(text)}"')
        return f'<div class="chat-reply">{"".join(parts)}<div class="chat-stats">{facts}{copy}{colours}</div></div>'

    def _result(self, text: str, index: int, name: str | None) -> str:
        title = self._t("Result of {name}", name=name) if name else self._t("Result of a tool")
        body = f'<div class="chat-text" data-title="{escape(title)}">{escape(text)}</div>'
        return f'<div class="chat-user chat-result">{self._edit_button(index)}{body}</div>'

    def _edit_button(self, index: int) -> str:
        return self._tool("edit", self._t("Edit"), f' data-index="{index}"')

    def _body(self, entry: Entry, *, final: bool) -> str:
        html = ""
        if entry.reasoning:
            label = self._t("Reasoning") if final or entry.content or entry.tool_calls else self._t("Reasoning…")
            plain = self._markdown.render(entry.reasoning, final=final)
            reasoning = _with_colours(plain, entry.reasoning, entry.reasoning_pieces)
            html += f"<details><summary>{escape(label)}</summary>{reasoning}</details>"
        if entry.content:
            if entry.verbatim:
                plain = f'<div class="chat-verbatim">{escape(entry.content)}</div>'
            else:
                plain = self._markdown.render(entry.content, final=final)
            html += f'<div class="chat-text">{_with_colours(plain, entry.content, entry.content_pieces)}</div>'
        return html + calls.call_cards(self._t, entry.tool_calls)

    def _facts(self, stats: Finished) -> list[str]:
        t, facts = self._t, []
        if stats.finish_reason in ("cancelled", "length"):
            facts.append(t("Stopped") if stats.finish_reason == "cancelled" else t("Cut off at the token limit"))
        if stats.first_token_seconds is not None:
            facts.append(t("First token {seconds:.2f} s", seconds=stats.first_token_seconds))
        if stats.prefill_rate:
            facts.append(t("Prefill {rate:,.0f} tokens/s", rate=stats.prefill_rate))
        if stats.decode_rate:
            facts.append(t("Decode {rate:,.1f} tokens/s", rate=stats.decode_rate))
        facts.append(
            t(
                "{prompt:,} prompt, {cached:,} cached, {generated:,} generated",
                prompt=stats.prompt_tokens,
                cached=stats.cached_tokens,
                generated=stats.completion_tokens,
            )
        )
        return facts if stats.exact else [*facts, t("Counts and rates are estimates")]

    @staticmethod
    def _tool(action: str, label: str, attributes: str) -> str:
        return f'<button type="button" class="chat-tool" data-action="{action}"{attributes}>{escape(label)}</button>'


def _with_colours(plain: str, text: str, pieces: Sequence[Piece]) -> str:
    """Both views are sent, and the reply's Colours button switches between them in the browser."""
    if not pieces:
        return plain
    return f'<div class="chat-coloured">{colouring.coloured(text, pieces)}</div><div class="chat-plain">{plain}</div>'
