"""The attributes of msServiceProfiler's events, and their three spellings: carets, JSON and Python literals."""

import ast
import re
import warnings
from typing import Any, TypeVar

import msgspec
from msgspec import field

T = TypeVar("T")
Id = str | int | float

# In order of preference. One name is counted per process, since the others repeat its batches.
SCHEDULING = ("BatchSchedule", "batchFrameworkProcessing", "Schedule")
EXECUTION = ("modelExec", "Execute", "modelRunnerExec", "forward")

CARETS = bytes.maketrans(b"^", b'"')
_NUMPY_SCALAR = re.compile(r"\bnp\.\w+\(([^()]*)\)")
_NOT_A_NUMBER = re.compile(r"(?<=[\s:,\[])(?:nan|NaN|<NA>)(?=\s*[,}\]])")
_LONGEST_LITERAL = 1 << 20


class Member(msgspec.Struct, gc=False):
    """One request in a batch."""

    rid: Id | None = None
    iter: float | None = None
    iter_size: float | None = None
    type: float | None = None
    tokens: float | None = field(default=None, name="num_scheduled_tokens")
    tokens_gauge: float | None = field(default=None, name="num_scheduled_tokens=")
    computed: float | None = field(default=None, name="num_computed_tokens")


Members = list[Member | Id | None]


class Event(msgspec.Struct, gc=False):
    """Gauges end in "="; the 2024 captures put the sign first."""

    name: str | None = None
    rid: Members | Id | None = None
    res_list: Members | Id | None = None
    code: Id | None = field(default=None, name="batchType")
    batch_type: Id | None = None
    size: float | None = field(default=None, name="batchSize")
    dp_rank: Id | None = None
    link_from: Id | None = field(default=None, name="from")
    link_to: Id | None = field(default=None, name="to")
    queue_size: float | None = field(default=None, name="QueueSize=")
    old_queue_size: float | None = field(default=None, name="=QueueSize")
    queue_name: Id | None = field(default=None, name="scope#QueueName")
    queue: Id | None = None
    total_blocks: float | None = field(default=None, name="TotalBlocks=")
    used_blocks: float | None = field(default=None, name="UsedBlocks=")
    free_blocks: float | None = field(default=None, name="FreeBlocks=")
    free_blocks_after: float | None = field(default=None, name="FreeBlocksAfter=")
    usage: float | None = field(default=None, name="UsagePercent=")
    device_blocks: float | None = field(default=None, name="deviceBlock=")
    old_device_blocks: float | None = field(default=None, name="=deviceKvCache")
    counter_blocks: float | None = field(default=None, name="Device Block")
    prompt_tokens: float | None = field(default=None, name="recvTokenSize=")
    old_prompt_tokens: float | None = field(default=None, name="=recvTokenSize")
    output_tokens: float | None = field(default=None, name="replyTokenSize=")
    old_output_tokens: float | None = field(default=None, name="=replyTokenSize")
    msg: Any = None
    # ReqState adds 1 to the state that a request enters and takes 1 from the one it leaves, by name or by number.
    waiting: float | None = field(default=None, name="WAITING+")
    old_waiting: float | None = field(default=None, name="+WAITING")
    numbered_waiting: float | None = field(default=None, name="0+")
    swapped: float | None = field(default=None, name="SWAPPED+")
    old_swapped: float | None = field(default=None, name="+SWAPPED")
    numbered_swapped: float | None = field(default=None, name="4+")
    recompute: float | None = field(default=None, name="RECOMPUTE+")
    old_recompute: float | None = field(default=None, name="+RECOMPUTE")
    numbered_recompute: float | None = field(default=None, name="5+")
    preempted: float | None = field(default=None, name="PREEMPTED+")

    @property
    def waiting_change(self) -> float:
        return self.waiting or self.old_waiting or self.numbered_waiting or 0

    @property
    def loses_cache(self) -> bool:
        swapped = self.swapped or self.old_swapped or self.numbered_swapped
        recompute = self.recompute or self.old_recompute or self.numbered_recompute
        return max(swapped or 0, recompute or 0, self.preempted or 0) > 0


EVENT = msgspec.json.Decoder(Event, strict=False)
EVENTS = msgspec.json.Decoder(list[Event], strict=False)


def decode_message(message: bytes) -> Event:
    """One row's attributes, caret-quoted or not. Raises ValueError."""
    message = message.strip()
    if not message.startswith(b"{"):
        message = b"{%b}" % message.removesuffix(b",")
    try:
        return EVENT.decode(message if message[1:].lstrip().startswith(b'"') else message.translate(CARETS))
    except (ValueError, RecursionError):
        text = _NOT_A_NUMBER.sub("null", message.translate(CARETS).decode(errors="replace"))
    try:
        return EVENT.decode(text)
    except RecursionError as error:
        raise ValueError(text) from error


def unwrapped(event: Event) -> Event:
    """A compatibility path keeps the real attributes as JSON text inside `msg`. Raises ValueError."""
    if not (isinstance(event.msg, str) and event.msg.lstrip().startswith(("{", "^"))):
        return event
    inner = decode_message(event.msg.encode())
    inner.name = event.name or inner.name
    return inner


def decode_literal(text: str, decoder: "msgspec.json.Decoder[T]") -> T:
    """Read a Python literal as data; nothing in it is ever run. Raises ValueError."""
    try:
        return decoder.decode(text if '"' in text else text.replace("'", '"'))
    except (ValueError, RecursionError):
        if len(text) > _LONGEST_LITERAL:
            raise ValueError(text) from None
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(_NOT_A_NUMBER.sub("None", _NUMPY_SCALAR.sub(r"\1", text)))
        return decoder.decode(msgspec.json.encode(value))
    except (SyntaxError, TypeError, MemoryError, RecursionError, OverflowError) as error:
        raise ValueError(text) from error


MEMBERS = msgspec.json.Decoder(Members, strict=False)


def members_of(event: Event) -> Members:
    """The event's requests. Exports write them as text, either a list or ids joined by commas."""
    value = event.res_list if event.rid is None else event.rid
    if isinstance(value, list):
        return value
    if not isinstance(value, str):
        return [] if value is None else [value]
    return decode_literal(value, MEMBERS) if value.startswith("[") else [*filter(None, value.split(","))]


def id_of(member: Member | Id | None) -> str:
    """0, 0.0 and "0" are one id."""
    text = str(member.rid if isinstance(member, Member) else member).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text
