"""Each kind of tokenizer, trained small, must split text in llama.cpp as it does in its own library."""

import pytest
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, processors, trainers

from tests.convert.tiny import PASSAGE, TEMPLATE, edit_json
from workbench.convert.cache import cached_gguf
from workbench.errors import WorkbenchError
from workbench.llama.model import Model

pytestmark = pytest.mark.slow

TRAINING = [PASSAGE, "12345 2020 333333 We'VE I'LL (a) --b\n\n" * 40]


@pytest.fixture
def texts(llama_source):
    """llama.cpp's own awkward cases."""
    cases = (llama_source / "models/ggml-vocab-gpt-2.gguf.inp").read_text().split("\n__ggml_vocab_test__\n")
    return [*filter(None, cases), *TRAINING]


def splitter(name):
    import transformers
    from transformers.convert_slow_tokenizer import TikTokenConverter

    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if name == "qwen2":
        return transformers.Qwen2Tokenizer().backend_tokenizer.pre_tokenizer
    if name == "llama-bpe":
        split = pre_tokenizers.Split(Regex(TikTokenConverter().pattern), "isolated")
        return pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])
    return words if name == "gpt-2" else pre_tokenizers.Sequence([pre_tokenizers.Digits(True), words])


def converted(folder, settings):
    return Model(cached_gguf(folder, settings.cache, name="tiny"), vocabulary_only=True)


@pytest.mark.parametrize("name", ["gpt-2", "smollm", "qwen2", "llama-bpe"])
def test_byte_level_bpe(name, tiny, settings, texts):
    tokenizer = Tokenizer(models.BPE(ignore_merges=name == "llama-bpe"))
    tokenizer.pre_tokenizer = splitter(name)
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": ["<|start|>", "<|end|>"]}
    tokenizer.train_from_iterator(TRAINING, trainers.BpeTrainer(vocab_size=500, show_progress=False, **options))
    tokenizer.add_tokens(["<think>"])
    if name == "llama-bpe":
        tokenizer.post_processor = processors.TemplateProcessing("<|start|> $A", special_tokens=[("<|start|>", 0)])
    tokenizer.save(str(tiny / "tokenizer.json"))
    model = converted(tiny, settings)
    assert model.metadata("tokenizer.ggml.pre") == name
    for text in [*texts, "a<think>b<|end|>"]:
        assert model.encode(text, add_special=True) == tokenizer.encode(text).ids, text
    assert model.piece(tokenizer.token_to_id("<think>"), special=False) == b"<think>"


def test_sentencepiece_bpe(tiny, settings, texts, tmp_path):
    import sentencepiece
    import transformers
    from transformers.convert_slow_tokenizer import generate_merges

    options = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PASSAGE.splitlines()),
        model_prefix=tmp_path / "tokenizer",
        vocab_size=500,
        remove_extra_whitespaces=False,
        **options,
    )
    expected = sentencepiece.SentencePieceProcessor(str(tmp_path / "tokenizer.model"))
    ids = {expected.id_to_piece(index): index for index in range(len(expected))}
    merges = generate_merges(ids, [(piece, expected.get_score(index)) for piece, index in ids.items()])
    transformers.LlamaTokenizer(vocab=ids, merges=merges, add_bos_token=True).save_pretrained(tiny)
    model = converted(tiny, settings)
    for text in texts:
        assert model.encode(text, add_special=True) == expected.encode(text, add_bos=True), text


def test_every_configured_end_id_ends_a_reply(tiny, settings):
    edit_json(tiny / "generation_config.json", eos_token_id=[1, 300, 301])
    assert converted(tiny, settings).end_ids == {1, 300, 301}


def test_a_template_file_wins_over_the_config(tiny, settings):
    assert converted(tiny, settings).chat_template == TEMPLATE
    (tiny / "chat_template.jinja").write_text("{{ messages }}")
    assert converted(tiny, settings).chat_template == "{{ messages }}"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model": {"type": "Unigram"}}, "tokenizer of the kind Unigram.*'torch' extra"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, r"splits text this way \(Whitespace\)"),
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ({"added_tokens": [{"id": 900, "content": "x"}]}, "901 tokens and the model only 512"),
        ({"model": {"type": "BPE"}}, "damaged"),
    ],
)
def test_other_tokenizers_are_refused_by_name(changes, words, tiny, settings, no_torch):
    edit_json(tiny / "tokenizer.json", **changes)
    with pytest.raises(WorkbenchError, match=words):
        converted(tiny, settings)
