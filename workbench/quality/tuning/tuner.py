"""Finding the engine settings that are fastest on this machine, within a memory budget."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import msgspec

from workbench.checkpoints.fit import estimate_memory
from workbench.convert.resolve import runnable_gguf
from workbench.core.machine import usable_threads
from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.engines.launching import display_name
from workbench.errors import WorkbenchError
from workbench.llama.library import library
from workbench.llama.plan import settings_in_effect
from workbench.messages import Message
from workbench.models.locate import find_model, read_ref
from workbench.models.refs import LocalRef, RemoteRef
from workbench.quality.tuning.probes import Bench
from workbench.quality.tuning.result import TUNED_SETTINGS, Side, Tuning
from workbench.quality.tuning.search import Search, Speeds, fit_to_budget
from workbench.settings import Settings, load_settings

SEARCH_SECONDS = 150
_FINAL_ROUNDS = 3
_RATES: dict[str, Callable[[Speeds], float]] = {
    "decode_rate": lambda speeds: speeds.decode_rate(),
    "prefill_rate": lambda speeds: speeds.prefill_rate(),
    "total_rate": lambda speeds: speeds.total_rate(),
}


def tune(
    ref: str | None = None,
    memory: int | None = None,
    settings: Settings | None = None,
    progress: OnProgress = no_progress,
    *,
    seconds: float = SEARCH_SECONDS,
) -> Tuning:
    """`memory` is for the engine and the server together. No new trial begins after `seconds`."""
    settings = settings or load_settings()
    parsed = read_ref(ref or settings.model, settings)
    if isinstance(parsed, RemoteRef):
        raise WorkbenchError("A remote server has settings of its own. Tune a model that runs on this machine.")
    found = find_model(parsed, settings)
    if found.format == "axera":
        raise WorkbenchError("An Axera package's sizes are fixed when it is compiled, so there is nothing to tune.")
    library()
    path, cores = runnable_gguf(found, settings, progress), usable_threads()
    before = msgspec.structs.replace(settings, **settings_in_effect(settings))
    memory_of = partial(_product_bytes, path)
    fitting, savings = fit_to_budget(before, memory_of, memory)
    progress(Progress(Message("Measuring the present settings")))
    deadline, bench = time.monotonic() + seconds, Bench(path, fitting)
    search = Search(fitting, bench.probe, memory_of, memory, cores, deadline, progress, savings)
    after = search.run()
    sides = _measure_in_turn(bench, [before, after], memory_of, progress)
    return Tuning(
        model=display_name(parsed),
        ref=str(parsed.path.absolute()) if isinstance(parsed, LocalRef) else str(parsed),
        budget=memory,
        context=settings.context,
        depth=bench.depth,
        before=sides[0],
        after=sides[-1],
        trials=search.trials,
    )


def _product_bytes(path: Path, settings: Settings) -> int:
    return estimate_memory(path, settings).product.bytes


def _measure_in_turn(
    bench: Bench, choices: list[Settings], memory_of: Callable[[Settings], int], progress: OnProgress
) -> list[Side]:
    """Fresh measurements, since those that made a change win are flattered by luck. Equal choices give one side."""
    probes = {choice: bench.probe(choice) for choice in dict.fromkeys(choices)}
    rates: dict[tuple[Settings, str], list[float]] = {}
    for number in range(_FINAL_ROUNDS):
        progress(Progress(Message("Measuring before and after: round {number}", number=number + 1)))
        for name, measure in _RATES.items():
            for choice in list(probes)[:: -1 if number % 2 else 1]:
                rates.setdefault((choice, name), []).append(measure(probes[choice]))
    return [
        Side(
            settings={name: getattr(choice, name) for name in TUNED_SETTINGS},
            memory_bytes=memory_of(choice),
            **{name: median(rates[choice, name]) for name in _RATES},
        )
        for choice in probes
    ]
