"""Everything that is known about one checkpoint, and its JSON and CSV forms."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from workbench.checkpoints.fit import Fit, IndexNeeds, as_converted, estimate_fit, estimate_index_fit
from workbench.checkpoints.kv_cache import Dimensions
from workbench.checkpoints.loss import Loss
from workbench.checkpoints.statistics import Statistics
from workbench.core.tables import Table
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.file_names import name_some
from workbench.models.findings import Finding, ranked
from workbench.models.gguf_layout import GgufLayout
from workbench.models.refs import HubRef, LocalRef
from workbench.models.tensor import Tensor, format_shape
from workbench.settings import Settings

JSON_VERSION = 1
SHAPES_UNKNOWN = Message(
    "int4 records no shapes, so they are unknown; the element counts are exact. "
    "Compare with the source checkpoint, or give config.json and install the torch extra."
)
_CSV_COLUMNS = (
    *("name", "type", "shape", "parameters", "bytes", "bits_per_weight", "file"),
    *("minimum", "maximum", "mean", "deviation", "relative_error", "cosine", "max_error"),
)
_SUMMARY = (
    *("name", "format", "architecture", "precision", "declared_precision", "parameters", "parameters_exact"),
    *("bits_per_weight", "size", "context", "tokenizer", "vocabulary", "chat_template", "heads", "files", "scanned"),
)


class TypeShare(NamedTuple):
    type: str
    tensors: int
    parameters: int
    bytes: int


@dataclass(kw_only=True)
class Report:
    name: str
    source: LocalRef | HubRef
    format: str
    precision: str
    """What the tensors hold, whatever the labels say."""
    tensors: list[Tensor]
    findings: list[Finding]
    files: dict[str, int]
    declared_precision: str | None = None
    parameters_exact: bool = True
    architecture: str | None = None
    context: int | None = None
    tokenizer: str | None = None
    vocabulary: int | None = None
    chat_template: str | None = None
    heads: dict[str, list[str]] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    dimensions: Dimensions | None = None
    index: IndexNeeds | None = None
    gguf_layout: GgufLayout | None = None
    scanned: bool = False
    hashed: list[str] = field(default_factory=list)
    """The files whose SHA-256 was compared with a known one."""
    statistics: dict[str, Statistics] = field(default_factory=dict)
    loss: Loss | None = None
    fit: Fit | None = None
    settings: Settings = field(default_factory=Settings, repr=False)
    """Those that the fit is estimated for."""
    scratch: object = field(default=None, repr=False)
    """Keeps an unpacked archive on disk for as long as its tensors may be read."""

    @cached_property
    def parameters(self) -> int:
        return sum(tensor.count for tensor in self.tensors)

    @cached_property
    def weight_bytes(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    @property
    def size(self) -> int:
        return sum(self.files.values())

    @property
    def bits_per_weight(self) -> float | None:
        return 8 * self.weight_bytes / self.parameters if self.parameters and self.format != "axera" else None

    @property
    def relative_error(self) -> float | None:
        return self.loss.relative_error if self.loss else None

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)

    @property
    def checked(self) -> list[Message]:
        """What the findings rest on, and what was not looked at."""
        if not self.scanned:
            return [Message("Checked: the headers only. Damage inside a tensor shows only in a scan.")]
        values = Message(
            "Checked: the headers, and the values of {count:,} of {total:,} tensors for NaN, infinity, holes, "
            "absurd magnitudes, identical codes and unusable scales.",
            count=len(self.statistics),
            total=len(self.tensors),
        )
        checksums = []
        if self.hashed:
            names = name_some(self.hashed)
            checksums.append(
                Message("The SHA-256 checksum was compared with the published one for {names}.", names=names)
            )
        if unknown := [name for name in self.files if name not in self.hashed]:
            message = Message(
                "No SHA-256 checksum is known for {names}, so damage that leaves plausible values would not show.",
                names=name_some(unknown),
            )
            checksums.append(message)
        return [values, *checksums]

    @cached_property
    def types(self) -> list[TypeShare]:
        """The largest first."""
        counts, parameters, sizes = Counter[str](), Counter[str](), Counter[str]()
        for tensor in self.tensors:
            counts[tensor.type] += 1
            parameters[tensor.type] += tensor.count
            sizes[tensor.type] += tensor.size
        return [TypeShare(name, counts[name], parameters[name], size) for name, size in sizes.most_common()]

    def tensor(self, name: str) -> Tensor:
        for tensor in self.tensors:
            if tensor.name == name:
                return tensor
        raise WorkbenchError("There is no tensor called {tensor}. Pick one from the table.", tensor=name)

    def estimate_fit(
        self,
        context: int | None = None,
        cache_type: str | None = None,
        memory: int | None = None,
        *,
        full_window: bool | None = None,
    ) -> Fit:
        """Whatever is None is as the chat engine would have it."""
        if self.index:
            return estimate_index_fit(self.index, self.settings, context=context, cache_type=cache_type, memory=memory)
        stored = [part for tensor in self.tensors for part in tensor.parts]
        return estimate_fit(
            as_converted(self.tensors) if self.format == "safetensors" else stored,
            self.dimensions,
            self.settings,
            context=context,
            cache_type=cache_type,
            memory=memory,
            full_window=full_window,
        )

    def continuing(self, earlier: "Report") -> "Report":
        """This later look at the same checkpoint, keeping the scan or comparison that only the earlier one made."""
        self.name, self.loss, self.fit = earlier.name, self.loss or earlier.loss, earlier.fit
        if earlier.scanned and not self.scanned:
            self.scanned, self.statistics, self.hashed = True, earlier.statistics, earlier.hashed
            shapeless = any(tensor.shape is None for tensor in self.tensors)
            kept = [old for old in earlier.findings if shapeless or old.message != SHAPES_UNKNOWN]
            self.findings = ranked(dict.fromkeys([*kept, *self.findings]))
        return self

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = {"version": JSON_VERSION} | {name: getattr(self, name) for name in _SUMMARY}
        if self.loss:
            document |= {"relative_error": self.relative_error, "loss": self.loss.to_dict()}
        summary = " ".join(map(str, self.checked))
        return document | {
            "fit": self.fit.to_dict() if self.fit else None,
            "checked": {"scanned_tensors": len(self.statistics), "sha256": self.hashed, "summary": summary},
            "findings": [finding.to_dict() for finding in self.findings],
            "types": [share._asdict() for share in self.types],
            "metadata": self.metadata,
            "tensors": [self._row(tensor) for tensor in self.tensors],
        }

    def to_csv(self) -> str:
        rows = (
            self._row(tensor) | {"shape": "unknown" if tensor.shape is None else format_shape(tensor.shape)}
            for tensor in self.tensors
        )
        return Table(_CSV_COLUMNS, ([row.get(column) for column in _CSV_COLUMNS] for row in rows)).to_csv()

    def _row(self, tensor: Tensor) -> dict[str, Any]:
        row = tensor.to_dict()
        if statistics := self.statistics.get(tensor.name):
            row |= statistics.to_dict()
        if self.loss and (difference := self.loss.tensors.get(tensor.name)):
            row |= difference.to_dict()
        return row
