"""What one reading of a set of files shares between its readers."""

from dataclasses import dataclass, field
from pathlib import Path

from workbench.messages import Message
from workbench.traces.recorder import Recorder
from workbench.traces.sources import Source


@dataclass
class Reading:
    sources: list[Source]
    scratch: Path
    with_requests: bool
    recorders: dict[str, Recorder] = field(default_factory=dict)
    first_bad_cell: Message | None = None

    def recorder(self, format: str, source: Source) -> Recorder:
        """The format's recorder, which now counts `source` among its files."""
        if format not in self.recorders:
            self.recorders[format] = Recorder(format)
        self.recorders[format].files[source.name] = None
        return self.recorders[format]
