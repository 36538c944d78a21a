"""The one box for choosing a model: it lists models by name and size, and takes a typed reference too."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import gradio as gr

from workbench.models.choices import label_of, name_of, offered_models, operator_files, ref_of
from workbench.models.inventory import Kind, ListedModel
from workbench.web.page import Page

Accepts = Callable[[ListedModel], bool]
SUBMITS_ON_ENTER = "wb-model-line"
"""The class for a row in which Enter in the box presses the primary button; static/model_box.js does that."""


def of_kinds(*kinds: Kind) -> Accepts:
    """Also accepts the operator's models that are still to be downloaded, since their kind is not known yet."""
    return lambda model: model.kind in (*kinds, "not fetched")


def has_files(model: ListedModel) -> bool:
    return model.kind != "remote"


def has_weights(model: ListedModel) -> bool:
    """Whether its weights can be read, which those compiled for an NPU cannot."""
    return model.kind not in ("remote", "axera", "damaged")


class ModelBox:
    def __init__(self, page: Page, accepts: Accepts, *, extra: Collection[str] = (), **options: Any) -> None:
        """`extra` are further choices, which the tab opens itself. `options` are those of `gr.Dropdown`."""
        self._policy, self._accepts, self._extra = page.policy, accepts, extra
        # Reading headers would slow the start, so until the box is opened it holds names alone.
        names = list(dict.fromkeys([*extra, *operator_files(page.policy)]))
        defaults: dict[str, Any] = {"value": None, "allow_custom_value": True, "elem_classes": "wb-model-box"}
        self.dropdown = gr.Dropdown(names, **defaults | options)
        # Asking each time that the box is opened also catches what a command or another browser tab changed.
        self.dropdown.focus(self.refresh, None, self.dropdown, show_progress="hidden", api_visibility="private")

    def ref(self, choice: object) -> str:
        """The reference that the box's value stands for. Whoever opens it must still ask the profile."""
        return ref_of(str(choice or ""), self._policy)

    def refs(self, choices: Sequence[object] | None) -> list[str]:
        return [ref for ref in map(self.ref, choices or ()) if ref]

    def refresh(self) -> Any:
        return gr.update(choices=self._choices(offered_models(self._policy)))

    def showing(self, refs: str | Sequence[str]) -> Any:
        """An update that brings the list up to date and selects a model, or several in a box that takes several."""
        offered = offered_models(self._policy)
        if isinstance(refs, str):
            return gr.update(choices=self._choices(offered), value=name_of(refs, offered, self._policy))
        names = dict.fromkeys(name_of(ref, offered, self._policy) for ref in refs)
        return gr.update(choices=self._choices(offered), value=list(names))

    def _choices(self, offered: list[ListedModel]) -> list[tuple[str, str]]:
        labels = {name: name for name in self._extra}
        for model in filter(self._accepts, offered):
            labels[model.name] = label_of(model)
        return [(label, name) for name, label in labels.items()]
