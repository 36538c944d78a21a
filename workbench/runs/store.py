"""The folder of saved runs: one file for each, named by its id."""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import msgspec

from workbench.core.data_folder import move_out_of_cache
from workbench.core.staging import write_output
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.runs.saved import RunSummary, SavedRun, from_plain, read_summary
from workbench.settings import Settings

Read = TypeVar("Read", SavedRun, RunSummary)


@dataclass(frozen=True)
class RunStore:
    folder: Path
    earlier_folder: Path | None = None
    """Where release 0.1 kept runs. It is read too, for any that could not be moved."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        move_out_of_cache(settings)
        return cls(settings.runs, None if settings.runs_dir else settings.cache / "runs")

    def save(self, run: SavedRun) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_output(self.folder / f"{run.id}.json", run.to_json())
        except (OSError, WorkbenchError) as error:
            raise WorkbenchError(
                "The run could not be saved in {path}. Free some space, or set runs_dir to another folder.",
                path=str(self.folder),
            ) from error

    def read_all(self) -> tuple[list[RunSummary], list[Message]]:
        """The runs, latest first, and a sentence for each file that cannot be read."""
        runs, problems = [], []
        for path in self._files():
            try:
                runs.append(_read(path, read_summary))
            except WorkbenchError as error:
                problems.append(error.message)
        return sorted(runs, key=lambda run: run.created.timestamp(), reverse=True), problems

    def open(self, name: str) -> SavedRun:
        """By its id, the start or the end of that, or "last"."""
        return _read(self._find(name), lambda content: from_plain(msgspec.json.decode(content)))

    def remove(self, names: Sequence[str]) -> list[str]:
        """Returns the whole ids. A damaged file can be removed too, and one wrong name keeps them all."""
        paths = dict.fromkeys(map(self._find, names))
        for path in paths:
            path.unlink(missing_ok=True)
        return [path.stem for path in paths]

    def _files(self) -> list[Path]:
        folders = filter(None, (self.earlier_folder, self.folder))
        return sorted({path.name: path for folder in folders for path in folder.glob("[!.]*.json")}.values())

    def _find(self, name: str) -> Path:
        typed, files = name.strip().lower().removesuffix(".json"), self._files()
        if typed == "last" and (runs := self.read_all()[0]):
            typed = runs[0].id.lower()
        ids = {path: path.stem.lower() for path in files if typed}
        matches = [path for path, id_ in ids.items() if id_ == typed]
        matches = matches or [path for path, id_ in ids.items() if id_.startswith(typed) or id_.endswith(typed)]
        if len(matches) > 1:
            raise WorkbenchError("{count} runs match {name}. Give more of the id.", count=len(matches), name=name)
        if not matches:
            raise WorkbenchError("There is no saved run called {name}. Pick one from the list of runs.", name=name[:80])
        return matches[0]


def _read(path: Path, parse: Callable[[bytes], Read]) -> Read:
    try:
        run = parse(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except WorkbenchError as error:
        reason = error.message
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        reason = Message(
            "The file is damaged, or is no run ({cause}). Restore it or remove it.", cause=str(error)[:200]
        )
    else:
        return msgspec.structs.replace(run, id=path.stem)  # a file that was renamed is known by its name
    raise WorkbenchError("The run {name} cannot be opened. {reason}", name=path.stem, reason=reason)
