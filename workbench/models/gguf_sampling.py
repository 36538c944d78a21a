"""Where a model states its own sampling defaults, for each of the workbench's options."""

from typing import NamedTuple

from workbench.models.config import Config


class SamplingKey(NamedTuple):
    in_gguf: str
    in_generation_config: str
    kind: type[int] | type[float]


SAMPLING_KEYS = {
    "temperature": SamplingKey("general.sampling.temp", "temperature", float),
    "top_k": SamplingKey("general.sampling.top_k", "top_k", int),
    "top_p": SamplingKey("general.sampling.top_p", "top_p", float),
    "min_p": SamplingKey("general.sampling.min_p", "min_p", float),
    "repeat_penalty": SamplingKey("general.sampling.penalty_repeat", "repetition_penalty", float),
    "repeat_window": SamplingKey("general.sampling.penalty_last_n", "penalty_last_n", int),
}


def sampling_metadata(generation_config: Config) -> dict[str, float]:
    stated = ((key, generation_config.get(key.in_generation_config)) for key in SAMPLING_KEYS.values())
    return {
        key.in_gguf: key.kind(value) for key, value in stated if isinstance(value, int | float) and 0 <= value < 2**31
    }
