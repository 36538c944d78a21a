"""Writes a kiosk bundle of the chosen model."""

import shlex
import tempfile
from collections.abc import Sequence
from functools import partial
from html import escape
from pathlib import Path

import gradio as gr

from workbench.core.formatting import format_bytes
from workbench.deploy.bundle import write_bundle
from workbench.deploy.bundle_settings import CONFIG_NAME
from workbench.errors import WorkbenchError
from workbench.quality.shipping import bundle_settings, check_measured, engine_warnings, shipping_warnings
from workbench.runs import SavedRun
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates
from workbench.web.jobs import Run, Runner
from workbench.web.page import Page
from workbench.web.tabs.compare.controls import buttons, folded, typed_folder


class BundlePanel:
    def __init__(self, page: Page, name: str, opener: gr.Button, model: gr.Dropdown, runs: gr.State) -> None:
        """It is hidden until `opener` is pressed."""
        self._page, t = page, page.t
        self.run_ids = gr.State(())
        """Of `runs`, which Gradio cannot watch for changes."""
        with gr.Column(visible=False) as panel:
            folder = gr.Textbox(
                "~/workbench-bundle",
                label=t("New folder on this machine"),
                info=t("A bundle holds the model and the settings that a device needs to serve it with no network."),
                max_lines=1,
                elem_id=f"{name}-bundle-folder",
            )
            with buttons():
                start = gr.Button(t("Write the bundle"), variant="primary", elem_id=f"{name}-bundle-start")
            runner = Runner(page, f"{name}-bundle", group="bundle")
            runner.mark_stale_when_changed([model, self.run_ids])
            self._written = widgets.html(elem_id=f"{name}-bundle-written", elem_classes="compare-optional")
        opener.click(lambda: gr.update(visible=True), None, panel, **QUIET)
        runner.on([start.click, folder.submit], self._write, [model, folder, runs], [self._written])

    def _write(self, run: Run, ref: str, typed: str, runs: Sequence[SavedRun]) -> Updates:
        page, t = self._page, self._page.t
        page.policy.check_local()
        if not (folder := typed_folder(typed)):
            raise WorkbenchError("Name the folder to write.")
        check_measured(runs, str(ref or ""), page.settings)
        with tempfile.TemporaryDirectory() as scratch:
            settings = bundle_settings(runs, page.chat.settings, Path(scratch))
            bundle = run.in_process(partial(write_bundle, folder, [str(ref or "")], settings))
        done = t(
            "Wrote {size} to {path}. Copy the folder to the device, and start it there with:",
            size=format_bytes(bundle.size_bytes),
            path=str(folder),
        )
        command = f"workbench --config {shlex.quote(f'{folder.name}/{CONFIG_NAME}')}"
        html = f"{markup.notice('ok', done)}<pre>{escape(command)}</pre>"
        warnings = (*shipping_warnings(runs, ref), *bundle.warnings, *engine_warnings(runs, settings))
        html += "".join(markup.notice("warning", t(warning)) for warning in warnings)
        if bundle.skipped:
            title = t(
                "The model is complete. The Tokens tab will lack {count} of its example tokenizers.",
                count=len(bundle.skipped),
            )
            html += folded(title, "".join(map(markup.note, bundle.skipped.values())))
        return {self._written: html}
