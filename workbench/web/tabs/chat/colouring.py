"""A reply as HTML that is coloured by each token's probability. alternatives.js shows the alternatives."""

import json
from collections.abc import Sequence
from html import escape

from workbench.chat.probabilities import Piece
from workbench.web.i18n import Translator

# The least probability of each colour, and its range as the legend gives it.
_BANDS = ((0.9, "≥ 90%"), (0.5, "50–90%"), (0.1, "10–50%"), (0.0, "< 10%"))


def coloured(text: str, pieces: Sequence[Piece]) -> str:
    """`pieces` spell the start of the text, and the rest is left plain."""
    spans = []
    for number, piece in enumerate(pieces):
        band = next(band for band, (least, _) in enumerate(_BANDS) if piece.probability >= least)
        details = json.dumps([piece.probability, piece.tokens, piece.alternatives], ensure_ascii=False)
        # The Tab key stops once in a reply; the arrow keys go from token to token.
        spans.append(
            f'<span class="chat-token chat-band-{band}" tabindex="{-1 if number else 0}" '
            f'data-token="{escape(details)}">{escape(piece.text)}</span>'
        )
    rest = text[sum(len(piece.text) for piece in pieces) :]
    return f'<div class="chat-verbatim">{"".join(spans)}{escape(rest)}</div>'


def legend(t: Translator) -> str:
    bands = "".join(f'<span class="chat-band-{band}">{escape(label)}</span>' for band, (_, label) in enumerate(_BANDS))
    hint = t("Point at a token, touch it or use the arrow keys to see the alternatives.")
    return f'<div class="chat-legend">{escape(t("Probability"))}{bands}<i>{escape(hint)}</i></div>'
