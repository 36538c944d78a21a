"""The models that the tab offers, and opening the one that a visitor names, as far as the profile allows."""

from dataclasses import replace
from pathlib import Path

from workbench.core.progress import OnProgress, no_progress
from workbench.errors import NotAllowedError, WorkbenchError
from workbench.models.access import listed_files, look_up
from workbench.models.refs import HubRef, LocalRef, Ref
from workbench.tokens.model import Model
from workbench.tokens.presets import DEFAULT_PRESET, PRESETS
from workbench.web.page import Page


class Models:
    def __init__(self, page: Page) -> None:
        self._page = page
        self.loaded = page.t("The model loaded in Chat")
        # A visitor sees a listed file's name, and neither its place on the server nor a server's address.
        self._listed = {
            Path(ref).name if ref.startswith(("/", "~", ".")) else ref: ref for ref in listed_files(page.policy)
        }
        self._presets = [preset.repo for preset in PRESETS]
        self.choices = list(dict.fromkeys([self.loaded, *self._presets, *self._listed]))

    @property
    def default(self) -> str:
        """A kiosk downloads nothing, so without the preset's files it opens on its own model."""
        unavailable = self._page.policy.is_kiosk and not self._page.hub.cached(
            HubRef(DEFAULT_PRESET.repo), "tokenizer.json"
        )
        return next(iter(self._listed), DEFAULT_PRESET.repo) if unavailable else DEFAULT_PRESET.repo

    def is_open(self, name: str) -> bool:
        return self._page.tokenizers.has(self._resolve(name)[0])

    def open(self, name: str, progress: OnProgress = no_progress) -> Model:
        ref, trusted = self._resolve(name)
        model = self._page.tokenizers.open(ref, trusted=trusted, progress=progress)
        if name == self.loaded and (info := self._page.chat.info):
            return replace(model, name=info.model, context=info.context or model.context)
        return model

    def _resolve(self, name: str) -> tuple[Ref, bool]:
        policy = self._page.policy
        if name == self.loaded:
            info = self._page.chat.info
            if info is None:
                raise WorkbenchError("No model is loaded in Chat yet. Load one there, or pick another here.")
            if info.tokenizer_path is None:
                raise WorkbenchError("A server's address gives no tokenizer. Name its model's hub id instead.")
            return LocalRef(Path(info.tokenizer_path)), True
        if name in self._presets:
            return HubRef(name), True
        if policy.is_kiosk and name not in self._listed:
            raise NotAllowedError("This server uses only the models that its operator listed. Pick one of those.")
        ref = self._listed.get(name, name.encode(errors="replace").decode()[:4096])
        return look_up(ref, policy), policy.trusts(ref)
