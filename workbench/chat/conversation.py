"""A conversation as it is kept in the browser and in exported files."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from workbench.cases.task import Task
from workbench.chat.options import Options
from workbench.chat.probabilities import Piece, pieces_of
from workbench.core.formatting import format_bytes
from workbench.core.nesting import parse_json
from workbench.core.text import clean_text
from workbench.engines.events import Finished, Verdict
from workbench.engines.reply import Completion
from workbench.errors import LimitError, WorkbenchError
from workbench.messages import Message
from workbench.prompts.formats import TypedFormat, read_typed_tools
from workbench.prompts.messages import Picture, Tool, ToolCall, Turn, messages_in, read_messages
from workbench.prompts.request import ReplyFormat, Sampling

FORMAT = "workbench-conversation"
VERSION = 2
# Version 2 only added fields, so both are read alike.
_KEYS_OF_OTHER_EXPORTS = {"ChatGPT": "mapping", "Open WebUI": "chat", "Claude": "chat_messages"}
_READABLE_VERSIONS = ("1", "2")
# A token's probabilities take some fifty times the room of its text.
MAX_COLOURED_TOKENS = 2_000


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """One message, with what is shown beside it. Only what `turn` gives goes back to the model."""

    role: Literal["user", "assistant", "tool"]
    content: str
    reasoning: str = ""
    model: str = ""
    stats: Finished | None = None
    dropped_messages: int = 0
    """How many of the oldest messages the model did not see when it wrote this."""
    notice: str = ""
    error: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    verbatim: bool = False
    """The reply was held to a format, so it is not Markdown."""
    content_pieces: tuple[Piece, ...] = ()
    """The probabilities of the content's tokens, from its start; of a long one, not of all."""
    reasoning_pieces: tuple[Piece, ...] = ()
    pictures: tuple[Picture, ...] = ()
    verdict: Verdict | None = None
    picked: bool = False
    """The model generated no tokens, so the reply is not Markdown, and has no counts or speed."""
    trained: bool = False
    """The model was trained for one task. The reply is what it understood, or only a guess if it declined."""
    time: float = 0
    """When it was begun, in Unix seconds. It puts the versions of a message in order."""

    @classmethod
    def of_reply(cls, completion: Completion) -> "Entry":
        content = pieces_of(completion.text, completion.logprobs)[:MAX_COLOURED_TOKENS]
        reasoning = pieces_of(completion.reasoning, completion.logprobs, last=False)
        return cls(
            "assistant",
            completion.text,
            completion.reasoning,
            stats=completion.finished,
            verdict=completion.verdict,
            dropped_messages=completion.accepted.dropped_messages if completion.accepted else 0,
            tool_calls=tuple(completion.tool_calls),
            content_pieces=content,
            reasoning_pieces=reasoning[: MAX_COLOURED_TOKENS - len(content)],
        )

    def whole_calls(self) -> tuple[ToolCall, ...]:
        """A reply that was cut short may end inside a call, which can be neither answered nor sent back."""
        was_cut = self.error or (self.stats and self.stats.finish_reason in ("length", "cancelled"))
        return tuple(call for call in self.tool_calls if not was_cut or _is_json(call.arguments))

    def turn(self) -> Turn:
        return Turn(
            self.role,
            self.content,
            self.reasoning,
            tool_calls=self.whole_calls(),
            tool_call_id=self.tool_call_id,
            pictures=self.pictures,
        )

    def to_message(self) -> dict[str, Any]:
        """Pictures and calls are written in OpenAI's form, which Tokens and other programs read."""
        message: dict[str, Any] = msgspec.to_builtins(replace(self, pictures=()))
        if self.stats and not self.stats.forced_tokens:
            del message["stats"]["forced_tokens"]
        if self.pictures:
            message["content"] = self.turn().to_message()["content"]
        if self.tool_calls:
            message["tool_calls"] = [call.to_message() for call in self.tool_calls]
        return message


class Branch(msgspec.Struct, frozen=True):
    """A message that Edit or Retry set aside."""

    after: int
    """The number of the message that it follows, counting from 1 through `messages` and on through `branches`."""
    message: Entry


class Attachment(msgspec.Struct, frozen=True):
    """A document that the server keeps. See attachments.py."""

    name: str
    id: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class Conversation(msgspec.Struct, frozen=True):
    system: str = ""
    messages: tuple[Entry, ...] = ()
    """Those that are shown."""
    reply_format: TypedFormat = TypedFormat()
    tools: str = ""
    """As they were typed, so that a mistake in them loses nothing."""
    options: Options = Options()
    title: str = ""
    branches: tuple[Branch, ...] = ()
    documents: tuple[Attachment, ...] = ()
    """If there are any, they answer, in place of the current model."""

    def __post_init__(self) -> None:
        for earlier, branch in enumerate(self.branches, len(self.messages)):
            if not 0 <= branch.after <= earlier:
                raise _not_a_conversation(Message("a branch follows a message that is not there"))

    @classmethod
    def of_task(cls, task: Task) -> "Conversation":
        """An empty one whose boxes hold the task. Its examples have no box."""
        options = Options(sampling=task.sampling.given(), thinking=task.thinking is not False)
        tools = _as_typed([tool.to_message() for tool in task.tools])
        return cls(task.system, reply_format=TypedFormat.of(task.format), tools=tools, options=options)

    def read_task(self, of_model: Sampling) -> Task:
        """What was typed into its boxes. The system prompt is one of its `turns`."""
        options = self.options
        task = Task(
            tools=self.read_tools(),
            require_tool=options.require_tool,
            sampling=options.read_sampling(of_model),
            max_tokens=options.read_max_tokens(),
        )
        return task.with_format(self.read_format())

    def read_format(self) -> ReplyFormat | None:
        try:
            return self.reply_format.read()
        except WorkbenchError as error:
            raise WorkbenchError(
                "Check the Reply format box. {reason}", reason=error.message, name="response_format"
            ) from error

    def read_tools(self) -> tuple[Tool, ...]:
        try:
            return read_typed_tools(self.tools)
        except WorkbenchError as error:
            raise WorkbenchError("Check the Tools box. {reason}", reason=error.message, name="tools") from error

    def turns(self) -> tuple[Turn, ...]:
        system = (Turn("system", self.system),) if self.system.strip() else ()
        return system + tuple(entry.turn() for entry in self.messages)

    def with_messages(self, messages: Sequence[Entry]) -> "Conversation":
        return replace(self, messages=tuple(messages))

    def plus(self, entry: Entry) -> "Conversation":
        """Once there are too many probabilities, the oldest replies give theirs up."""
        newest_first, coloured = [], 0
        for kept in (entry, *reversed(self.messages)):
            coloured += len(kept.content_pieces) + len(kept.reasoning_pieces)
            fits = coloured <= MAX_COLOURED_TOKENS
            newest_first.append(kept if fits else replace(kept, content_pieces=(), reasoning_pieces=()))
        return self.with_messages(newest_first[::-1])

    def up_to_last_question(self) -> "Conversation":
        """What a retry sends: it ends with the user's message or a tool's result. Empty when nothing has been asked."""
        ends = [index + 1 for index, entry in enumerate(self.messages) if entry.role != "assistant"]
        return self.with_messages(self.messages[: max(ends, default=0)])

    def check_pictures(self, room: int | None = None) -> None:
        """Each must open. If `room` is given, together they may take that many bytes."""
        from workbench.prompts.pictures import open_picture  # a chat with no pictures does without Pillow

        size = sum(len(picture.data) for entry in self.messages for picture in entry.pictures)
        if room is not None and size > room:
            raise LimitError(
                "The conversation's pictures are over the limit of {limit}. Send fewer, or start a new conversation.",
                limit=format_bytes(room),
            )
        for number, entry in enumerate(self.messages, 1):
            for place, picture in enumerate(entry.pictures, 1):
                open_picture(picture, Message("Picture {place} of message {number}", place=place, number=number))

    def waiting_calls(self) -> tuple[ToolCall, ...]:
        """The calls of the last reply that have no result yet."""
        earlier, answered = list(self.messages), []
        while earlier and earlier[-1].role == "tool":
            answered.append(earlier.pop().tool_call_id)
        waiting = list(earlier[-1].whole_calls()) if earlier else []
        for call_id in answered:
            # Imported messages may have no ids, and then results answer the calls in order.
            ids = [call.id for call in waiting]
            position = ids.index(call_id) if call_id in ids else 0
            del waiting[position : position + 1]
        return tuple(waiting)

    def with_results(self, place: int, results: Sequence[str]) -> "Conversation":
        """One result for each waiting call. `place` is how many messages there were when they were typed."""
        calls = self.waiting_calls()
        if place != len(self.messages) or not calls or len(results) != len(calls):
            raise _gone()
        entries = (Entry("tool", text, tool_call_id=call.id) for call, text in zip(calls, results, strict=True))
        return self.with_messages((*self.messages, *entries))

    def last_prompt(self) -> tuple[Turn, ...]:
        """The messages that the model was given for its latest reply."""
        dropped = self.messages[-1].dropped_messages if self.messages else 0
        return self.with_messages(self.up_to_last_question().messages[dropped:]).turns()

    def to_json(self) -> str:
        messages = [entry.to_message() for entry in self.messages]
        document: dict[str, Any] = {"format": FORMAT, "version": VERSION, "system": self.system, "messages": messages}
        if self.title:
            document["title"] = self.title
        if self.documents:
            document["documents"] = msgspec.to_builtins(self.documents)
        if self.options != Options():
            document["options"] = msgspec.to_builtins(self.options)
        if self.branches:
            document["branches"] = [{"after": one.after, "message": one.message.to_message()} for one in self.branches]
        if self.reply_format != TypedFormat():
            document["reply_format"] = msgspec.to_builtins(self.reply_format)
        if self.tools.strip():
            try:
                document["tools"] = [tool.to_message() for tool in read_typed_tools(self.tools)]
            except WorkbenchError:
                document["tools"] = self.tools
        return clean_text(json.dumps(document, ensure_ascii=False, indent=1))


def picture_room(request_bytes: int) -> int:
    """How many bytes of pictures a conversation may hold. The page sends it whole, in base64, with the next ones."""
    return request_bytes * 2 // 5


def most_picture_bytes(request_bytes: int) -> int:
    """For one picture. A full tray and a full conversation must fit in one request together."""
    return picture_room(request_bytes) // 8


def read_conversation(data: str | bytes) -> Conversation:
    """Read our own format, or OpenAI's: a list of messages, or a request with its tools and `response_format`."""
    try:
        document = parse_json(data)
        if isinstance(document, dict) and document.get("format") == FORMAT:
            return _from_own(document)
        return _from_openai(document)
    except json.JSONDecodeError as error:
        reason = Message("it is not JSON at line {line}, column {column}", line=error.lineno, column=error.colno)
        raise _not_a_conversation(reason) from error
    except UnicodeError as error:
        raise _not_a_conversation(Message("it is not JSON")) from error
    except ValueError as error:
        raise _not_a_conversation(str(error)[:200]) from error


def _from_own(document: dict[str, Any]) -> Conversation:
    version = str(document.get("version")).strip().removesuffix(".0")
    if version.isdecimal() and int(version) > VERSION:
        raise WorkbenchError("This conversation was saved by a newer release. Upgrade the workbench.")
    if version not in _READABLE_VERSIONS:
        raise _not_a_conversation(Message("its version is missing or unknown"))
    branches = document.get("branches")
    set_aside = [one.get("message") for one in branches if isinstance(one, dict)] if isinstance(branches, list) else []
    for message in (*(messages_in(document) or ()), *set_aside):
        if isinstance(message, dict) and (message.get("tool_calls") or isinstance(message.get("content"), list)):
            [turn] = read_messages([message])
            message["content"] = turn.content
            message["tool_calls"], message["pictures"] = msgspec.to_builtins((turn.tool_calls, turn.pictures))
    return msgspec.convert({**document, "tools": _as_typed(document.get("tools"))}, Conversation)


def _refuse_other_exports(document: object) -> None:
    first = document[0] if isinstance(document, list) and document else document
    for program, key in _KEYS_OF_OTHER_EXPORTS.items():
        if isinstance(first, dict) and key in first and not {"role", "messages"} & first.keys():
            raise WorkbenchError(
                "This is an export from {program}, which cannot be imported. "
                "Import a conversation saved here, or a list of messages in OpenAI's form.",
                program=program,
            )


def _from_openai(document: object) -> Conversation:
    _refuse_other_exports(document)
    if not (messages := messages_in(document)):
        raise _not_a_conversation(Message("it holds no messages"))
    turns = read_messages(messages)
    if any(turn.pictures and turn.role in ("system", "assistant") for turn in turns):
        raise WorkbenchError("Only a user's message or a tool's result can hold a picture. Move it to one.")
    system = "\n\n".join(turn.content for turn in turns if turn.role == "system")
    entries = msgspec.convert([msgspec.to_builtins(turn) for turn in turns if turn.role != "system"], tuple[Entry, ...])
    request = document if isinstance(document, dict) else {}
    form = request.get("response_format")
    reply_format = TypedFormat() if form in (None, {"type": "text"}) else TypedFormat("schema", _as_typed(form))
    return Conversation(system, entries, reply_format, _as_typed(request.get("tools")))


def _as_typed(value: object) -> str:
    if not value:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _gone() -> WorkbenchError:
    return WorkbenchError("That message is no longer in the conversation. Reload the page.")


def _not_a_conversation(reason: str | Message) -> WorkbenchError:
    return WorkbenchError(
        "This is not a conversation ({reason}). Give a file exported here, or a JSON list of chat messages.",
        reason=reason,
    )
