"""A package's post_config.json, read as Axera's ax-llm reads it.

With temperature, top-p and top-k all off, the likeliest token is taken, and temperature alone samples from all tokens.
Top-p overrides top-k. The repetition penalty is the square root of the stated value; unlike ax-llm's, its window also
covers the prompt. All three penalties look at the last `penalty_window` tokens (20).
"""

import math

import msgspec

from workbench.errors import WorkbenchError
from workbench.models.config import Config, as_text
from workbench.prompts.request import DEFAULT_SAMPLING, Sampling


class _PostConfig(msgspec.Struct):
    """With the values that ax-llm takes for whatever the file leaves out."""

    enable_temperature: bool = False
    temperature: float = 1.0
    enable_top_p_sampling: bool = False
    top_p: float = 1.0
    enable_top_k_sampling: bool = False
    top_k: int = 1
    enable_repetition_penalty: bool = False
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    penalty_window: int = 20


def default_sampling(config: Config) -> Sampling:
    if not config:
        return DEFAULT_SAMPLING
    try:
        given = {name: value for name, value in config.items() if value is not None}
        stated = msgspec.convert(given, _PostConfig, strict=False)
        return _penalties(stated).over(_choice(stated)).over(DEFAULT_SAMPLING)
    except (WorkbenchError, ValueError) as error:
        raise WorkbenchError(
            "post_config.json has a value that cannot be used: {reason} Correct or remove the file.",
            reason=error.message if isinstance(error, WorkbenchError) else f"{as_text(error)}.",
        ) from error


def _choice(stated: _PostConfig) -> Sampling:
    """Top-p overrides top-k. Only with both of them and the temperature off is the likeliest token taken."""
    if not (stated.enable_temperature or stated.enable_top_p_sampling or stated.enable_top_k_sampling):
        return Sampling(temperature=0.0)
    temperature = stated.temperature if stated.enable_temperature else 1.0
    return Sampling(
        temperature=temperature or 1.0,  # ax-llm reads a temperature of 0 in this file as 1
        top_p=stated.top_p if stated.enable_top_p_sampling else 1.0,
        top_k=stated.top_k if stated.enable_top_k_sampling and not stated.enable_top_p_sampling else 0,
    )


def _penalties(stated: _PostConfig) -> Sampling:
    """Presence and frequency have no switch: they count whenever they are not 0."""
    window = max(0, stated.penalty_window)
    penalties = Sampling(
        presence_penalty=stated.presence_penalty,
        frequency_penalty=stated.frequency_penalty,
        penalty_window=window if stated.presence_penalty or stated.frequency_penalty else None,
    )
    if not stated.enable_repetition_penalty:
        return penalties
    root = math.sqrt(max(0.0, stated.repetition_penalty))  # ax-llm applies the square root
    return Sampling(repeat_penalty=root, repeat_window=window).over(penalties)
