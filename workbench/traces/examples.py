"""Examples, generated on demand and read by the same readers as a user's files."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from workbench.core.steplog import Step
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.traces.reading import read_bytes
from workbench.traces.simulation import Scenario, as_step_log, simulate
from workbench.traces.trace import Trace

_LONG_PROMPTS = Scenario(requests=40, per_second=1.6, prompt_tokens=(200, 3000), output_tokens=(40, 120))


@dataclass(frozen=True)
class Example:
    title: Message
    write: Callable[[], bytes]
    before: str | None = None
    """The example that this one is compared with."""


def as_vllm_log(*ranks: Scenario) -> bytes:
    lines = [
        (
            step.start + step.seconds,
            f"Engine {rank:03}: Iteration({number}): {step.prefill_requests} context requests, {step.prefill_tokens} "
            f"context tokens, {step.decode_requests} generation requests, {step.decode_tokens} generation tokens, "
            f"iteration elapsed time: {step.seconds * 1000:.2f} ms, "
            f"GPU KV cache usage: {step.cache_tokens / scenario.cache_tokens:.1%}",
        )
        for rank, scenario in enumerate(ranks)
        for number, step in enumerate(record for record in simulate(scenario) if isinstance(record, Step))
    ]
    return "".join(
        f"INFO {time.strftime('%m-%d %H:%M:%S', time.gmtime(end))} {line}\n" for end, line in sorted(lines)
    ).encode()


EXAMPLES = {
    "healthy": Example(Message("Healthy server"), partial(as_step_log, Scenario())),
    "long-prefills": Example(
        Message("Long prefills"), partial(as_step_log, replace(_LONG_PROMPTS, tokens_per_step=4096))
    ),
    "overloaded": Example(
        Message("Overloaded"), partial(as_step_log, Scenario(per_second=7, slots=8, cache_tokens=2750))
    ),
    "two-ranks": Example(
        Message("Two uneven ranks"),
        partial(
            as_vllm_log, Scenario(warm_up_seconds=6), Scenario(requests=24, per_second=2, warm_up_seconds=6, seed=3)
        ),
    ),
    "chunked": Example(
        Message("Chunked prefill, compared"), partial(as_step_log, _LONG_PROMPTS), before="long-prefills"
    ),
}


def open_example(name: str) -> Trace:
    if name not in EXAMPLES:
        raise WorkbenchError(
            "There is no example called '{name}'. Choose from: {names}.", name=name, names=", ".join(EXAMPLES)
        )
    trace = read_bytes(name, EXAMPLES[name].write())
    label = Message("Generated example: a simulated server with invented traffic, not a measurement.")
    return replace(
        trace, fidelity_note=Message("Every step is a simulated batch."), notes=(label, *trace.notes), name=name
    )
