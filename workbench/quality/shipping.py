"""What a saved run says about going on with one of its models, in Chat or in a bundle."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.refs import names_server
from workbench.quality.runs import SavedRun
from workbench.quality.runs.recording import is_as_measured
from workbench.settings import Settings


class Choice(NamedTuple):
    ref: str
    label: Message
    is_advised: bool
    """Whether it may be chosen for the user: it is the file that was measured, and within the budget."""


def choices_of(run: SavedRun, settings: Settings) -> list[Choice]:
    """The best first. A server's address was saved without its key, so it is left out."""
    if run.result.get("kind") == "classifier":
        return []
    refs = [ref for ref in dict.fromkeys((run.outcome.best, *run.models)) if ref and not names_server(ref)]
    names = [PurePath(ref).name for ref in refs]
    choices = []
    for ref, short in zip(refs, names, strict=True):
        name = short if names.count(short) == 1 else ref
        if not is_as_measured(run, ref, settings, quickly=True):
            choices.append(Choice(ref, Message("{name} (changed since this run)", name=name), False))
        elif _is_over_budget(run, ref):
            choices.append(Choice(ref, Message("{name} (over the budget)", name=name), False))
        elif ref == run.outcome.best:
            choices.append(Choice(ref, Message("{name} (the best)", name=name), True))
        else:
            choices.append(Choice(ref, Message("{text}", text=name), run.outcome.best is None))
    return choices


def check_measured(runs: Sequence[SavedRun], ref: str, settings: Settings) -> None:
    """Reads the model's files whole."""
    if not ref:
        raise WorkbenchError("Pick the model to go on with.")
    if not all(is_as_measured(run, ref, settings) for run in runs):
        raise WorkbenchError(
            "{name} is no longer the file that this run measured: it was changed or removed. Run the comparison again.",
            name=PurePath(ref).name,
        )


def shipping_warnings(runs: Sequence[SavedRun], ref: str) -> Iterator[Message]:
    for run in runs:
        if ref not in run.models:
            yield Message("{name} was not measured in this run.", name=PurePath(ref).name)
        elif _is_over_budget(run, ref):
            yield Message("{name} is over this run's budget.", name=PurePath(ref).name)


def _is_over_budget(run: SavedRun, ref: str) -> bool:
    return any(
        model == ref and row.get("fits") is False for model, row in zip(run.models, run.outcome.figures, strict=False)
    )
