"""Quality against size, with each model's speed beside its point."""

import math
from html import escape
from typing import Any

from workbench.quality.comparison import Comparison, Score
from workbench.quality.scoring import Estimate
from workbench.settings import MB
from workbench.web import markup, widgets
from workbench.web.i18n import Translator

_FITS, _BEST, _TOO_LARGE = markup.PALETTE[0], markup.PALETTE[2], markup.PALETTE[7]


def quality_chart(t: Translator, comparison: Comparison, budget: float | None) -> Any:
    import plotly.graph_objects as go

    best, labelled = comparison.best(budget), comparison.models[0].accuracy is not None
    models = [model for model in comparison.models if math.isfinite(_quality(model).value)]
    sizes = [model.memory_bytes / MB for model in models]
    colours = [_FITS if model.fits(budget) else _TOO_LARGE for model in models]
    colours = [_BEST if model is best else colour for model, colour in zip(models, colours, strict=True)]
    figure = go.Figure(
        go.Scatter(
            x=sizes,
            y=[_quality(model).value for model in models],
            error_y={"array": [_quality(model).error for model in models], "color": _TOO_LARGE, "thickness": 1},
            mode="markers+text",
            marker={
                "color": colours,
                "symbol": ["star" if model is best else "circle" for model in models],
                "size": [20 if model is best else 11 for model in models],
            },
            text=[f"{escape(model.type)}<br>{_speed(t, model)}" for model in models],
            textposition="top right",
            cliponaxis=False,
            hovertext=[escape(model.name) for model in models],
            hovertemplate="%{hovertext}<br>%{x:,.0f} MB<br>%{y:.4g}<extra></extra>",
        )
    )
    # A budget far from every model would squeeze the points together.
    if budget is not None and min(sizes) / 2 <= budget / MB <= max(sizes) * 2:
        sizes.append(budget / MB)
        line = {"dash": "dash", "color": markup.PALETTE[4], "width": 1.5}
        figure.add_vline(budget / MB, line=line, annotation_text=t("budget"), annotation_position="bottom left")
    span = max(sizes) - min(sizes) or max(sizes)
    figure.update_xaxes(
        title=t("Stored size (MB)") if comparison.kind == "classifier" else t("Memory needed (MB, estimated)"),
        range=[min(sizes) - 0.08 * span, max(sizes) + 0.35 * span],  # room for the last label
    )
    figure.update_yaxes(title=t("Accuracy") if labelled else t("KL divergence (lower is better)"))
    return widgets.themed(figure, 340)


def _quality(model: Score) -> Estimate:
    return model.accuracy or model.kl_divergence or Estimate(0, 0)


def _speed(t: Translator, model: Score) -> str:
    if model.texts_per_second is not None:
        return t("{rate:,.0f} texts/s", rate=model.texts_per_second)
    return t("{rate:,.0f} tokens/s", rate=model.decode_tokens_per_second)
