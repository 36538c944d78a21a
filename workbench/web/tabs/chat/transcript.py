"""A reply as HTML, with its sources, timings and counts. The browser draws the rest of a conversation."""

from collections.abc import Sequence
from html import escape

from msgspec.structs import replace

from workbench.chat.conversation import Entry
from workbench.chat.exchange import LiveReply
from workbench.chat.probabilities import Piece
from workbench.engines.events import Finished
from workbench.prompts.messages import ToolCall
from workbench.web import markup, widgets
from workbench.web.page import Page
from workbench.web.tabs.chat import colouring
from workbench.web.tabs.chat.fields import fields, is_structured
from workbench.web.tabs.chat.markdown import Markdown
from workbench.web.tabs.chat.sources import sources

# Below this, a prefill's time is mostly the fixed cost of a step, and its rate says nothing about the machine.
LEAST_PREFILL_TOKENS = 32


class Transcript:
    def __init__(self, page: Page) -> None:
        self._page, self._t = page, page.t
        self._markdown = Markdown(links=not page.policy.is_kiosk)  # a link would lead a visitor out of the kiosk

    def entry(self, live: LiveReply) -> Entry:
        """What is kept of a reply, with any notice or failure in the page's language."""
        accepted = live.completion.accepted
        return replace(
            live.entry(),
            notice=self._t(accepted.notice) if accepted and accepted.notice else "",
            error=self._page.policy.shown(self._t(live.failure)) if live.failure else "",
        )

    def growing_reply(self, live: LiveReply) -> str:
        t, entry, tiles = self._t, live.entry(), live.completion.encoding
        # Half of a trained model's JSON means nothing to a visitor, and the model may yet decline.
        if entry.picked or (entry.trained and is_structured(entry) and self._page.policy.is_kiosk):
            return markup.note(t("One moment…"))
        if body := self._body(entry, final=False):
            return body
        if live.preparing:
            return widgets.progress_bar(self._page, live.preparing)
        if tiles and tiles.done < tiles.total:
            label = t("Encoding pictures: tile {number} of {total}…", number=tiles.done + 1, total=tiles.total)
            return markup.meter(label, tiles.done / tiles.total or None)
        return markup.note(t("Reading the prompt…") if self._page.chat.info else t("Waiting for the model to load…"))

    def reply(self, entry: Entry) -> str:
        parts = [self._understood(entry) if entry.trained else self._body(entry, final=True)]
        if entry.verdict:
            parts.append(sources(entry.verdict.sources, self._t))
        if entry.content_pieces or entry.reasoning_pieces:
            parts.append(colouring.legend(self._t))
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
        facts = "".join(f"<span>{escape(fact)}</span>" for fact in self._facts(entry))
        return f'{"".join(parts)}<div class="chat-stats">{facts}</div>'

    def _understood(self, entry: Entry) -> str:
        """A visitor sees neither JSON nor a guess. Anyone else can unfold both."""
        t, kiosk = self._t, self._page.policy.is_kiosk
        answer, declined = self._body(entry, final=True), bool(entry.verdict and entry.verdict.declined)
        if is_structured(entry):
            labelled = fields(entry, t)
            if kiosk:
                answer, declined = labelled, declined or not labelled
            elif labelled:
                answer = labelled + _fold("JSON", self._body(replace(entry, verbatim=True), final=True))
        if not declined:
            return answer
        refusal = f'<div class="chat-text">{escape(t("I did not understand. Please say it another way."))}</div>'
        return refusal if kiosk or not answer else refusal + _fold(t("Best guess"), answer)

    def _body(self, entry: Entry, *, final: bool) -> str:
        html = ""
        if entry.reasoning:
            label = self._t("Reasoning") if final or entry.content or entry.tool_calls else self._t("Reasoning…")
            plain = self._markdown.render(entry.reasoning, final=final)
            reasoning = _with_colours(plain, entry.reasoning, entry.reasoning_pieces)
            html += _fold(label, reasoning)
        if entry.content:
            if entry.verbatim:
                plain = f'<div class="chat-verbatim">{escape(entry.content)}</div>'
            elif entry.picked:
                plain = f'<div class="chat-picked">{escape(entry.content)}</div>'
            else:
                plain = self._markdown.render(entry.content, final=final)
            html += f'<div class="chat-text">{_with_colours(plain, entry.content, entry.content_pieces)}</div>'
        return html + "".join(map(self._call, entry.tool_calls))

    def _call(self, call: ToolCall) -> str:
        return (
            f'<div class="chat-call"><small>{escape(self._t("Tool call"))}</small> <b>{escape(call.name)}</b>'
            f'<div class="chat-verbatim">{escape(call.arguments)}</div></div>'
        )

    def _facts(self, entry: Entry) -> list[str]:
        t, stats, verdict, facts = self._t, entry.stats, entry.verdict, []
        if stats and stats.finish_reason in ("cancelled", "length"):
            facts.append(t("Stopped") if stats.finish_reason == "cancelled" else t("Cut off at the token limit"))
        if verdict and not self._page.policy.is_kiosk:
            if verdict.declined:
                facts.append(t("Declined"))
            if verdict.confidence is not None:
                facts.append(t("Confidence {share:.0%}", share=verdict.confidence))
        if stats and self._page.settings.show_speeds and not entry.picked:
            facts += self._speeds(stats)
        return facts

    def _speeds(self, stats: Finished) -> list[str]:
        t, facts = self._t, []
        if stats.first_token_seconds is not None:
            facts.append(t("First token {seconds:.2f} s", seconds=stats.first_token_seconds))
        if stats.prefill_rate and stats.prompt_tokens - stats.cached_tokens >= LEAST_PREFILL_TOKENS:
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
        if stats.forced_tokens:
            facts.append(t("{count:,} of them forced by the format", count=stats.forced_tokens))
        return facts if stats.exact else [*facts, t("Counts and rates are estimates")]


def _fold(label: str, html: str) -> str:
    return f"<details><summary>{escape(label)}</summary>{html}</details>"


def _with_colours(plain: str, text: str, pieces: Sequence[Piece]) -> str:
    """Both views are sent, and the reply's Colours button switches between them in the browser."""
    if not pieces:
        return plain
    return f'<div class="chat-coloured">{colouring.coloured(text, pieces)}</div><div class="chat-plain">{plain}</div>'
