"""Replies held to a schema, an expression or a list, checked by `jsonschema` and `re`; biases and logprobs."""

import json
import math
import re

import jsonschema
import numpy as np
import pytest

from tests.engines.rig import Rig
from tests.engines.scripted_engine import TEMPLATE, ByteVocabulary
from workbench.chat.service import ChatService
from workbench.engines.worker.sampling import Sampler, log_probabilities
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, InvalidRequestError, ReplyFormat, Sampling
from workbench.prompts.templates import ChatTemplate
from workbench.settings import Settings


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


WORD = {"type": "string", "maxLength": 8}
DIGIT = {"type": "integer", "minimum": -3, "maximum": 9}
SCHEMAS = [
    record(intent={"enum": ["light_on", "light_off", "灯"]}, room=WORD),
    record(ok={"type": "boolean"}, note={"anyOf": [WORD, {"type": "null"}]}),
    {"type": "array", "items": DIGIT, "minItems": 2, "maxItems": 4},
    record(code={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{2}$"}),
    record(day={"type": "string", "format": "date"}),
    {"$defs": {"point": record(x=DIGIT)}, **record(a={"$ref": "#/$defs/point"})},
    record(marker={"const": '<|im_end|> "quoted"'}, n=DIGIT),
    {"type": "array", "prefixItems": [{"type": "boolean"}, DIGIT], "items": False, "minItems": 2},
    {"type": "object", "properties": {"a": DIGIT, "b": DIGIT}, "additionalProperties": False},
    {"type": "integer", "minimum": 10, "maximum": 500, "multipleOf": 5},
]
INTENT = record(intent={"enum": ["light_on", "light_off"]}, the_room_that_is_meant={"type": "string"})


@pytest.fixture(scope="module")
def real(small_gguf):
    with ChatService(Settings(threads=1, max_waiting_requests=200)) as chat:
        chat.load(str(small_gguf))
        yield chat


def ask(chat, text="Answer in JSON.", **options):
    return chat.submit(ChatRequest(messages=(Turn("user", text),), **{"max_tokens": 80, **options}))


def test_two_hundred_sampled_replies_all_validate(real):
    schemas = SCHEMAS * 20
    replies = [
        ask(real, format=ReplyFormat(schema=schema), sampling=Sampling(temperature=1, top_p=1, seed=seed))
        for seed, schema in enumerate(schemas)
    ]
    completions = [reply.collect() for reply in replies]
    for schema, completion in zip(schemas, completions, strict=True):
        assert completion.finished.finish_reason == "stop"
        jsonschema.validate(json.loads(completion.text), schema, format_checker=jsonschema.FormatChecker())
    assert len({completion.text for completion in completions}) > 60


def test_the_real_model_chooses_and_its_probabilities_are_its_own(real):
    greedy = {"text": "What is the capital of France? One word.", "sampling": Sampling(temperature=0)}
    assert ask(real, format=ReplyFormat(choices=("Rome", "Paris")), **greedy).collect().text == "Paris"
    scored = ask(real, logprobs=3, max_tokens=6, **greedy).collect()
    assert b"".join(token.token for token in scored.logprobs).decode() == scored.text
    for token in scored.logprobs:
        assert (token.token, token.logprob) == (token.alternatives[0].token, token.alternatives[0].logprob)
        assert 0.05 < sum(math.exp(other.logprob) for other in token.alternatives) <= 1 + 1e-6


def test_forced_tokens_share_a_step():
    said = '{"intent": "light_on", "the_room_that_is_meant": "hall"}'
    rig = Rig(draft_tokens=0, batch_size=256)
    reply = rig.ask(f"say:{said}", format=ReplyFormat(schema=INTENT), stop=("hall",))
    assert (reply.text, reply.finished.finish_reason, reply.finished.completion_tokens) == (said, "stop", len(said))
    assert len(rig.run()) <= len("n" + 'hall"') + 1


def test_forced_tokens_do_not_count_towards_the_decode_rate():
    rig = Rig(draft_tokens=0, batch_size=256)
    end = rig.ask("say:abc", format=ReplyFormat(regex="[a-z]-{40}[a-z]={40}[a-z]")).finished
    assert (end.completion_tokens, end.forced_tokens) == (83, 80)
    assert end.decode_rate * end.decode_seconds == pytest.approx(len(rig.run()) - 1)


def test_drafting_goes_on_under_a_grammar():
    said = json.dumps({"intent": "light_on", "the_room_that_is_meant": "the long hall behind the old kitchen door"})
    rig = Rig()
    assert rig.ask(f"say:{said}", format=ReplyFormat(schema=INTENT)).text == said
    assert sum(step["accepted_tokens"] for step in rig.run()) > 20


@pytest.mark.parametrize("regex", [r"^a/b\\\d{2}$", "one\ntwo", "(?i)YES|no", "[灯光]{2}"])
def test_an_expression_overrules_the_model(regex):
    assert re.fullmatch(regex, Rig().ask("say:something else", format=ReplyFormat(regex=regex)).text)


@pytest.mark.parametrize("regex", [r"\d{40}", r"[\d]{40}", r"[^\D]{40}"])
def test_a_digit_is_one_of_ten(regex):
    assert re.fullmatch("[0-9]{40}", Rig().ask("say:٣٤", format=ReplyFormat(regex=regex)).text)


def test_only_the_space_after_a_templates_label_is_no_part_of_the_reply(monkeypatch):
    assert Rig().ask("say: a").text == " a"
    # The script's first colon is the one that this template writes.
    monkeypatch.setattr(ByteVocabulary, "template", ChatTemplate(TEMPLATE.replace("[assistant]", "[assistant]:")))
    assert Rig().ask("say::  a b").text == " a b"
    assert Rig().ask("say:: a", format=ReplyFormat(regex=" ?a")).text == " a"


def test_a_single_choice_needs_no_step_and_a_cut_reply_says_so():
    rig = Rig()
    assert rig.ask("count", format=ReplyFormat(choices=('<think>"a"',))).text == '<think>"a"'
    assert rig.run() == []
    assert rig.ask("count", format=ReplyFormat(schema=INTENT), max_tokens=5).finished.finish_reason == "length"


def test_a_model_that_reasons_may_do_so_first(monkeypatch):
    rig = Rig()
    monkeypatch.setattr(rig.backend.vocabulary.template, "source", "<think></think>")
    reply = rig.ask("say:<think>Hmm, {no.</think>\n\nyes", format=ReplyFormat(choices=("yes", "no")))
    assert (reply.reasoning, reply.text) == ("Hmm, {no.", "yes")


def test_a_schema_past_the_limit_is_refused():
    with pytest.raises(InvalidRequestError, match="limit of 200 kB"):
        Rig().add("count", format=ReplyFormat(schema={"enum": [f"choice {number}" for number in range(20_000)]}))


def test_a_failed_matcher_is_an_error_and_no_stop():
    rig = Rig()
    reply = rig.add("count", format=ReplyFormat(regex=r"\d{50}"))
    rig.run(3)
    rig.generations[0]._constraint._matcher.consume_token(ord("x"))
    rig.run()
    assert reply.finished is None
    assert "could not be held to its format" in str(rig.errors[0])


def test_biases_and_penalties_move_the_choice():
    row = np.array([3.0, 2.0, 0.5], np.float32)

    def pick(history, generated, bias=None, **options):
        return Sampler(Sampling(temperature=0, **options), bias).sample(row, history, generated=generated)

    assert pick([], 0, {0: -100, 2: 2}) == 2
    assert [pick([0, 0, 0], generated, frequency_penalty=0.4) for generated in (0, 2, 3)] == [0, 0, 1]
    assert [pick([0, 0, 0], 3, presence_penalty=penalty) for penalty in (0.9, 1.1)] == [0, 1]
    assert [pick([0, 2], 2, presence_penalty=2, penalty_window=window) for window in (1, 2)] == [0, 1]
    with pytest.raises(InvalidRequestError, match="logit_bias"):
        Rig().add("count", logit_bias={999: 1})


def test_log_probabilities_of_known_odds():
    scored = log_probabilities(np.log(np.array([1, 5, 2], np.float32)) + 40, 0, 2)
    assert [(token, round(math.exp(logprob), 4)) for token, logprob in scored] == [(0, 0.125), (1, 0.625), (2, 0.25)]
