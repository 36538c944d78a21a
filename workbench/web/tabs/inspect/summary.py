"""The headline figures, the health findings, and the buttons that scan and export."""

import re
from functools import partial
from html import escape

import gradio as gr
import msgspec

from workbench.checkpoints.report import Report
from workbench.core.formatting import format_bytes
from workbench.core.tables import csv_bytes
from workbench.models.findings import Finding
from workbench.web import markup, widgets
from workbench.web.i18n import Translator
from workbench.web.tabs.inspect.opening import REDRAW, CheckpointOpener, OpenCheckpoint, require

_FINDINGS_IN_VIEW = 6
_LABELS_IN_VIEW = 30


def build(opener: CheckpointOpener) -> gr.Row:
    page, t = opener.page, opener.page.t
    figures = widgets.html(elem_id="inspect-summary")
    actions = gr.Row(elem_classes="inspect-chips")
    health = widgets.html(elem_id="inspect-health")
    with gr.Row(elem_classes="inspect-chips"):
        scan = gr.Button(t("Scan all values"), variant="primary", size="sm", elem_id="inspect-scan")
        widgets.download_button(page, t("Export JSON"), _json, [opener.opened])
        widgets.download_button(page, t("Export CSV"), _csv, [opener.opened])
    opener.panel_runner("inspect-scan").on(scan.click, opener.scan, [opener.opened], [opener.opened])
    opener.opened.change(partial(_draw, t), opener.opened, [figures, health], **REDRAW)
    return actions


def _draw(t: Translator, opened: OpenCheckpoint | None) -> tuple[str, str]:
    if opened is None:
        return "", ""
    report = opened.report
    origin = markup.note(t("A generated example with random weights.")) if opened.generated else ""
    terms = markup.note(
        t(
            "Precision is the type that most weights are stored in. Bits per weight includes the scales, the factors "
            "that turn a quantized tensor's small codes back into weights. Context is the most tokens it can hold."
        )
    )
    return f"<h2>{escape(report.name)}</h2>{origin}{_figures(t, report)}{terms}{_facts(t, report)}", _health(t, report)


def _figures(t: Translator, report: Report) -> str:
    unknown, bits = t("unknown"), report.bits_per_weight
    return markup.figures(
        [
            (t("Precision"), unknown if report.precision == "unknown" else report.precision),
            (t("Parameters") if report.parameters_exact else t("Parameters (not exact)"), f"{report.parameters:,}"),
            (t("Bits per weight"), unknown if bits is None else f"{bits:.2f}"),
            (t("Size"), format_bytes(report.size)),
            (t("Tensors"), f"{len(report.tensors):,}"),
            (t("Context"), f"{report.context:,}" if report.context else unknown),
        ]
    )


def _facts(t: Translator, report: Report) -> str:
    shares = (f"{kind.type} {kind.bytes / max(1, report.weight_bytes):.1%}" for kind in report.types[:8])
    facts = [
        (t("Architecture"), report.architecture or t("unknown")),
        (t("Format"), report.format),
        ("PRECISION.txt" if report.format == "safetensors" else "general.file_type", report.declared_precision),
        (t("Bytes by type"), ", ".join(shares)),
        (t("Tokenizer"), report.tokenizer or t("none found")),
        (t("Vocabulary"), report.vocabulary and f"{report.vocabulary:,}"),
        (t("Chat template"), t("included") if report.chat_template else t("none found")),
    ]
    for name, labels in report.heads.items():
        shown = ", ".join(labels[:_LABELS_IN_VIEW])
        if len(labels) > _LABELS_IN_VIEW:
            shown += "…"
        facts.append((t("Labels of the {name} head", name=name), shown))
    pairs = (f"<div><dt>{escape(name)}</dt><dd>{escape(str(value)[:600])}</dd></div>" for name, value in facts if value)
    return f'<dl class="inspect-facts">{"".join(pairs)}</dl>'


def _health(t: Translator, report: Report) -> str:
    def show(finding: Finding) -> str:
        kind = {"error": t("Error"), "warning": t("Warning"), "info": t("Note")}[finding.severity]
        parts = [part for part in (kind, finding.tensor, t(finding.message)) if part]
        return markup.notice(finding.severity, " · ".join(parts)[:2000])

    notices = [show(finding) for finding in report.findings]
    if all(finding.severity == "info" for finding in report.findings):
        verdict = (
            t("No problems in the headers or the values.")
            if report.scanned
            else t("No problems in the headers. A scan checks the values too.")
        )
        notices.insert(0, markup.notice("ok", verdict))
    shown, rest = "".join(notices[:_FINDINGS_IN_VIEW]), notices[_FINDINGS_IN_VIEW:]
    more = escape(t("{count:,} more findings", count=len(rest)))
    folded = f"<details><summary>{more}</summary>{''.join(rest)}</details>" if rest else ""
    return shown + folded + markup.note(" ".join(map(t, report.checked)))


def _stem(report: Report) -> str:
    return re.sub(r"[^\w.-]+", "-", report.name)[:100]


def _json(opened: OpenCheckpoint | None) -> tuple[str, bytes]:
    report = require(opened).report
    return f"{_stem(report)}.json", msgspec.json.format(msgspec.json.encode(report.to_dict()))


def _csv(opened: OpenCheckpoint | None) -> tuple[str, bytes]:
    report = require(opened).report
    return f"{_stem(report)}.csv", csv_bytes(report.to_csv())
