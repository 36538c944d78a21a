"""What each profile lets a visitor do. Handlers ask here; hiding a control enforces nothing."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from workbench.core.formatting import format_bytes
from workbench.errors import LimitError, NotAllowedError
from workbench.settings import Settings


@dataclass(frozen=True)
class Policy:
    settings: Settings

    @property
    def is_local(self) -> bool:
        return self.settings.active_profile == "local"

    @property
    def is_kiosk(self) -> bool:
        return self.settings.active_profile == "kiosk"

    @property
    def keeps_questions(self) -> bool:
        """Whether what visitors ask on the page goes into the log of questions. The page must then say so."""
        return self.is_kiosk and self.settings.keep_questions

    @property
    def listed_models(self) -> tuple[str, ...]:
        """The operator's models, the default first."""
        return tuple(dict.fromkeys(ref for ref in (self.settings.model, *self.settings.models) if ref))

    def trusts(self, ref: str) -> bool:
        """Whether a model may be run, or its weights downloaded."""
        return self.is_local or ref in self.listed_models

    def check_model(self, ref: str) -> None:
        if not self.trusts(ref):
            raise NotAllowedError("This server uses only the models that its operator listed. Pick one of those.")

    def without_folders(self, text: str) -> str:
        """A message for strangers: a path under the server's own folders is cut down to its last name."""
        settings = self.settings
        refs = (*self.listed_models, settings.tokenizer or "")
        places = [Path.home(), Path.cwd(), settings.cache, settings.data, tempfile.gettempdir(), settings.hub_mirror]
        places += [os.environ.get(name) for name in ("HF_HOME", "HF_HUB_CACHE")]
        places += [Path(ref).parent for ref in refs if ref.startswith(("/", "~"))]
        folders = sorted({str(place).rstrip("/") for place in places if place} - {""}, key=len, reverse=True)
        return re.sub(rf"(?<![\w/])(?:{'|'.join(map(re.escape, folders))})/(?:[^/\s]+/)*", "", text)

    def shown(self, text: str) -> str:
        """A message as this profile's visitors may read it."""
        return text if self.is_local else self.without_folders(text)

    def check_upload(self) -> None:
        if self.is_kiosk:
            raise NotAllowedError("This kiosk takes no uploads. Pick one of the examples.")

    def check_local(self) -> None:
        """For quantizing, classifying, comparing, load tests and running an uploaded model."""
        if not self.is_local:
            raise NotAllowedError("This works only in the local profile. Run the workbench on your own machine.")

    def check_text(self, text: str) -> None:
        limit = self.settings.limits.request_bytes
        if len(text) > limit or len(text.encode(errors="replace")) > limit:
            raise LimitError("The text is over the limit of {limit}. Send less at a time.", limit=format_bytes(limit))
