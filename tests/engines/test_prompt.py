import pytest

from tests.engines.scripted_engine import ByteVocabulary
from workbench.engines.contract import ContextOverflowError
from workbench.engines.llamacpp.backend import GgufVocabulary
from workbench.engines.worker.prompt import build_prompt, count_tokens
from workbench.llama.model import Model
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, InvalidRequestError
from workbench.prompts.templates import ChatTemplate

HELLO = ChatRequest(messages=(Turn("user", "Hello"),))


def long_chat(turns):
    pairs = [(Turn("user", f"question {n:03}"), Turn("assistant", f"answer {n:03}")) for n in range(turns)]
    return (Turn("system", "Be brief."), *(turn for pair in pairs for turn in pair), Turn("user", "last"))


@pytest.mark.parametrize("context", [60, 200, 1000, 3000])
def test_old_turns_go_whole_and_the_system_prompt_stays(context):
    messages = long_chat(100)
    prompt = build_prompt(ChatRequest(messages=messages, drop_old_turns=True), ByteVocabulary(), context)
    text = bytes(prompt.ids).decode()
    assert text.startswith("[system]Be brief.\0[user]")
    assert text.endswith("[user]last\0[assistant]")
    assert text.count("\0") == len(messages) - prompt.dropped_messages
    assert context * 0.4 < len(text) <= context * 0.75


def test_the_cut_stays_put_for_several_turns_so_that_the_cache_serves_them():
    requests = [ChatRequest(messages=long_chat(turns), drop_old_turns=True) for turns in range(100, 116)]
    assert len({build_prompt(request, ByteVocabulary(), 2400).dropped_messages for request in requests}) <= 3


@pytest.mark.parametrize("size", [100, 1_000_000])
def test_a_last_turn_past_the_context_is_refused_by_name(size):
    request = ChatRequest(messages=(*long_chat(2)[:-1], Turn("user", "x" * size)), drop_old_turns=True)
    with pytest.raises(ContextOverflowError, match="context of 100"):
        build_prompt(request, ByteVocabulary(), 100)


@pytest.mark.parametrize("template", ["{{ bos_token }}{{ messages[0].content }}", "{{ messages[0].content }}"])
@pytest.mark.parametrize("name", ["llama-spm", "llama-bpe"])
def test_there_is_exactly_one_bos_whether_or_not_the_template_writes_it(llama_source, name, template):
    model = Model(llama_source / "models" / f"ggml-vocab-{name}.gguf", vocabulary_only=True)
    vocabulary = GgufVocabulary(model)
    vocabulary.template = ChatTemplate(template, {"bos_token": model.token_text(model.bos_id)})
    ids = build_prompt(HELLO, vocabulary, 100).ids
    assert (ids[0], ids.count(model.bos_id)) == (model.bos_id, 1)


def test_a_model_that_wants_no_bos_gets_none(llama_source):
    vocabulary = GgufVocabulary(Model(llama_source / "models" / "ggml-vocab-qwen2.gguf", vocabulary_only=True))
    assert build_prompt(ChatRequest(prompt="Hello, world!"), vocabulary, 100).ids == [9707, 11, 1879, 0]


def test_a_model_with_no_template_says_so():
    vocabulary = ByteVocabulary()
    vocabulary.template = None
    with pytest.raises(InvalidRequestError, match="no chat template"):
        build_prompt(HELLO, vocabulary, 100)


class CountingVocabulary(ByteVocabulary):
    given = 0

    def encode_prompt(self, text):
        self.given += len(text)
        return super().encode_prompt(text)


@pytest.mark.parametrize("drop_old_turns", [False, True])
def test_a_prompt_far_past_the_context_is_refused_without_tokenizing_it_all(drop_old_turns):
    vocabulary, turns = CountingVocabulary(), (Turn("user", "a"), Turn("assistant", "b"), Turn("user", "x" * 60_000))
    with pytest.raises(ContextOverflowError, match="far past"):
        build_prompt(ChatRequest(messages=turns, drop_old_turns=drop_old_turns), vocabulary, 1000)
    with pytest.raises(ContextOverflowError, match="far past"):
        count_tokens(turns, vocabulary, 1000)
    assert vocabulary.given < 60_000
