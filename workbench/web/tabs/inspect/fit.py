"""Whether the model fits a device, for a chosen context, cache type and memory size."""

from functools import partial

import gradio as gr

from workbench.checkpoints.fit import Fit
from workbench.checkpoints.kv_cache import CACHE_TYPES
from workbench.core.formatting import format_bytes
from workbench.core.sizes import parse_size
from workbench.errors import WorkbenchError
from workbench.web import markup, widgets
from workbench.web.i18n import Translator
from workbench.web.tabs.inspect.opening import REDRAW, CheckpointOpener, OpenCheckpoint


def build(opener: CheckpointOpener) -> None:
    t = opener.page.t
    with gr.Accordion(t("Will it fit?"), open=False, elem_id="inspect-fit"):
        with gr.Row():
            controls = [
                gr.Number(opener.page.settings.context, label=t("Context (tokens)"), precision=0, step=256),
                gr.Dropdown(list(CACHE_TYPES), value="f16", label=t("KV cache type")),
                gr.Textbox("4 GB", label=t("Device memory"), max_lines=1),
                gr.Checkbox(label=t("Sliding layers cache only their window"), info=t("As llama-server does")),
            ]
        result = widgets.html(elem_id="inspect-fit-result")
    changes = [opener.opened.change, *(control.change for control in controls)]
    gr.on(changes, partial(_draw, t), [opener.opened, *controls], result, **REDRAW)


def _draw(
    t: Translator, opened: OpenCheckpoint | None, context: int | None, cache_type: str, memory: str, trim: bool
) -> str:
    if opened is None:
        return ""
    try:
        size = parse_size(memory) if memory and memory.strip() else None
        fit = opened.report.estimate_fit(context or 0, cache_type or "", size, full_window=not trim)
    except WorkbenchError as error:
        return markup.notice("warning", t(error))
    opened.report.fit = fit  # so that the JSON export holds what is shown
    sizes = [
        (t("Weights"), fit.weights),
        (t("KV cache"), fit.kv_cache),
        (t("Compute (estimate)"), fit.compute),
        (t("Runtime (estimate)"), fit.runtime),
        (t("Total (estimate)"), fit.total),
    ]
    figures = markup.figures((name, format_bytes(count)) for name, count in sizes)
    return figures + _verdict(t, fit) + "".join(markup.note(t(note)) for note in fit.notes)


def _verdict(t: Translator, fit: Fit) -> str:
    if not fit.memory:
        return ""
    sizes = {"total": format_bytes(fit.total), "memory": format_bytes(fit.memory)}
    verdict = t("Fits: about {total} of {memory}.", **sizes)
    if not fit.fits:
        verdict = t("Does not fit: it needs about {total}, and there is {memory}.", **sizes)
    longest = t("No context fits.")
    if fit.longest_context:
        longest = t("The longest context that fits is {context:,} tokens.", context=fit.longest_context)
    return markup.meter(f"{verdict} {longest}", fit.total / fit.memory, alarm=not fit.fits)
