"""The Engine fold: llama.cpp's settings for the loaded model, and tuning them. Built in the local profile only."""

from functools import partial
from typing import Any

import gradio as gr

from workbench.core.sizes import parse_size
from workbench.errors import WorkbenchError
from workbench.quality.tuning.result import Tuning
from workbench.quality.tuning.tuner import tune
from workbench.runs import RunStore
from workbench.web import markup, widgets
from workbench.web.events import QUIET, Updates
from workbench.web.jobs import Run, Runner
from workbench.web.page import Page
from workbench.web.tabs.engine.controls import Controls


class EnginePanel:
    def __init__(self, page: Page) -> None:
        self._page, t = page, page.t
        with gr.Accordion(t("Engine"), open=False, elem_id="engine"):
            widgets.html(markup.note(t("How llama.cpp runs the model, for everyone who uses this server.")))
            self._controls = Controls(page)
            apply = gr.Button(t("Apply and restart the model"), size="sm", elem_id="engine-apply")
            applying = Runner(page, "engine-apply")
            self._applied = widgets.html(elem_id="engine-applied")
            memory = gr.Textbox(
                label=t("Memory to stay within"),
                info=t("Tuning tries settings on this machine for about three minutes. Leave it idle meanwhile."),
                placeholder=t("Optional, such as 512MB"),
                max_lines=1,
                elem_id="tune-memory",
            )
            start = gr.Button(t("Tune"), size="sm", elem_id="tune-run")
            tuning = Runner(page, "tune", group="load-test")  # two measurements would spoil each other
            self._found = gr.State(None)
            with gr.Column(visible=False) as self._area:
                self._report = widgets.html(elem_id="tune-results")
                use = gr.Button(t("Use these settings"), size="sm", variant="primary", elem_id="tune-use")
                widgets.download_button(page, t("Save as a settings file"), _export, [self._found], elem_id="tune-save")
        boxes = self._controls.boxes
        self.changes = [
            applying.on(apply.click, self._apply, boxes, [*boxes, self._applied], api_name="set_engine"),
            applying.on(use.click, self._use, [self._found], [*boxes, self._applied]),
        ]
        """Each ends with the model restarted."""
        tuning.on(start.click, self._tune, [memory], [self._found, self._area, self._report], api_name="tune")
        page.blocks.load(self._controls.present, None, boxes, **QUIET)

    def _apply(self, run: Run, *values: Any) -> Updates:
        return self._change(run, self._controls.read(values))

    def _use(self, run: Run, found: Tuning | None) -> Updates:
        return self._change(run, dict(_required(found).after.settings))

    def _change(self, run: Run, changes: dict[str, Any]) -> Updates:
        page = self._page
        page.policy.check_local()
        run.show({self._applied: ""})
        page.chat.change_settings(changes, run.progress)
        if (info := page.chat.info) and info.settings:
            done = page.t("The model runs with these settings until the server stops.")
        else:
            done = page.t("These settings are kept for the next llama.cpp model that is loaded.")
        return self._controls.present() | {self._applied: markup.notice("ok", done)}

    def _tune(self, run: Run, memory: str | None) -> Updates:
        chat, t = self._page.chat, self._page.t
        self._page.policy.check_local()
        budget = parse_size(memory) if memory and memory.strip() else None
        chat.require_info()
        found = run.in_process(partial(tune, chat.ref, budget, chat.settings), background=False)
        report = [
            markup.notice("info", f"{found.model}: {t(found.verdict)}"),
            markup.table(*found.before_and_after(), t),
            markup.note(t("What was tried")),
            markup.table(*found.trial_table(), t),
            *(markup.note(t(note)) for note in found.notes()),
        ]
        run.show({self._found: found, self._area: gr.update(visible=True), self._report: "".join(report)})
        RunStore.of(chat.settings).save(found.as_run(chat.settings))
        return {}


def _required(found: Tuning | None) -> Tuning:
    if not found:
        raise WorkbenchError("Tune a model first.")
    return found


def _export(found: Tuning | None) -> tuple[str, str]:
    return "workbench.yaml", _required(found).settings_text()
