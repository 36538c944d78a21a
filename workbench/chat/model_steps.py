"""A step log that is taken out of its engine, so that it outlasts it."""

import threading
from contextlib import suppress
from typing import NamedTuple

from workbench.engines.contract import Engine
from workbench.errors import WorkbenchError


class ModelSteps(NamedTuple):
    model: str
    log: bytes

    @property
    def has_steps(self) -> bool:
        """Its first line is only a header."""
        return b"\n" in self.log.strip()


def steps_of(engine: Engine, patience_seconds: float | None = None) -> ModelSteps | None:
    """None if the engine keeps no log, has failed, or does not answer in time."""
    if engine.trouble or not engine.info.has_step_log:
        return None
    taken: list[ModelSteps] = []

    def take() -> None:
        with suppress(WorkbenchError):
            taken.append(ModelSteps(engine.info.model, engine.step_log()))

    asking = threading.Thread(target=take, daemon=True)
    asking.start()
    asking.join(patience_seconds)
    return taken[0] if taken else None
