"""The models that the tab offers, and opening the one that a visitor names, as far as the profile allows."""

from dataclasses import replace
from pathlib import Path

from workbench.core.progress import OnProgress, no_progress
from workbench.errors import WorkbenchError
from workbench.models.access import look_up
from workbench.models.choices import operator_files, ref_of
from workbench.models.refs import HubRef, LocalRef, Ref
from workbench.tokens.model import Model
from workbench.tokens.presets import DEFAULT_PRESET, PRESETS
from workbench.web.page import Page


class Models:
    def __init__(self, page: Page) -> None:
        self._page = page
        self.loaded = page.t("The model loaded in Chat")
        self._presets = [preset.repo for preset in PRESETS]
        self.extra_choices = [self.loaded, *self._presets]
        """What the tab offers besides the models on this machine."""

    @property
    def default(self) -> str:
        """A kiosk downloads nothing, so without the preset's files it opens on its own model."""
        page, preset = self._page, DEFAULT_PRESET.repo
        if page.policy.is_kiosk and not page.hub.cached(self._preset(preset), "tokenizer.json"):
            return next(iter(operator_files(page.policy)), preset)
        return preset

    def is_open(self, name: str) -> bool:
        return self._page.tokenizers.has(self._resolve(name)[0])

    def open(self, name: str, progress: OnProgress = no_progress) -> Model:
        ref, trusted = self._resolve(name)
        model = self._page.tokenizers.open(ref, trusted=trusted, progress=progress)
        if name == self.loaded and (info := self._page.chat.info):
            budget = model.image_tokens and info.image_tokens
            return replace(model, name=info.model, context=info.context or model.context, image_tokens=budget)
        return model

    def _preset(self, repo: str) -> HubRef:
        """Some presets are gated, and the operator's token is not for visitors."""
        return HubRef(repo, anonymous=not self._page.policy.trusts(repo))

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
            return self._preset(name), True
        ref = ref_of(name.encode(errors="replace").decode()[:4096], policy)
        if policy.is_kiosk:
            policy.check_model(ref)
        return look_up(ref, policy), policy.trusts(ref)
