"""A card for each image and video: its cost, the reason, and its grid drawn over the picture."""

import base64
from collections.abc import Mapping, Sequence
from html import escape

from workbench.tokens.pricing import Priced
from workbench.tokens.result import Count
from workbench.web import markup
from workbench.web.i18n import Translator

_LINES_AT_ONE_PIXEL = 20
_MOST_LINES = 400


def media_view(t: Translator, count: Count, previews: Mapping[int, bytes | None]) -> str:
    cards = "".join(_card(t, item, previews.get(id(item.media)), count.placeholders_exact) for item in count.media)
    return f'<div class="tokens-media">{cards}</div>' if cards else ""


def _card(t: Translator, item: Priced, preview: bytes | None, exact: bool) -> str:
    media, cost = item.media, item.cost
    title = media.name or (t("Video") if media.frames else t("Image"))
    if media.count > 1:
        title += f" × {media.count:,}"
    sizes = f"{media.width}×{media.height} → {cost.resized[0]}×{cost.resized[1]}"
    wrappers = ("" if item.wrappers_exact else "≈ ") + f"{cost.wrappers:,}"
    price = t("{placeholders:,} placeholders + {wrappers} wrappers", placeholders=cost.placeholders, wrappers=wrappers)
    if not exact:
        price = f"≈ {price}"
    if media.count > 1:
        price = t("{price}, each", price=price)
    notes = "".join(markup.note(t(line)) for line in (cost.reason, cost.sampling) if line)
    text = f"<b>{escape(title)}</b><p>{sizes}</p><p>{escape(price)}</p>{notes}"
    return f"<figure>{_drawing(t, item, preview)}<figcaption>{text}</figcaption></figure>"


def _drawing(t: Translator, item: Priced, preview: bytes | None) -> str:
    width, height = item.media.width, item.media.height
    columns, rows = item.cost.grid
    wide, tall = width * item.cost.cover[0], height * item.cost.cover[1]
    left, top = (width - wide) / 2, (height - tall) / 2
    picture = f'<rect class="tokens-blank" width="{width}" height="{height}"/>'
    if preview:
        address = f"data:image/jpeg;base64,{base64.b64encode(preview).decode()}"
        picture = f'<image href="{address}" width="{width}" height="{height}" preserveAspectRatio="none"/>'
    lines = [f"M{left + wide * column / columns:.2f} {top:.2f}v{tall:.2f}" for column in _edges(columns)]
    lines += [f"M{left:.2f} {top + tall * row / rows:.2f}h{wide:.2f}" for row in _edges(rows)]
    # Thinner as they crowd, so that the picture still shows through.
    weight = max(0.1, min(1.5, _LINES_AT_ONE_PIXEL / max(columns, rows)))
    box = f"{min(0, left):.2f} {min(0, top):.2f} {max(width, wide):.2f} {max(height, tall):.2f}"
    label = escape(t("A grid of {columns} × {rows}", columns=columns, rows=rows))
    grid = f'<path d="{"".join(lines)}" stroke-width="{weight:.2f}"/>'
    return f'<svg viewBox="{box}" role="img" aria-label="{label}">{picture}{grid}</svg>'


def _edges(cells: int) -> Sequence[int]:
    """Cells far finer than the screen's pixels get only their outline."""
    return range(cells + 1) if cells <= _MOST_LINES else (0, cells)
