import html
import re

import pytest

from workbench.web.tabs.chat.markdown import Markdown

render = Markdown(links=True).render


def formulas(text):
    found = re.findall(r'<span class="chat-formula( chat-display)?">(.*?)</span>', render(text), re.S)
    return [(html.unescape(tex), bool(display)) for display, tex in found]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Area:\n\n$$\n\\pi r^2\n$$\n\nand \\(a_1 < b_1\\) so\n\n\\[ x_1 * y_1 * z \\]",
            [("\\pi r^2", True), ("a_1 < b_1", False), ("x_1 * y_1 * z", True)],
        ),
        ("So $x$, $2x + 1$, $ y^2 $ and 面积$s$。", [("x", False), ("2x + 1", False), ("y^2", False), ("s", False)]),
        ("1. Then:\n   \\[\n   a\n   - b\n\n   = c\n   \\]", [("a\n- b\n\n= c", True)]),
        ("It costs $5, so $n_1$ cost $10.", [("n_1", False)]),
    ],
)
def test_formulas_reach_the_typesetter_untouched(text, expected):
    assert formulas(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "From $5 to $10, or $5-$10, or $1,000.50/$2.",
        "It is 5$ here and 6$ there, US$5 or A$ 8.",
        "Pay $ 5 now and $ 6 later.",
        "Pay $5 (in US$).",
        "苹果$5，梨$。",
        "Use $HOME/$USER.",
        "Cheap: $, dear: $$$.",
        "$$ begun and never closed",
    ],
)
def test_prices_stay_text(text):
    assert render(text) == f"<p>{text}</p>\n"


def test_code_and_citations_are_no_formulas_and_a_formula_is_no_markup():
    assert formulas("`$x$` \\[1\\] \\$x\\$\n```\n$$\ny\n$$\n```") == []
    assert "<img" not in render("$$<img src=x>$$")
