"""The lines around the conversation: the model's state, the context used, and the kiosk's speed."""

from html import escape
from pathlib import PurePath

from workbench.chat.conversation import Conversation
from workbench.core.formatting import format_bytes
from workbench.core.machine import device_name
from workbench.errors import WorkbenchError
from workbench.web import markup, widgets
from workbench.web.page import Page


def model_state(page: Page) -> str:
    t, status, parts = page.t, page.chat.status, []
    if info := status.info:
        details = [info.engine]
        if info.context and info.generates_tokens:
            details.append(t("{count:,} tokens of context", count=info.context))
        if peak := page.chat.peak_memory:
            details.append(t("peak memory {size}", size=format_bytes(peak)))
        if info.image_tokens:
            details.append(t("{count:,} tokens a picture", count=info.image_tokens))
        if info.path and (file := PurePath(info.path).name).lower().endswith(".gguf") and file not in info.model:
            details.insert(0, file)
        parts.append(
            f'<p class="chat-model"><b>{escape(info.model)}</b> <span>{escape(" · ".join(details))}</span></p>'
        )
    if status.loading and page.policy.is_kiosk:  # the stages name files
        parts.append(markup.meter(t("Waiting for the model to load…"), status.loading.fraction))
    elif status.loading:
        parts.append(widgets.progress_bar(page, status.loading))
    elif status.error:
        parts.append(widgets.error_notice(page, status.error))
    elif not info:
        parts.append(markup.notice("info", t("No model is loaded. Pick one and press Load.")))
    return "".join(parts)


def sight(page: Page) -> str:
    """What the model will make of the pictures in the tray."""
    t, info = page.t, page.chat.info
    if not info:
        return ""
    if not info.sees:
        return markup.notice(
            "warning", t("This model cannot see pictures. Load a vision model; a GGUF needs its mmproj file beside it.")
        )
    text = t("Pictures are passed on to the server.")
    if info.image_tokens:
        text = t("A picture takes at most {count:,} tokens, and is scaled to fit.", count=info.image_tokens)
    return markup.note(text)


def context_meter(page: Page, conversation: Conversation) -> str:
    """Blocks for a moment when the engine has to count."""
    info = page.chat.info
    if conversation.documents or not (info and info.generates_tokens and page.settings.show_speeds):
        return ""
    last = conversation.messages[-1] if conversation.messages else None
    used, exact = (0 if last is None else None), True
    if last and last.stats and last.model == info.model:
        used, exact = last.stats.prompt_tokens + last.stats.completion_tokens, last.stats.exact
    elif last and not conversation.tools.strip():  # the engine's count would leave the tools out
        try:
            used = page.chat.count_tokens(conversation.turns())
        except WorkbenchError:
            return ""
    if used is None:
        return ""
    count = f"{used:,}" if exact else page.t("about {count:,}", count=used)
    if not info.context:
        return markup.note(page.t("Context: {used} tokens used", used=count))
    label = page.t("Context: {used} of {total:,} tokens", used=count, total=info.context)
    return markup.meter(label, used / info.context, alarm=used > 0.9 * info.context)


def speedometer(page: Page, rate: float) -> str:
    device = page.settings.device_name or _what_runs_the_model(page)
    caption = page.t("tokens per second on {device}", device=device)
    return f'<div class="chat-speed"><b>{rate:.1f}</b><span>{escape(caption)}</span></div>'


def _what_runs_the_model(page: Page) -> str:
    """This machine's processor gets no credit for the work of an NPU or of another server."""
    elsewhere = {"axera": page.t("an Axera NPU"), "remote": page.t("a remote server")}
    return elsewhere.get(info.engine, device_name()) if (info := page.chat.info) else device_name()
