"""The words that the tab's scripts show, in the page's language. A script fills in any {field} that is left."""

from workbench.core.formatting import format_bytes
from workbench.prompts.media_files import MAX_PICTURE_PIXELS
from workbench.web.i18n import Translator
from workbench.web.page import Page

MOST_PICTURES = 4


def sliders(t: Translator) -> list[tuple[str, str, float, float, float]]:
    """Each sampling option's name, label, lowest and highest value, and step."""
    return [
        ("temperature", t("Temperature"), 0, 2, 0.05),
        ("top_p", t("Top-p"), 0, 1, 0.01),
        ("top_k", t("Top-k (0 keeps all)"), 0, 200, 1),
        ("min_p", t("Min-p"), 0, 1, 0.01),
        ("repeat_penalty", t("Repeat penalty"), 0.5, 2, 0.01),
        ("presence_penalty", t("Presence penalty"), -2, 2, 0.05),
        ("frequency_penalty", t("Frequency penalty"), -2, 2, 0.05),
    ]


def words(page: Page) -> dict[str, str]:
    common = _for_the_list(page) | _for_messages(page.t) | _for_pictures(page.t) | _for_options(page)
    return common | _for_visitors(page) if page.policy.is_kiosk else common


def _for_visitors(page: Page) -> dict[str, str]:
    t = page.t
    return {
        "placeholder": t("Touch here to type"),
        "clear": t("Start again"),
        "reading": t("One moment…"),
        "topics": t("Topics"),
        "keys": t("Keyboard"),
        "space": t("Space bar"),
        "hideKeys": t("Hide the keyboard"),
        "kept": t(
            "Questions and answers are kept for {days} days, to improve them. Give no personal details.",
            days=page.settings.keep_questions_days,
        ),
        "didThisHelp": t("Did this help?"),
        "yes": t("Yes"),
        "no": t("No"),
        "thanks": t("Thank you."),
        "notCounted": t("That could not be noted."),
    }


def _for_the_list(page: Page) -> dict[str, str]:
    t, limit = page.t, format_bytes(page.settings.limits.request_bytes)
    return {
        "conversations": t("Conversations"),
        "options": t("Model and options"),
        "newConversation": t("New conversation"),
        "search": t("Search conversations"),
        "noMatch": t("No conversation matches."),
        "today": t("Today"),
        "thisWeek": t("Last 7 days"),
        "older": t("Older"),
        "rename": t("Rename"),
        "delete": t("Delete"),
        "deleted": t("Deleted “{name}”.", name="{name}"),
        "undo": t("Undo"),
        "close": t("Close"),
        "export": t("Export"),
        "exportedEarly": t("This reply was still being written when it was exported."),
        "exportAll": t("Export all"),
        "import": t("Import"),
        "imported": t("Conversations imported: {count}.", count="{count}"),
        "notImported": t("{file}: {reason}", file="{name}", reason="{reason}"),
        "newerFile": t("This conversation was saved by a newer release. Upgrade the workbench."),
        "fileTooLarge": t("Only a file exported here can be larger than {limit}.", limit=limit),
        "tooLong": t("The conversation is over the limit of {limit}. Start a new one.", limit=limit),
        "storeFull": t("This browser's storage is full, so new work is not saved. Export it, then delete some."),
        "noStore": t("This browser does not let the page save anything. Export what you want to keep."),
        "offline": t("The server cannot be reached. Nothing is lost, and the page keeps trying."),
        "unreachable": t("The server cannot be reached. Try again when it is back."),
    }


def _for_messages(t: Translator) -> dict[str, str]:
    return {
        "messages": t("Messages"),
        "message": t("Message"),
        "placeholder": t("Type a message and press Enter"),
        "send": t("Send"),
        "stop": t("Stop"),
        "clear": t("Clear"),
        "retry": t("Retry"),
        "edit": t("Edit"),
        "copy": t("Copy"),
        "copied": t("Copied"),
        "colours": t("Colours"),
        "save": t("Save and send"),
        "cancel": t("Cancel"),
        "previous": t("Previous version"),
        "next": t("Next version"),
        "suggestions": t("You could ask about"),
        "toEnd": t("Go to the end"),
        "reading": t("Reading the prompt…"),
        "queued": t("This will be sent when the reply above has ended."),
        "cancelled": t("Cancelled."),
        "forgotten": t("The server no longer has the rest of this reply. Press Retry for a new one."),
        "resultOf": t("Result of {name}", name="{name}"),
        "result": t("Result of a tool"),
        "resultHint": t("The workbench never runs a tool. Type what it would return."),
        "sendResult": t("Send the result"),
        "sendResults": t("Send the results"),
        "noText": t("(end or control token)"),
        "split": t("Several tokens spell this. The alternatives are for the first."),
    }


def _for_pictures(t: Translator) -> dict[str, str]:
    return {
        "attach": t("Attach a picture"),
        "attachDocument": t("Attach a document"),
        "readingDocument": t("Reading {name}", name="{name}"),
        "removeDocument": t("Remove {name}", name="{name}"),
        "fromDocuments": t("Answers are quoted from:"),
        "documentTooLarge": t("{name} is too large to attach. Index it in the Teach tab.", name="{name}"),
        "camera": t("Use the camera"),
        "picture": t("A picture"),
        "remove": t("Remove this picture"),
        "take": t("Take the picture"),
        "noCamera": t("No camera could be opened. Connect one, and allow this page to use it."),
        "tooMany": t("A message takes at most {count} pictures. Send these first.", count=MOST_PICTURES),
        "unreadable": t("{name} is damaged, or is no picture. Save it as JPEG, PNG or WebP.", name="{name}"),
        "tooLarge": t(
            "{name} is over the limit of {limit} megapixels. Make it smaller.",
            name="{name}",
            limit=MAX_PICTURE_PIXELS // 10**6,
        ),
    }


def _for_options(page: Page) -> dict[str, str]:
    t, seed = page.t, page.chat.task.sampling.seed
    return {
        "preset": t("Preset"),
        "presetName": t("Name of the preset"),
        "presetDefaults": t("Defaults"),
        "presetNone": t("Unsaved"),
        "presetSave": t("Save as a preset"),
        "savePreset": t("Save"),
        "presetDelete": t("Delete this preset"),
        "presetApplied": t("Now using “{name}”.", name="{name}"),
        "presetReplaced": t("Replaced “{name}”.", name="{name}"),
        "system": t("System prompt"),
        "noSystem": page.settings.system_prompt or t("None. The model's template may bring its own."),
        "sampling": t("Sampling"),
        "changed": t("{count} changed", count="{count}"),
        "resetSampling": t("Back to the defaults"),
        "max_tokens": t("Max tokens"),
        "asManyAsFit": str(page.chat.task.max_tokens or t("As many as fit")),
        "seed": t("Seed"),
        "random": t("Random") if seed is None else str(seed),
        "thinking": t("Reason before answering"),
        "colour": t("Colour new replies by probability"),
        "format": t("Reply format"),
        "textFormat": t("Free text"),
        "jsonFormat": t("Any JSON"),
        "schemaFormat": t("JSON schema"),
        "regexFormat": t("Regular expression"),
        "choicesFormat": t("List of choices"),
        "jsonHint": t("The reply is any JSON object, such as {example}.", example='{"city": "Oslo"}'),
        "schemaHint": t("Say in your message what the fields mean: the model does not see the schema."),
        "regexHint": t("The whole reply matches it."),
        "choicesHint": t("One on each line. The reply is exactly one of them."),
        "tools": t("Tools"),
        "toolsHint": t("Functions that the model may call, as a JSON list in OpenAI's form. You type their results."),
        "toolsExample": t("Fill in an example"),
        "require_tool": t("Call a tool for every message"),
        "program": t("Use it from a program"),
    }
