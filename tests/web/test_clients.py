"""Applications' own client libraries against the routes, with a real model behind them."""

import copy
import json
import math
import os
import re
import socket
from functools import partial
from typing import Literal

import httpx
import openai
import pytest
from pydantic import BaseModel, Field

from tests.support import SMALL_MODEL, wait_until
from tests.web import home_assistant

pytestmark = pytest.mark.slow

QUESTION = "What is the weather in Paris?"
GREEDY = {"model": SMALL_MODEL, "temperature": 0}
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "The weather in a city.", "parameters": CITY}
CLOCK = {"name": "get_time", "description": "The time in a city.", "parameters": CITY}


class Place(BaseModel):
    city: Literal["Paris", "Rome"]


class Intent(BaseModel):
    """What the user wants."""

    action: Literal["weather", "music"]
    place: Place
    days: int | None = Field(ge=0, le=9)


def user(text):
    return [{"role": "user", "content": text}]


@pytest.fixture(scope="module")
def server(serve, small_gguf):
    with serve(tabs=[], model=SMALL_MODEL, context=2048) as running:
        wait_until(lambda: httpx.get(f"{running.url}/health").status_code == 200)
        yield running


@pytest.fixture(autouse=True)
def only_our_server(server, monkeypatch):
    """These libraries can send traces and download tokenizers. A try is stopped here, and fails the test."""
    for name in [name for name in os.environ if re.match(r"LANG(CHAIN|SMITH)_|LOGFIRE_|OPENAI_|\w+_PROXY", name, re.I)]:
        monkeypatch.delenv(name)
    look_up, elsewhere = socket.getaddrinfo, []

    def only_ours(host, port, *rest, **options):
        if f"http://{os.fsdecode(host)}:{port}" != server.url:
            elsewhere.append(host)
            raise OSError("not the test's server")
        return look_up(host, port, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_ours)
    yield
    assert elsewhere == []


@pytest.fixture
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def test_parse_gives_the_callers_own_type(client):
    answer = client.chat.completions.parse(messages=user(QUESTION), response_format=Intent, **GREEDY)
    assert isinstance(answer.choices[0].message.parsed, Intent)
    assert isinstance(client.responses.parse(input=QUESTION, text_format=Intent, **GREEDY).output_parsed, Intent)


def test_a_schema_that_cannot_be_enforced_is_refused_by_its_keyword(client):
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "list"}}}
    with pytest.raises(openai.BadRequestError, match="type is unknown"):
        client.chat.completions.create(messages=user("Hi"), response_format=form, stream=True, **GREEDY)


def test_a_streamed_call_is_the_whole_one_and_its_result_goes_back(client):
    tools = [{"type": "function", "function": function} for function in (WEATHER, CLOCK)]
    named = {"tools": tools, "tool_choice": {"type": "function", "function": {"name": "get_time"}}, **GREEDY}
    options = {"messages": user(QUESTION), "parallel_tool_calls": False, **named}
    whole = client.chat.completions.create(**options)
    with client.chat.completions.stream(**options) as stream:
        (streamed,) = stream.get_final_completion().choices
    for choice in (whole.choices[0], streamed):
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_time")
        assert json.loads(call.function.arguments) == {"city": "Paris"}
    result = {"role": "tool", "tool_call_id": call.id, "content": "It is 11:42."}
    after = client.chat.completions.create(
        messages=[*user(QUESTION), streamed.message, result], tools=tools, tool_choice="none", max_tokens=4, **GREEDY
    )
    assert after.choices[0].message.content


def test_logprobs_spell_the_reply_and_agree_on_both_routes(client):
    options = {"messages": user("What is the capital of France?"), "max_tokens": 6, "logprobs": True, **GREEDY}
    (whole,) = client.chat.completions.create(top_logprobs=3, **options).choices
    chunks = [chunk.choices[0] for chunk in client.chat.completions.create(stream=True, **options)]
    tokens = whole.logprobs.content
    assert bytes(byte for token in tokens for byte in token.bytes).decode() == whole.message.content
    assert [(len(token.top_logprobs), token.top_logprobs[0].token) for token in tokens] == [
        (3, t.token) for t in tokens
    ]
    assert all(sum(math.exp(other.logprob) for other in token.top_logprobs) <= 1.001 for token in tokens)
    assert [token.token for chunk in chunks if chunk.logprobs for token in chunk.logprobs.content] == [
        token.token for token in tokens
    ]


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_list_of_prompts_with_the_older_logprobs(client):
    prompts = ["one, two, three,", "Monday, Tuesday,"]
    answer = client.completions.create(prompt=prompts, n=2, max_tokens=3, logprobs=2, **GREEDY)
    assert [choice.text for choice in answer.choices] == 2 * [" four, five"] + 2 * [" Wednesday, Thursday"]
    scores = answer.choices[0].logprobs
    assert (scores.tokens, scores.text_offset) == ([" four", ",", " five"], [16, 21, 22])
    assert (len(scores.top_logprobs[0]), scores.top_logprobs[0][" four"]) == (2, scores.token_logprobs[0])
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (6 + 4, 12)


def test_n_replies_differ_and_a_seed_repeats_them_streamed(client):
    options = {"model": SMALL_MODEL, "messages": user("Invent a name."), "temperature": 2, "n": 3, "max_tokens": 4}
    whole = client.chat.completions.create(seed=1, top_p=1, **options)
    with client.chat.completions.stream(seed=1, top_p=1, stream_options={"include_usage": True}, **options) as stream:
        list(stream)
    texts = [choice.message.content for choice in whole.choices]
    assert len(set(texts)) == 3
    assert [choice.message.content for choice in stream.current_completion_snapshot.choices] == texts
    assert stream.current_completion_snapshot.usage.total_tokens == whole.usage.total_tokens


def test_logit_bias_changes_the_token(client, small_checkpoint):
    token = json.loads((small_checkpoint / "tokenizer.json").read_bytes())["model"]["vocab"]["Ġbanana"]
    answer = client.chat.completions.create(messages=user("Hi"), logit_bias={token: 100}, max_tokens=2, **GREEDY)
    assert answer.choices[0].message.content == " banana banana"


def test_a_response_is_the_chat_completion_whole_and_streamed(client):
    question, system = "What is the capital of France?", "Answer briefly."
    messages = [{"role": "system", "content": system}, *user(question)]
    chat = client.chat.completions.create(messages=messages, max_tokens=5, **GREEDY)
    options = {"instructions": system, "max_output_tokens": 5, **GREEDY}
    whole = client.responses.create(input=question, **options)
    with client.responses.stream(input=user([{"type": "input_text", "text": question}]), **options) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
    last = stream.get_final_response()
    assert whole.output_text == last.output_text == "".join(deltas) == chat.choices[0].message.content
    assert (last.status, last.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (whole.usage.input_tokens, whole.usage.output_tokens) == (chat.usage.prompt_tokens, 5)


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchains_structured_output(server, method):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0, max_tokens=200, **GREEDY)
    assert isinstance(model.with_structured_output(Intent, method=method).invoke(QUESTION), Intent)


@pytest.mark.parametrize("protocol", ["OpenAIChatModel", "OpenAIResponsesModel"])
def test_an_agent_calls_a_tool_and_then_gives_typed_output(server, protocol):
    from pydantic_ai import Agent
    from pydantic_ai.capabilities import PrepareOutputTools
    from pydantic_ai.models import openai as models
    from pydantic_ai.providers.openai import OpenAIProvider

    asked = []

    def while_unasked(context, tool):
        return None if asked else tool

    def once_asked(context, tools):
        return tools if asked else []

    # A model this small cannot plan, so each turn offers it only the step that is due.
    agent = Agent(
        getattr(models, protocol)(SMALL_MODEL, provider=OpenAIProvider(base_url=f"{server.url}/v1", api_key="none")),
        output_type=Intent,
        model_settings={"temperature": 0, "max_tokens": 200, "parallel_tool_calls": False},
        capabilities=[PrepareOutputTools(once_asked)],
    )

    @agent.tool_plain(prepare=while_unasked)
    def get_weather(city: Literal["Paris", "Rome"]) -> str:
        """The weather in a city."""
        asked.append(city)
        return "Sunny for 3 days."

    result = agent.run_sync(QUESTION)
    assert (asked, type(result.output)) == (["Paris"], Intent)


def test_home_assistants_requests_are_answered_in_chunks_that_it_reads_whole(server):
    """It drops whatever shares a chunk with `finish_reason`, and reads one call from each chunk."""
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="sk-0", max_retries=0) as client:
        create = partial(client.chat.completions.create, model=client.models.list().data[0].id)
        setup = create(messages=user(QUESTION), tools=[home_assistant.tool("test_function", "", {})], max_tokens=3)
        assert setup.choices[0].finish_reason == "length"
        options = home_assistant.OPTIONS | {"tools": home_assistant.TOOLS, "temperature": 0, "stream": True}
        # This model seldom calls by choice, and may never end a value that has no bound.
        bounded = copy.deepcopy(home_assistant.TIMER)
        for value in bounded["function"]["parameters"]["properties"].values():
            value |= {"maximum": 99, "maxLength": 4}
        timer = {"tools": [bounded], "tool_choice": "required", "parallel_tool_calls": False}
        messages = user("Set a timer for 5 minutes.")
        *chunks, last = (chunk.choices[0] for chunk in create(messages=messages, **options | timer))
        assert (last.finish_reason, last.delta.content, last.delta.tool_calls) == ("tool_calls", None, None)
        pieces = [piece for chunk in chunks for piece in (chunk.delta.tool_calls or ())[:1]]
        function = {"name": pieces[0].function.name, "arguments": "".join(one.function.arguments for one in pieces)}
        assert json.loads(function["arguments"]).keys() & {"hours", "minutes", "seconds"}
        call = {"id": pieces[0].id, "type": "function", "function": function}
        messages += [{"role": "assistant", "content": None, "tool_calls": [call]}]
        messages += [{"role": "tool", "tool_call_id": call["id"], "content": '{"response_type": "action_done"}'}]
        assert create(messages=messages, **options | {"stream": False, "max_tokens": 4}).usage.completion_tokens
