"""A conversation as it is kept in the browser and in exported files."""

import json
from typing import Literal

import msgspec

from workbench.chat.contract import Finished, Turn
from workbench.core.text import clean_text
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.tokens.messages import messages_in, read_messages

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
        return clean_text(json.dumps(document, ensure_ascii=False, indent=1))


def read_conversation(data: str | bytes) -> Conversation:
    """Read our own format, or a list of messages in OpenAI's, bare or under `messages`."""
    try:
        # Written and read again, since any of its texts may spell half of a surrogate pair.
        document = json.loads(clean_text(json.dumps(json.loads(data), ensure_ascii=False)))
        if isinstance(document, dict) and document.get("format") == FORMAT:
            if str(document.get("version")) != str(VERSION):
                raise WorkbenchError("This conversation was saved by a newer release. Upgrade the workbench.")
            return msgspec.convert(document, Conversation)
        return _from_openai(document)
    except (ValueError, RecursionError) as error:
        raise _not_a_conversation(str(error)[:200]) from error


def _from_openai(document: object) -> Conversation:
    if not (messages := messages_in(document)):
        raise _not_a_conversation(Message("it holds no messages"))
    turns = read_messages(messages)
    system = "\n\n".join(turn.content for turn in turns if turn.role == "system")
    entries = [msgspec.to_builtins(turn) for turn in turns if turn.role != "system"]
    return msgspec.convert({"system": system, "messages": entries}, Conversation)


def _not_a_conversation(reason: str | Message) -> WorkbenchError:
    return WorkbenchError(
        "This is not a conversation ({reason}). Give a file exported here, or a JSON list of chat messages.",
        reason=reason,
    )
