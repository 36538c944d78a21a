"""What is wrong with a checkpoint, or worth knowing about it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from workbench.errors import WorkbenchError
from workbench.messages import Message

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
_MOST_OF_A_KIND = 200


@dataclass(frozen=True)
class Finding:
    severity: Severity
    message: Message
    tensor: str | None = None

    def to_dict(self) -> dict[str, str | None]:
        return {"severity": self.severity, "tensor": self.tensor, "message": str(self.message)}


def error(message: Message, tensor: str | None = None) -> Finding:
    return Finding("error", message, tensor)


def warning(message: Message, tensor: str | None = None) -> Finding:
    return Finding("warning", message, tensor)


def info(message: Message, tensor: str | None = None) -> Finding:
    return Finding("info", message, tensor)


def raise_first_error(findings: Iterable[Finding]) -> None:
    """For callers that use a checkpoint and do not report on it."""
    for finding in findings:
        if finding.severity == "error":
            if finding.tensor is None:
                raise WorkbenchError.of(finding.message)
            raise WorkbenchError("Tensor {tensor}: {problem}", tensor=finding.tensor, problem=finding.message)


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """The gravest first. A fault that repeats through a huge model is cut short, with a count of the rest."""
    seen: Counter[tuple[Severity, str]] = Counter()
    kept = []
    for finding in findings:
        kind = (finding.severity, finding.message.template)
        seen[kind] += 1
        if seen[kind] <= _MOST_OF_A_KIND:
            kept.append(finding)
        if seen[kind] == _MOST_OF_A_KIND:
            kept.append(Finding(finding.severity, Message("Further findings of this kind, if any, are not listed.")))
    return sorted(kept, key=lambda finding: SEVERITIES.index(finding.severity))
