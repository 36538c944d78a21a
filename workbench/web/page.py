"""What a tab's builder is given. The page is built once per language, over the same services."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import gradio as gr

from workbench.chat.service import ChatService
from workbench.core.detached import DetachedJob
from workbench.core.policy import Policy
from workbench.models.hub import Hub
from workbench.settings import Settings
from workbench.tokens.library import Library
from workbench.web.downloads import Downloads
from workbench.web.i18n import Translator

if TYPE_CHECKING:
    from workbench.web.jobs import JobGroup


@dataclass(frozen=True)
class Page:
    blocks: gr.Blocks
    t: Translator
    # All that follows is shared by the pages of every language.
    settings: Settings
    policy: Policy
    hub: Hub
    chat: ChatService
    downloads: Downloads
    tokenizers: Library
    job_groups: dict[str, "JobGroup"]
    training: DetachedJob
    indexing: DetachedJob
