"""What a tab's builder is given. The page is built once per language, over the same services."""

from dataclasses import dataclass

import gradio as gr

from workbench.chat.service import ChatService
from workbench.core.policy import Policy
from workbench.models.hub import Hub
from workbench.settings import Settings
from workbench.web.downloads import Downloads
from workbench.web.i18n import Translator


@dataclass(frozen=True)
class Page:
    blocks: gr.Blocks
    t: Translator
    settings: Settings
    policy: Policy
    hub: Hub
    chat: ChatService
    downloads: Downloads
