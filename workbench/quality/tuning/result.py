"""What a tuning found, as tables, as a saved run and as a settings file."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from workbench.configuration.update import as_text, updated_text
from workbench.core.formatting import format_bytes
from workbench.core.tables import Cell, Table
from workbench.messages import Message
from workbench.quality.tuning.search import LEAST_GAIN, ROUNDS, Trial, Verdict, describe, spelled
from workbench.runs import Outcome, SavedRun, Section, record
from workbench.runs.outcome import flat
from workbench.settings import CONFIG_VERSION, Settings, read_config

TUNED_SETTINGS = ("threads", "prefill_threads", "batch_size", "flash_attention", "cache_type", "slots")
_VERDICTS: dict[Verdict, Message] = {
    "faster": Message("Kept: faster"),
    "slower": Message("Dropped: slower"),
    "no_gain": Message("No gain beyond noise"),
    "to_fit": Message("Kept: needed to fit the memory"),
    "too_large": Message("Not tried: over the memory"),
    "unsupported": Message("Not possible with this model"),
    "out_of_time": Message("Not tried: out of time"),
}


@dataclass(frozen=True, kw_only=True)
class Side:
    """One choice of settings. Rates are measured, in tokens a second; the memory is an estimate."""

    settings: dict[str, int | bool | str]
    decode_rate: float
    prefill_rate: float
    total_rate: float
    memory_bytes: int


@dataclass(frozen=True, kw_only=True)
class Tuning:
    model: str
    ref: str
    budget: int | None
    context: int
    depth: int
    """How many tokens into a conversation `decode_rate` was measured."""
    before: Side
    after: Side
    trials: list[Trial]

    @property
    def verdict(self) -> Message:
        changes = {name: value for name, value in self.after.settings.items() if value != self.before.settings[name]}
        if not changes:
            return Message("No change was faster beyond noise. The present settings suit this machine.")
        return Message("Tuning changes {changes}.", changes=describe(changes))

    def before_and_after(self) -> Table:
        rates = {
            "decode_rate": Message("Writing one reply, {depth:,} tokens in (tokens/s)", depth=self.depth),
            "prefill_rate": Message("Reading a prompt (tokens/s)"),
            "total_rate": Message("Writing in every slot, in total (tokens/s)"),
        }
        sides = self.before, self.after
        rows: list[list[Cell]] = []
        for name, label in rates.items():
            before, after = (getattr(side, name) for side in sides)
            rows.append([label, f"{before:,.1f}", f"{after:,.1f}", f"{after / before:.2f}x"])
        rows.append([Message("Memory with the server (estimate)"), *(format_bytes(s.memory_bytes) for s in sides), ""])
        rows += [[name, *(spelled(side.settings[name]) for side in sides), ""] for name in TUNED_SETTINGS]
        return Table(["", Message("Before"), Message("After"), Message("Ratio")], rows)

    def trial_table(self) -> Table:
        rows: list[list[Cell]] = [
            [describe(trial.change), f"{trial.ratio:.2f}x" if trial.ratio else None, _VERDICTS[trial.verdict]]
            for trial in self.trials
        ]
        return Table([Message("Change"), Message("Speed"), Message("Outcome")], rows)

    def notes(self) -> Iterator[Message]:
        yield Message(
            "A change is kept if it wins {rounds} rounds in a row, by {gain:.0%} or more.",
            rounds=ROUNDS,
            gain=LEAST_GAIN - 1,
        )
        if self.after.settings["cache_type"] != self.before.settings["cache_type"]:
            yield Message("A smaller cache type changes answers a little. Run your cases again with these settings.")

    def as_run(self, settings: Settings) -> SavedRun:
        outcome = Outcome(
            headline=self.verdict,
            sections=[Section.of(self.before_and_after()), Section.of(self.trial_table(), Message("What was tried"))],
            figures=[{"side": name, **flat(asdict(getattr(self, name)))} for name in ("before", "after")],
            notes=list(self.notes()),
        )
        inputs = {"memory": self.budget}
        return record("tune", outcome, asdict(self), models=[self.ref], settings=settings, inputs=inputs)

    def settings_text(self, output: Path | None = None, config: Path | None = None) -> str:
        """A settings file with the result. What `output` already holds stays; a new file takes `config`'s too."""
        values: dict[str, object] = {"model": self.ref, "context": self.context, **self.after.settings}
        if output and output.is_file():
            present = read_config(output)
            changed = {name: value for name, value in values.items() if present.get(name) != value}
            return updated_text(output, changed, Settings.__struct_fields__)
        return as_text({"version": CONFIG_VERSION, **(read_config(config) if config else {}), **values})
