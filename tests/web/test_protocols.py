"""What the routes make of each option and each event, with an engine whose replies the test writes."""

import json

import httpx
import openai
import pytest
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.engines.scripted_engine import plug_in
from workbench.engines.contract import EngineUnavailableError, QueueFullError
from workbench.engines.events import Accepted, CallPart, Finished, Logprobs, Reasoning, Text, TokenLogprob
from workbench.engines.reply import Reply
from workbench.prompts.messages import Tool, ToolCall, Turn
from workbench.prompts.request import InvalidRequestError, ReplyFormat
from workbench.web.api.responses import memory

pytestmark = pytest.mark.slow

HELLO = [{"role": "user", "content": "Hello"}]
SCHEMA = {"type": "integer"}
TWO_CALLS = [
    Reasoning("Two cities."),
    Text("Let me look."),
    CallPart(0, '{"city": ', "weather", "a"),
    CallPart(1, "", "weather", "b"),
    CallPart(0, '"Rome"}'),
    CallPart(1, '{"city": "Oslo"}'),
]


def finished(reason="stop"):
    return Finished(finish_reason=reason, prompt_tokens=5, cached_tokens=0, completion_tokens=2)


@pytest.fixture(scope="module")
def running(serve):
    with serve(tabs=[]) as server:
        plug_in(server.chat)
        yield server


@pytest.fixture
def server(running, monkeypatch):
    """`scripts` holds the events of the next replies, and `requests` what the engine was asked."""
    running.requests, running.scripts, running.cancelled = [], [], []

    def submit(request, **_):
        reply = Reply(lambda: running.cancelled.append(request))
        reply.push(*running.scripts.pop(0) if running.scripts else (Accepted(), Text("Hi"), finished()))
        running.requests.append(request)
        return reply

    monkeypatch.setattr(running.chat, "submit", submit)
    running.client = openai.OpenAI(base_url=f"{running.url}/v1", api_key="none", max_retries=0)
    return running


def post(server, route, **body):
    return httpx.post(
        f"{server.url}/v1/{route}", content=json.dumps(body), headers={"content-type": "application/json"}
    )


def data_of(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


@pytest.mark.parametrize(
    ("option", "meant"),
    [
        ({"response_format": {"type": "text"}}, None),
        ({"response_format": {"type": "json_object"}}, ReplyFormat(schema={"type": "object"})),
        ({"response_format": {"type": "json_object", "schema": SCHEMA}}, ReplyFormat(schema=SCHEMA)),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {}}}}, ReplyFormat(schema={})),
        ({"response_format": {"type": "regex", "regex": "a+"}}, ReplyFormat(regex="a+")),
        ({"response_format": {"type": "choice", "choices": ["a", "b"]}}, ReplyFormat(choices=("a", "b"))),
        ({"structured_outputs": {"json": SCHEMA}}, ReplyFormat(schema=SCHEMA)),
        ({"structured_outputs": {"choice": ["a"]}}, ReplyFormat(choices=("a",))),
        ({"json_schema": SCHEMA}, ReplyFormat(schema=SCHEMA)),
        ({"guided_regex": "a+"}, ReplyFormat(regex="a+")),
    ],
)
def test_each_spelling_of_a_format(server, option, meant):
    assert post(server, "chat/completions", messages=HELLO, **option).status_code == 200
    assert server.requests[0].format == meant


def test_the_other_options_reach_the_engine(server):
    options = {"max_tokens": -1, "reasoning_effort": "low", "presence_penalty": 1, "frequency_penalty": -0.5}
    post(server, "chat/completions", messages=HELLO, logit_bias={"7": -100}, **options)
    (request,) = server.requests
    assert (request.max_tokens, request.reasoning_effort, request.logit_bias) == (None, "low", {7: -100})
    assert request.sampling.given() == {"presence_penalty": 1, "frequency_penalty": -0.5}


def test_parallel_calls_are_rebuilt_by_the_client_on_both_protocols(server):
    server.scripts += 4 * [[Accepted(), *TWO_CALLS, finished("tool_calls")]]
    meant = [("a", "weather", '{"city": "Rome"}'), ("b", "weather", '{"city": "Oslo"}')]
    chat, responses = server.client.chat.completions, server.client.responses
    with chat.stream(model="scripted", messages=HELLO) as stream:
        for answer in (stream.get_final_completion(), chat.create(model="scripted", messages=HELLO)):
            calls = answer.choices[0].message.tool_calls
            assert [(call.id, call.function.name, call.function.arguments) for call in calls] == meant
    with responses.stream(model="scripted", input="Hello") as stream:
        for answer in (stream.get_final_response(), responses.create(model="scripted", input="Hello")):
            thought, _, *calls = answer.output
            assert (thought.content[0].text, answer.output_text) == ("Two cities.", "Let me look.")
            assert [(call.call_id, call.name, call.arguments) for call in calls] == meant


def test_streamed_events_fit_the_openai_packages_own_types(server):
    half_a_character = Logprobs((TokenLogprob(b"\xe4", float("-inf"), (TokenLogprob(b"a", -0.1),)),))
    server.scripts += 2 * [[Accepted(), TWO_CALLS[0], half_a_character, *TWO_CALLS[1:], finished("tool_calls")]]
    for chunk in data_of(post(server, "chat/completions", messages=HELLO, stream=True)):
        ChatCompletionChunk.model_validate(chunk)
    response = post(server, "responses", input="Hello", stream=True)
    events = [TypeAdapter(ResponseStreamEvent).validate_python(event) for event in data_of(response)]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert [line[7:] for line in response.text.splitlines() if line.startswith("event: ")] == [e.type for e in events]
    assert events[2].item.content == []  # an item is announced empty
    assert events[-1].response.output[1].content[0].logprobs[0].bytes == [0xE4]


def test_a_responses_output_can_be_sent_back_with_the_results(server):
    server.scripts.append([Accepted(), *TWO_CALLS, finished("tool_calls")])
    tools = [{"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": True}]
    first = server.client.responses.create(model="scripted", input=HELLO, tools=tools, include=[], store=True)
    results = [{"type": "function_call_output", "call_id": name, "output": "Sun"} for name in "ab"]
    server.client.responses.create(
        model="scripted",
        input=[*HELLO, *first.output, *results],
        tools=tools,
        tool_choice={"type": "function", "name": "weather"},
        text={"format": {"type": "json_schema", "name": "n", "schema": SCHEMA}},
    )
    request = server.requests[1]
    calls = (ToolCall("weather", '{"city": "Rome"}', "a"), ToolCall("weather", '{"city": "Oslo"}', "b"))
    assert request.messages == (
        Turn("user", "Hello"),
        Turn("assistant", "Let me look.", "Two cities.", calls),
        *(Turn("tool", "Sun", tool_call_id=name) for name in "ab"),
    )
    assert request.tools == (Tool("weather", parameters={"type": "object"}),)
    assert (request.required_tool, request.format) == ("weather", ReplyFormat(schema=SCHEMA))


@pytest.mark.parametrize(
    ("route", "body", "said"),
    [
        ("responses", {"input": "Hi", "previous_response_id": "resp_1"}, "send the whole conversation"),
        ("responses", {"input": [{"type": "web_search_call"}]}, "function_call_output"),
        ("responses", {"input": [{"content": "Hi"}]}, "roles"),
        ("responses", {"input": [{"role": "user", "content": [5]}]}, "not text"),
        ("responses", {"input": []}, "empty"),
        ("completions", {"prompt": []}, "one text"),
        ("completions", {"prompt": [1, 2]}, "not token ids"),
        ("responses", {"input": "Hi", "tools": ["\ud800"]}, "not a function"),
        ("responses", {"input": "Hi", "tools": [{"\ud800": 1}]}, "not a function"),
        ("completions", {"prompt": ["a"] * 11, "n": 3}, "32 replies"),
        ("completions", {"prompt": "a", "tools": [{}]}, "/v1/chat/completions"),
        ("chat/completions", {"messages": HELLO, "n": 10**12}, "32 replies"),
        ("chat/completions", {"messages": HELLO, "tool_choice": "required"}, "tool"),
    ],
)
def test_a_refusal_says_what_would_work(server, route, body, said):
    response = post(server, route, **body)
    assert (response.status_code, server.requests) == (400, [])
    assert said in response.json()["error"]["message"]


def test_an_error_names_the_option_as_the_request_spells_it(server):
    assert post(server, "chat/completions", messages=HELLO, stop=5).json()["error"]["param"] == "stop"


def test_a_stored_reply_from_parse_and_an_empty_part_can_be_sent_back(server):
    stored = {"role": "assistant", "content": "7", "parsed": 7, "refusal": None, "tool_calls": None}
    post(server, "chat/completions", messages=[{"role": "user", "content": [{"type": "text"}]}, stored])
    assert server.requests[0].messages == (Turn("user", ""), Turn("assistant", "7"))


def test_half_of_a_surrogate_pair_is_not_repeated_in_a_response(server):
    assert post(server, "responses", input="Hi", instructions="a\ud800").json()["instructions"].startswith("a")


def test_one_refused_reply_refuses_the_request_and_cancels_the_others(server):
    server.scripts += [[Accepted()], [QueueFullError("Full.")], [Accepted()]]
    assert post(server, "chat/completions", messages=HELLO, n=3, stream=True).status_code == 429
    assert len(server.cancelled) == 2


def test_a_failure_in_a_streamed_response_is_raised_by_the_client(server):
    server.scripts.append([Accepted(), Text("So far"), EngineUnavailableError("The engine died.")])
    with pytest.raises(openai.APIError, match="The engine died"):
        list(server.client.responses.create(model="scripted", input="Hi", stream=True))


@pytest.mark.parametrize(("method", "path"), [("POST", "/v1/audio/speech"), ("GET", "/v1/responses/r"), ("GET", "/v1")])
def test_an_unknown_path_gets_openais_error_with_the_routes(server, method, path):
    response = httpx.request(method, server.url + path)
    assert response.status_code == 404
    assert "/v1/chat/completions" in response.json()["error"]["message"]


def test_a_response_is_continued_by_its_id(server):
    server.scripts = [(Accepted(), *TWO_CALLS, finished("tool_calls"))]
    first = server.client.responses.create(model="", input="Hello", instructions="Be brief.")
    results = [{"type": "function_call_output", "call_id": name, "output": "Sun"} for name in "ab"]
    with server.client.responses.stream(model="", input=results, previous_response_id=first.id) as stream:
        second = stream.get_final_response()
    server.client.responses.create(model="", input="Thanks", previous_response_id=second.id)
    sent_whole = [*HELLO, *(item.to_dict() for item in first.output), *results, second.output[0].to_dict()]
    post(server, "responses", input=[*sent_whole, {"role": "user", "content": "Thanks"}])
    assert server.requests[2].messages == server.requests[3].messages
    assert [turn.role for turn in server.requests[2].messages] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
        "user",
    ]
    assert second.previous_response_id == first.id


def test_an_item_is_named_by_its_id_as_the_vercel_sdk_does(server):
    (item,) = post(server, "responses", input=HELLO).json()["output"]
    reference = {"type": "item_reference", "id": item["id"]}
    assert post(server, "responses", input=[*HELLO, reference, *HELLO]).status_code == 200
    assert server.requests[1].messages == (Turn("user", "Hello"), Turn("assistant", "Hi"), Turn("user", "Hello"))
    assert "twice" in post(server, "responses", input=[reference] * 2).json()["error"]["message"]


def test_only_the_servers_own_ids_reach_what_was_stored(server):
    unstored = post(server, "responses", input="Hello", store=False).json()
    stored = post(server, "responses", input=[{"id": "msg_1", "role": "user", "content": "My secret"}]).json()
    assert (unstored["store"], stored["store"]) == (False, True)
    for key in ("msg_1", unstored["output"][0]["id"], stored["id"], stored["output"][0]["id"][:-1], None, []):
        assert post(server, "responses", input=[{"type": "item_reference", "id": key}]).status_code == 400
    for key in (unstored["id"], stored["output"][0]["id"]):
        assert post(server, "responses", input="Hi", previous_response_id=key).status_code == 400
    post(server, "responses", input=[stored["output"][0] | {"content": "Forged"}])
    post(server, "responses", input=[{"id": stored["output"][0]["id"]}])
    assert server.requests[-1].messages == (Turn("assistant", "Hi"),)


def test_the_least_recently_used_responses_are_forgotten(monkeypatch):
    monkeypatch.setattr(memory, "CONVERSATION_BYTES", 4000)
    kept, asked = memory.ResponseMemory(), [{"role": "user", "content": "a" * 1000}]
    for key in "abcd":
        assert kept.keep(asked, {"id": key, "output": []})
        assert kept.conversation("a", []) == asked
    assert not kept.keep(asked * 2, {"id": "e", "output": []})
    assert kept.conversation("c", []) == asked
    for key in "be":
        with pytest.raises(InvalidRequestError, match="only recent"):
            kept.conversation(key, [])


def test_hints_and_hosted_tools_change_nothing(server):
    hints = {"text": {"verbosity": "low"}, "prompt_cache_retention": "24h", "client_metadata": {"a": "b"}}
    hosted = [{"type": "web_search"}, {"type": "custom", "name": "patch"}]
    assert post(server, "responses", input="Hi", tools=hosted, **hints).status_code == 200
    post(server, "responses", input="Hi")
    assert server.requests[0] == server.requests[1]
    for choice in ("required", {"type": "web_search"}):
        assert post(server, "responses", input="Hi", tools=hosted, tool_choice=choice).status_code == 400


def test_functions_of_one_name_are_told_apart_by_their_namespaces(server):
    find = {"type": "function", "name": "find"}
    tools = [{"type": "namespace", "name": name, "description": "", "tools": [find]} for name in ("mail", "maps")]
    server.scripts = [(Accepted(), CallPart(0, "{}", "maps__find", "a"), finished("tool_calls"))]
    (call,) = server.client.responses.create(model="", input="Hello", tools=tools).output
    assert (call.namespace, call.name) == ("maps", "find")
    post(server, "responses", input=[*HELLO, call.to_dict()], tools=tools)
    assert [tool.name for tool in server.requests[1].tools] == ["mail__find", "maps__find"]
    assert server.requests[1].messages[1].tool_calls[0].name == "maps__find"
