"""The panel that writes variants."""

import os
from functools import partial
from pathlib import Path

import gradio as gr

from workbench.convert.to_laya import VARIANTS
from workbench.convert.variants import Request, Variant, write_variants
from workbench.core.formatting import format_bytes
from workbench.llama.quantize import FILE_TYPES
from workbench.models.store import variants_folder
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates
from workbench.web.jobs import Run
from workbench.web.model_box import ModelBox, has_weights
from workbench.web.page import Page
from workbench.web.tabs.workshop.controls import Controls

EXAMPLE = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TYPES = {
    "gguf": {"choices": list(FILE_TYPES), "value": ["q8_0", "q4_k_m", "q4_0"]},
    "safetensors": {"choices": list(VARIANTS), "value": ["fp16", "int8", "int4"]},
}


class QuantizePanel:
    def __init__(self, page: Page) -> None:
        self._page, t = page, page.t
        with gr.Accordion(t("Quantize: write smaller variants"), open=False, elem_id="quantize"):
            self.source = ModelBox(
                page,
                has_weights,
                label=t("Source model"),
                info=t("Pick one, or type a GGUF file, a checkpoint's folder or a hub id."),
                elem_id="quantize-source",
            )
            with gr.Row():
                formats = [(t("GGUF, for chat"), "gguf"), (t("safetensors, for classifiers"), "safetensors")]
                self.format = kind = gr.Radio(formats, value="gguf", label=t("Format"), elem_id="quantize-format")
                types = gr.Dropdown(
                    **_TYPES["gguf"], multiselect=True, label=t("Types"), min_width=260, elem_id="quantize-types"
                )
            with gr.Row():
                default_folder = str(variants_folder(page.settings.cache))
                folder = gr.Textbox(
                    default_folder, label=t("Output folder"), max_lines=1, min_width=260, elem_id="quantize-folder"
                )
                overwrite = gr.Checkbox(label=t("Overwrite earlier variants"), elem_id="quantize-overwrite")
            controls = Controls(page, "quantize", t("Write variants"))
            controls.runner.mark_stale_when_changed([self.source.dropdown, kind, types, folder])
            self._results = widgets.html(elem_id="quantize-results")
        self.written = gr.State(())
        """The source's reference and then its new variants'."""

        kind.change(lambda chosen: gr.update(**_TYPES[chosen]), kind, types, **QUIET)
        controls.example.click(None, None, self.source.dropdown, js=f"() => '{EXAMPLE}'")
        inputs = [self.source.dropdown, kind, types, folder, overwrite]
        controls.runner.on(controls.start.click, self._write, inputs, [self._results, self.written])

    def _write(self, run: Run, ref: str, kind: str, types: list[str], folder: str, overwrite: bool) -> Updates:
        self._page.policy.check_local()
        typed = (folder or "").strip().strip("\"'")
        output = Path(os.path.expanduser(typed)).absolute() if typed else variants_folder(self._page.settings.cache)  # noqa: PTH111
        request = Request(self.source.ref(ref), types or [], output, as_gguf=kind == "gguf", overwrite=bool(overwrite))
        return self._show(run.in_process(partial(write_variants, request, self._page.settings)))

    def _show(self, variants: list[Variant]) -> Updates:
        t = self._page.t
        header = [t("Type"), t("Bits per weight"), t("Size"), t("Share of the source"), t("Written to")]
        rows = [
            (
                v.type,
                f"{v.bits_per_weight:.2f}",
                format_bytes(v.size_bytes),
                f"{v.size_bytes / v.source_bytes:.0%}",
                str(v.path),
            )
            for v in variants
        ]
        warnings = dict.fromkeys(t(warning) for variant in variants for warning in variant.warnings)
        html = markup.table(header, rows) + "".join(markup.notice("warning", warning) for warning in warnings)
        return {
            self._results: html + markup.notice("ok", t("Written. Compare them below.")),
            self.written: (variants[0].source, *(str(variant.path) for variant in variants)),
        }
