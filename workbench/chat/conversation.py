"""A conversation as it is kept in the browser and in exported files."""

import json
from typing import Any, Literal

import msgspec

from workbench.chat.contract import Finished, Turn
from workbench.errors import WorkbenchError

FORMAT = "workbench-conversation"
VERSION = 1


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One message, with what is shown beside it. Only the role and the content go back to the model."""

    role: Literal["user", "assistant"]
    content: str
    reasoning: str = ""
    model: str = ""
    stats: Finished | None = None
    dropped_messages: int = 0
    """How many of the oldest messages the model did not see when it wrote this."""
    notice: str = ""
    error: str = ""


class Conversation(msgspec.Struct, frozen=True):
    system: str = ""
    messages: tuple[Entry, ...] = ()

    def turns(self) -> tuple[Turn, ...]:
        system = (Turn("system", self.system),) if self.system.strip() else ()
        return system + tuple(Turn(entry.role, entry.content) for entry in self.messages)

    def plus(self, entry: Entry) -> "Conversation":
        return Conversation(self.system, (*self.messages, entry))

    def up_to_last_question(self) -> "Conversation":
        """What a retry sends. Empty when nothing has been asked."""
        ends = [index + 1 for index, entry in enumerate(self.messages) if entry.role == "user"]
        return Conversation(self.system, self.messages[: max(ends, default=0)])

    def with_edit(self, index: int, text: str) -> "Conversation":
        """The conversation up to a reworded question."""
        if not (0 <= index < len(self.messages) and self.messages[index].role == "user"):
            raise WorkbenchError("That message is no longer in the conversation. Reload the page.")
        return Conversation(self.system, (*self.messages[:index], Entry("user", text)))

    def last_prompt(self) -> tuple[Turn, ...]:
        """The messages that the model was given for its latest reply."""
        dropped = self.messages[-1].dropped_messages if self.messages else 0
        return Conversation(self.system, self.up_to_last_question().messages[dropped:]).turns()

    def to_json(self) -> str:
        document = {"format": FORMAT, "version": VERSION, **msgspec.to_builtins(self)}
        return json.dumps(document, ensure_ascii=False, indent=1)


def read_conversation(data: str | bytes) -> Conversation:
    """Read our own format, or a list of messages in OpenAI's, bare or under `messages`."""
    try:
        # Half of a surrogate pair is valid JSON but not valid text; the round trip replaces it.
        document = json.loads(json.dumps(json.loads(data), ensure_ascii=False).encode(errors="replace"))
        if isinstance(document, list):
            document = {"messages": document}
        if document.get("format") == FORMAT:
            if str(document.get("version")) != str(VERSION):
                raise WorkbenchError("This conversation was saved by a newer release. Upgrade the workbench.")
            return msgspec.convert(document, Conversation)
        return _from_openai(document["messages"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, msgspec.ValidationError) as error:
        raise WorkbenchError(
            "This is not a conversation ({reason}). Give a file exported here, or a JSON list of chat messages.",
            reason=str(error)[:200],
        ) from error


def _from_openai(messages: list[dict[str, Any]]) -> Conversation:
    system, entries = [], []
    for message in messages:
        role, content = message["role"].lower(), message["content"] or ""
        if isinstance(content, list):
            content = "".join(part["text"] for part in content)
        if role in ("system", "developer"):
            system.append(content)
        else:
            entries.append({"role": role, "content": content, "reasoning": message.get("reasoning_content") or ""})
    return msgspec.convert({"system": "\n\n".join(system), "messages": entries}, Conversation)
