"""Where an answer comes from: each source is a fold that opens to its passage, with the quoted words marked."""

from collections import defaultdict
from collections.abc import Sequence
from html import escape

from workbench.engines.events import Source
from workbench.web.i18n import Translator


def sources(found: Sequence[Source], t: Translator) -> str:
    """Passages from one place, such as a table's rows, share a fold."""
    passages: defaultdict[str, str] = defaultdict(str)
    for source in found:
        passages[_place(source, t)] += f"<p>{_passage(source)}</p>"
    return "".join(
        f'<details class="chat-source"><summary>{escape(place)}</summary>{html}</details>'
        for place, html in passages.items()
    )


def _place(source: Source, t: Translator) -> str:
    page = "" if source.page is None else t("page {number}", number=source.page)
    return t("Source: {place}", place=" · ".join(filter(None, (source.file, page, source.heading))))


def _passage(source: Source) -> str:
    text, (start, end) = source.text, source.quoted or (0, 0)
    if not 0 <= start < end <= len(text):  # an imported file may say anything
        return escape(text)
    return f"{escape(text[:start])}<mark>{escape(text[start:end])}</mark>{escape(text[end:])}"
