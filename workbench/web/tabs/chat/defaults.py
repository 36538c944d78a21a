"""What a conversation starts with, and what the profile makes of one that a browser sends."""

from msgspec.structs import replace

from workbench.chat.conversation import Conversation, picture_room
from workbench.chat.options import Options
from workbench.errors import WorkbenchError
from workbench.prompts.formats import TypedFormat
from workbench.web.page import Page

# Nobody is there to stop a small model that has begun to repeat itself.
_KIOSK_REPLY_TOKENS = 1024


def new_conversation(page: Page) -> Conversation:
    """The operator's other defaults fill whatever options are left empty."""
    defaults = page.chat.task
    needs_limit = page.policy.is_kiosk and not defaults.max_tokens
    options = Options(max_tokens=str(_KIOSK_REPLY_TOKENS) if needs_limit else "")
    return Conversation(reply_format=TypedFormat.of(defaults.format), options=options)


def as_allowed(page: Page, conversation: Conversation) -> Conversation:
    """A kiosk takes a visitor's messages, and none of their options."""
    return replace(new_conversation(page), messages=conversation.messages) if page.policy.is_kiosk else conversation


def ready_to_ask(page: Page, conversation: Conversation) -> Conversation:
    """Blocks while it opens a new question's pictures."""
    if not conversation.messages:
        raise WorkbenchError("There is nothing to retry yet. Send a message first.")
    if conversation.messages[-1].pictures:
        conversation.check_pictures(picture_room(page.settings.limits.request_bytes))
    return as_allowed(page, conversation)
