"""The small files beside safetensors weights: configs, tokenizer, and laya-ad's labels and checksums."""

import posixpath
import re

from workbench.errors import WorkbenchError
from workbench.models.config import Config, ConfigFiles, as_text, items, section, text
from workbench.models.file_names import TOKENIZER_FILES
from workbench.models.files import Listing
from workbench.models.findings import Finding, warning

VERIFICATION = "VERIFICATION.txt"
_CHECKSUM = re.compile(r"([0-9a-fA-F]{64})\s+\*?(\S.*?)(?:\s*\([\d,]+ bytes\))?")


class SideFiles(ConfigFiles):
    """For describing a model as it is: a file that cannot be read is a finding, and reads as empty."""

    def __init__(self, files: Listing) -> None:
        super().__init__(files)
        self.findings: list[Finding] = []

    def _unreadable(self, failure: WorkbenchError) -> None:
        if (finding := warning(failure.message)) not in self.findings:
            self.findings.append(finding)

    def declared_precision(self) -> str | None:
        return (self.text("PRECISION.txt").strip().lower()[:40] or "unknown") if self.has("PRECISION.txt") else None

    def tokenizer_name(self) -> str | None:
        files = filter(self.has, TOKENIZER_FILES)
        return text(self.json("tokenizer_config.json"), "tokenizer_class") or next(files, None)

    def heads(self, config: Config, dual: Config) -> dict[str, list[str]]:
        """Each classification head's labels. An optional head with none is switched off."""
        labels = section(config, "id2label")
        ordered = [as_text(labels[key]) for key in sorted(labels, key=lambda key: (len(key), key))]
        heads = {"binary" if self.has("dual_config.json") else "classifier": ordered}
        heads |= {name: list(map(as_text, items(dual, f"{name}_labels"))) for name in ("kind", "scope", "severity")}
        return {name: labels for name, labels in heads.items() if labels}

    def checksums(self) -> dict[str, str]:
        """The SHA-256 that VERIFICATION.txt gives for each file."""
        lines = (_CHECKSUM.fullmatch(line.strip()) for line in self.text(VERIFICATION).splitlines() if len(line) < 600)
        return {posixpath.basename(line[2].replace("\\", "/")): line[1].lower() for line in lines if line}
