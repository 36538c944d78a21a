"""The small files beside safetensors weights: configs, tokenizer, and laya-ad's labels and checksums."""

import hashlib
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.config import Config, as_text, items, section, text
from workbench.models.files import Listing, read_json, read_side_file
from workbench.models.findings import Finding, error, info, warning

VERIFICATION = "VERIFICATION.txt"
_CHECKSUM = re.compile(r"([0-9a-fA-F]{64})\s+\*?(\S.*?)(?:\s*\([\d,]+ bytes\))?")
_BLOCK = 1 << 22


class SideFiles:
    """Names match in any letter case. A file that cannot be read is a finding, and reads as empty."""

    def __init__(self, files: Listing) -> None:
        self._files = {name.lower(): file for name, file in files.items()}
        self.findings: list[Finding] = []

    def has(self, name: str) -> bool:
        return name.lower() in self._files

    def json(self, name: str) -> dict[str, Any]:
        try:
            return read_json(self._files[name.lower()]) if self.has(name) else {}
        except WorkbenchError as failure:
            self.findings.append(warning(failure.message))
            return {}

    def text(self, name: str) -> str:
        try:
            return read_side_file(self._files[name.lower()]).decode("utf-8-sig") if self.has(name) else ""
        except WorkbenchError as failure:
            self.findings.append(warning(failure.message))
        except UnicodeDecodeError:
            self.findings.append(
                warning(Message("{name} is not UTF-8 text. Save it as UTF-8 and try again.", name=name))
            )
        return ""

    def model_config(self) -> dict[str, Any]:
        config = self.json("config.json")
        if "quantization_config" not in config and (gptq := self.json("quantize_config.json")):
            config["quantization_config"] = {"quant_method": "gptq"} | gptq
        return config

    def declared_precision(self) -> str | None:
        return (self.text("PRECISION.txt").strip().lower()[:40] or "unknown") if self.has("PRECISION.txt") else None

    def tokenizer(self) -> tuple[str | None, str | None]:
        """Its name and its chat template."""
        config = self.json("tokenizer_config.json")
        name = text(config, "tokenizer_class") or next(
            filter(self.has, ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt")), None
        )
        named = (text(entry, "template") for entry in items(config, "chat_template") if isinstance(entry, dict))
        template = (
            self.text("chat_template.jinja")
            or text(config, "chat_template")
            or next(named, "")
            or text(self.json("chat_template.json"), "chat_template")
        )
        return name, template or None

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

    def verify(self, progress: OnProgress) -> Iterator[Finding]:
        if not self.has(VERIFICATION):
            return
        if not (checksums := self.checksums()):
            yield warning(Message("VERIFICATION.txt lists no SHA-256 checksums, so nothing was verified."))
            return
        matched = 0
        for name, expected in checksums.items():
            if not self.has(name):
                message = Message("VERIFICATION.txt lists {name}, which is missing. Get the whole release.", name=name)
                yield error(message) if name.lower().endswith(".safetensors") else warning(message)
            elif self._sha256(name, progress) == expected:
                matched += 1
            else:
                yield error(
                    Message("The SHA-256 of {name} is not the one in VERIFICATION.txt. Download it again.", name=name)
                )
        if matched == len(checksums):
            yield info(Message("Every checksum in VERIFICATION.txt matches ({count}).", count=matched))

    def _sha256(self, name: str, progress: OnProgress) -> str:
        digest, done, stage = hashlib.sha256(), 0, Message("Verifying {name}", name=name)
        while True:
            block, size = self._files[name.lower()].read(done, _BLOCK)
            digest.update(block)
            progress(Progress(stage, done := done + len(block), size))
            if not block or done >= size:
                return digest.hexdigest()
