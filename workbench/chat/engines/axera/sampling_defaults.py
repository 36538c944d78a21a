"""A package's post_config.json, read as Axera's ax-llm reads it."""

import math

import msgspec

from workbench.chat.contract import DEFAULT_SAMPLING, InvalidRequestError, Sampling
from workbench.errors import WorkbenchError
from workbench.models.config import Config

_USUAL_WINDOW = 20


def default_sampling(config: Config) -> Sampling:
    if not config:
        return DEFAULT_SAMPLING
    try:
        return _penalties(config).over(_choice(config)).over(DEFAULT_SAMPLING)
    except (InvalidRequestError, TypeError, ValueError, OverflowError) as error:
        raise WorkbenchError(
            "post_config.json has a value that cannot be used: {reason} Correct or remove the file.",
            reason=error.message if isinstance(error, WorkbenchError) else f"{error}.",
        ) from error


def _choice(config: Config) -> Sampling:
    """Top-p overrides top-k. Only with both of them and the temperature off is the likeliest token taken."""
    temperature = _if_enabled(config, "temperature", "enable_temperature")
    top_p = _if_enabled(config, "top_p", "enable_top_p_sampling")
    top_k = _if_enabled(config, "top_k", "enable_top_k_sampling")
    if temperature is None and top_p is None and top_k is None:
        return Sampling(temperature=0.0)
    return Sampling(
        temperature=temperature or 1.0,  # ax-llm reads a temperature of 0 in this file as 1
        top_p=1.0 if top_p is None else top_p,
        top_k=int(top_k or 0) if top_p is None else 0,
    )


def _penalties(config: Config) -> Sampling:
    """Presence and frequency have no switch: they count whenever they are not 0."""
    window = max(0, int(config.get("penalty_window", _USUAL_WINDOW)))
    presence, frequency = (float(config.get(name) or 0) for name in ("presence_penalty", "frequency_penalty"))
    repetition = _if_enabled(config, "repetition_penalty", "enable_repetition_penalty")
    return Sampling(
        presence_penalty=presence,
        frequency_penalty=frequency,
        penalty_window=window if presence or frequency else None,
        repeat_penalty=None if repetition is None else math.sqrt(repetition),  # ax-llm applies the square root
        repeat_window=None if repetition is None else window,
    )


def _if_enabled(config: Config, name: str, switch: str) -> float | None:
    """ax-llm takes 1 for each of these values when the file leaves it out."""
    is_on = msgspec.convert(config.get(switch, False), bool, strict=False)
    return float(config.get(name, 1)) if is_on else None
