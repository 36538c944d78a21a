"""A conversation as HTML: its messages, and under each reply its timings and counts."""

from html import escape

from workbench.chat.contract import Finished
from workbench.chat.conversation import Conversation, Entry
from workbench.chat.reply import Completion
from workbench.web import markup
from workbench.web.page import Page
from workbench.web.tabs.chat.markdown import Markdown


class Transcript:
    def __init__(self, page: Page) -> None:
        self._t = page.t
        self._kiosk = page.policy.is_kiosk
        self._markdown = Markdown(links=not self._kiosk)  # a link would lead a visitor out of the kiosk

    def history(self, conversation: Conversation) -> str:
        return "".join(
            self.question(entry.content, index) if entry.role == "user" else self._reply(entry)
            for index, entry in enumerate(conversation.messages)
        )

    def question(self, text: str, index: int | None = None) -> str:
        edit = "" if index is None else self._tool("edit", self._t("Edit"), f' data-index="{index}"')
        return f'<div class="chat-user">{edit}<div class="chat-text">{escape(text)}</div></div>'

    def growing_reply(self, completion: Completion, waiting_for: str) -> str:
        body = self._body(completion.reasoning, completion.text, final=False) or markup.note(waiting_for)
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

    def _reply(self, entry: Entry) -> str:
        parts = [self._body(entry.reasoning, entry.content, final=True)]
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
        copy = "" if self._kiosk else self._tool("copy", self._t("Copy"), f' data-text="{escape(entry.content)}"')
        return f'<div class="chat-reply">{"".join(parts)}<div class="chat-stats">{facts}{copy}</div></div>'

    def _body(self, reasoning: str, text: str, *, final: bool) -> str:
        html = ""
        if reasoning:
            label = self._t("Reasoning") if final or text else self._t("Reasoning…")
            html += (
                f"<details><summary>{escape(label)}</summary>{self._markdown.render(reasoning, final=final)}</details>"
            )
        if text:
            html += f'<div class="chat-text">{self._markdown.render(text, final=final)}</div>'
        return html

    def _facts(self, stats: Finished) -> list[str]:
        t, facts = self._t, []
        if stats.finish_reason != "stop":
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
