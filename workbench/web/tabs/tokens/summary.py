"""A count's total, what it is made of, and whether it fits."""

from html import escape

from workbench.tokens.result import MEDIA_TERMS, Count
from workbench.web import markup
from workbench.web.i18n import Translator


def about(value: int, exact: bool) -> str:
    return f"{value:,}" if exact else f"≈ {value:,}"


def parts(t: Translator, count: Count) -> list[tuple[str, int, bool]]:
    """Each part's name, its tokens, and whether that number is exact."""
    return [
        (t("Text"), count.text_tokens, count.exact),
        (t("Template"), count.template_tokens, count.exact),
        (t("Placeholders"), count.placeholder_tokens, count.placeholders_exact),
        (t("Wrappers"), count.wrapper_tokens, count.wrappers_exact),
    ]


def terms(t: Translator) -> str:
    """What the names of `parts` mean."""
    template = t("Template is what the chat template or the tokenizer adds to your text.")
    return markup.note(f"{template} {t(MEDIA_TERMS)}")


def total(t: Translator, count: Count) -> str:
    unit = t("tokens, exact") if count.exact else t("tokens, an estimate")
    return f'<p class="tokens-total" role="status"><b>{about(count.total, count.exact)}</b> {escape(unit)}</p>'


def breakdown(t: Translator, count: Count, *, has_settings: bool) -> str:
    sizes = t(
        "{model} · {characters:,} characters · {bytes:,} bytes",
        model=count.model,
        characters=count.characters,
        bytes=count.bytes,
    )
    shown = markup.figures((name, about(value, exact)) for name, value, exact in parts(t, count))
    shown += terms(t) + markup.note(sizes)
    if count.context:
        label = t("{share:.1%} of the context of {context:,}", share=count.total / count.context, context=count.context)
        shown += markup.meter(label, count.total / count.context, alarm=not count.fits)
    else:
        shown += markup.note(t("The model's files state no context window."))
    if count.fit and count.context:
        over = t("Over the context by {over} tokens.", over=about(count.total - count.context, count.exact))
        shown += markup.notice("warning", " ".join([over, *map(t, count.fit.advice)]))
        if count.fit.settings and has_settings:
            shown += markup.note(t("That goes in “Other settings of the family”, under Settings."))
    if count.why_estimated:
        shown += markup.notice("warning", t(count.why_estimated))
    return shown + "".join(markup.note(t(note)) for note in count.notes)
