"""The page's languages. Catalogs map each English template to its translation, one JSON file per area.

`retired.json` holds the sentences that the code no longer says, but that runs saved by an earlier release may.
"""

import json
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.settings import Settings

LANGUAGES = ("en", "zh")
LOCALES = Path(__file__).parent / "locales"


class Translator:
    """`t("{count} tokens", count=3)` for the page's own text; `t(message)` or `t(error)` for the logic's."""

    def __init__(self, language: str) -> None:
        self.language = language
        self.catalog: dict[str, str] = {}
        for path in sorted((LOCALES / language).glob("*.json")):
            self.catalog |= json.loads(path.read_bytes())

    def __call__(self, text: str | Message | WorkbenchError, /, **values: object) -> str:
        if isinstance(text, WorkbenchError):
            text = text.message
        return (text if isinstance(text, Message) else Message(text, **values)).render(self.catalog)


def choose_language(settings: Settings, accept_language: str) -> str:
    """The operator's choice, or else the first of ours in the browser's list, which comes in order of preference."""
    if settings.language != "auto":
        return settings.language
    wanted = (entry.strip().lower()[:2] for entry in accept_language.split(","))
    return next((language for language in wanted if language in LANGUAGES), LANGUAGES[0])
