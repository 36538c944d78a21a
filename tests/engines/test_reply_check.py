"""What a grammar alone would let through."""

import calendar
import json

import pytest

from tests.engines.remote.scripted import delta, scripted_server
from tests.engines.scripted_engine import END, ByteVocabulary
from workbench.chat.service import ChatService
from workbench.engines.contract import InvalidReplyError
from workbench.engines.schema_check import first_fault
from workbench.engines.worker.constraint import ConstraintCompiler
from workbench.engines.worker.json_repeats import JsonRepeats
from workbench.engines.worker.prompt import build_prompt
from workbench.prompts.messages import Tool, Turn
from workbench.prompts.request import ChatRequest, ReplyFormat
from workbench.settings import Settings

DUE = {"type": "object", "properties": {"due": {"type": "string", "format": "date"}}}


@pytest.mark.parametrize(("kind", "time"), [("date", ""), ("date-time", "T10:00:00Z")])
def test_the_grammar_allows_just_the_dates_that_exist(kind, time):
    request = ChatRequest(prompt="a", format=ReplyFormat(schema={"type": "string", "format": kind}))
    constraint = ConstraintCompiler(ByteVocabulary()).compile(build_prompt(request, ByteVocabulary(), 99).grammar)
    for year in (1900, 2000, 2024, 2027, 2100):
        for month, day in ((month, day) for month in range(1, 13) for day in (1, 28, 29, 30, 31)):
            tokens = [*f'"{year}-{month:02}-{day:02}{time}"'.encode(), END]
            assert (constraint.allowed_start(tokens) == tokens) == (day <= calendar.monthrange(year, month)[1])


@pytest.mark.parametrize(
    ("so_far", "piece", "repeats"),
    [
        ('{"a": 1, "a', b'":', True),
        ('{"a": 1, ', b'"a"', True),
        ('{"a": {"a', b'"', False),
        ('{"a": {"b": 1}, "b', b'"', False),
        ('{"a": {"b": 1}, "a', b'"', True),
        ('{"a": "a', b'"', False),
        ('{"a": ["a", "a', b'"', False),
        ('{"a": "\\",{", "a', b'"', True),
    ],
)
def test_a_key_that_would_come_twice_is_seen_before_it_is_written(so_far, piece, repeats):
    (keys := JsonRepeats()).add(so_far)
    assert keys.would_repeat(piece) == repeats


@pytest.mark.parametrize(
    ("text", "schema", "field"),
    [
        ('{"due": "2027-02-29"}', DUE, "$.due"),
        ('{"due": "2028-02-29"}', DUE, None),
        ('{"a": 1, "a": 2}', {}, "a"),
        ("0.3", {"multipleOf": 0.1}, None),
        ("0.35", {"multipleOf": 0.1}, "$"),
        ('[1, "a"]', {"items": [{"type": "integer"}, {"type": "integer"}]}, "$[1]"),
        ('{"x1": 1, "y": 1}', {"patternProperties": {"^x": {}}, "additionalProperties": False}, "$.y"),
        ('"' + "a" * 60 + '!"', {"pattern": "^(a|aa)+$"}, "$"),
        ("1", {"$ref": "missing.json"}, "$"),
    ],
)
def test_the_first_fault_is_named_by_its_field(text, schema, field):
    fault = first_fault(text, schema)
    assert (fault and fault.field) == field


def test_an_invalid_reply_from_any_engine_never_counts_as_done():
    call = {"index": 0, "id": "1", "function": {"name": "pay", "arguments": json.dumps({"due": "soon"})}}
    with scripted_server() as server, ChatService(Settings(model="")) as chat:
        chat.load(server.url)
        for sent, ending, options in (
            (delta(content='{"due": "2027-02-29"}'), "stop", {"format": ReplyFormat(schema=DUE)}),
            (delta(tool_calls=[call]), "tool_calls", {"tools": (Tool("pay", parameters=DUE),)}),
        ):
            server.answer = lambda exchange, sent=sent, ending=ending: exchange.finish_with(sent, delta(ending))
            reply = chat.submit(ChatRequest(messages=(Turn("user", "When?"),), **options))
            with pytest.raises(InvalidReplyError, match=r"\$\.due"):
                reply.collect()
            assert reply.completion.finished is None
