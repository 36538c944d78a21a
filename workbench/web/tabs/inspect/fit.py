"""Whether the model fits a device, for a chosen context, cache type and memory size."""

from functools import partial

import gradio as gr

from workbench.checkpoints.fit import SETUP_NAMES, Fit
from workbench.checkpoints.kv_cache import CACHE_TYPES
from workbench.core.formatting import format_bytes
from workbench.core.sizes import parse_size
from workbench.errors import WorkbenchError
from workbench.web import markup, widgets
from workbench.web.i18n import Translator
from workbench.web.tabs.inspect.opening import REDRAW, CheckpointOpener, OpenCheckpoint


def build(opener: CheckpointOpener) -> None:
    t, settings = opener.page.t, opener.page.settings
    with gr.Accordion(t("Will it fit?"), open=False, elem_id="inspect-fit"):
        with gr.Row():
            controls = [
                gr.Number(settings.context, label=t("Context (tokens)"), precision=0, step=256),
                gr.Dropdown(list(CACHE_TYPES), value=settings.cache_type, label=t("KV cache type")),
                gr.Textbox("4 GB", label=t("Device memory"), max_lines=1),
                gr.Checkbox(
                    label=t("Sliding layers cache one conversation"),
                    info=t("Some models have layers that see only the latest tokens"),
                ),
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
        fit = opened.report.estimate_fit(context or 0, cache_type or "", size, full_window=False if trim else None)
    except WorkbenchError as error:
        return markup.notice("warning", t(error))
    opened.report.fit = fit  # so that the JSON export holds what is shown
    terms = [
        t(
            "The KV cache holds what the model has read, and q8_0 about halves it. Compute is working space for one "
            "step, and runtime is the engine's own code and vocabulary."
        )
    ]
    if fit.repacked:
        terms.append(t("llama.cpp keeps a repacked copy of some weights, in an order that this CPU multiplies faster."))
    rest = [t("Leave room for the operating system.")]
    if fit.prefix_cache:
        rest.append(
            t(
                "Conversations that are parked for reuse add up to {size} (the prefix_cache_bytes setting).",
                size=format_bytes(fit.prefix_cache),
            )
        )
    return "".join(
        [
            _verdict(t, fit),
            markup.figures((t(name), format_bytes(size)) for name, size in fit.parts()),
            markup.note(" ".join(terms)),
            _setups(t, fit),
            markup.note(" ".join(rest)),
            *(markup.note(t(note)) for note in fit.notes),
        ]
    )


def _verdict(t: Translator, fit: Fit) -> str:
    if not fit.memory:
        return ""
    need = fit.product
    sizes = {"total": format_bytes(need.bytes), "memory": format_bytes(fit.memory)}
    if need.fits:
        verdict = t("Fits: the whole workbench takes about {total} of {memory}.", **sizes)
    elif need.bytes <= fit.memory:
        verdict = t("Does not fit: the model cannot hold so long a context.")
    else:
        verdict = t("Does not fit: the whole workbench needs about {total}, and there is {memory}.", **sizes)
    return markup.meter(f"{verdict} {t(need.limit)}", need.bytes / fit.memory, alarm=not need.fits)


def _setups(t: Translator, fit: Fit) -> str:
    header, rows = [t("What runs"), t("Total (estimate)")], []
    if fit.memory:
        header += [t("Fits?"), t("Longest context")]
    for name, need in fit.setups.items():
        row = [t(SETUP_NAMES[name]), format_bytes(need.bytes)]
        if fit.memory:
            row += [t("It fits") if need.fits else t("Too large"), t(need.limit)]
        rows.append(row)
    return markup.table(header, rows)
