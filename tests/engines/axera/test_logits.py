"""The driver, on the double, against transformers. Logits are compared, because matching tokens hide bugs."""

from functools import cache

import pytest

from tests.engines.axera.builds import GROUPS, double_installed, edit_json, write_build, write_tokenizer
from tests.engines.axera.comparing import (
    CONTEXT,
    RANDOM_BOUND,
    SMOLLM_BOUND,
    TOKENS,
    load,
    oracle,
    prefill,
    worst_error,
)
from tests.support import ROOT
from workbench.engines.axera import driver

pytestmark = pytest.mark.slow

FAMILIES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {"head_dim": 32},
    "gemma3_text": {
        "head_dim": 32,
        "query_pre_attn_scalar": 24,
        "sliding_window": 40,
        "layer_types": ["sliding_attention", "full_attention"],
    },
}


@pytest.fixture(scope="module", autouse=True)
def double():
    with double_installed():
        yield


@pytest.fixture(scope="module")
def random_model(tmp_path_factory):
    """A family's checkpoint folder, and transformers' float32 logits for any tokens."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    @cache
    def make(family):
        sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
        config = AutoConfig.for_model(
            family, num_hidden_layers=2, vocab_size=512, initializer_range=0.15, **sizes, **FAMILIES[family]
        )
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config)
        for weights in model.parameters():
            # Norms and biases start as constants, which would hide their being left out.
            weights.data = (weights.data + (weights.ndim == 1) * 0.1 * torch.randn_like(weights)).bfloat16().float()
        folder = write_tokenizer(tmp_path_factory.mktemp(family))
        model.save_pretrained(folder)
        return folder, oracle(model)

    return make


@pytest.mark.parametrize("layout", GROUPS)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_group_layout_and_prompt_length(family, layout, random_model, tmp_path):
    checkpoint, reference = random_model(family)
    backend = load(write_build(tmp_path, checkpoint, GROUPS[layout]))
    beyond_prefill = backend.capabilities.fast_prefill_limit + 3
    for prompt in (1, 127, 128, 129, 256, beyond_prefill):
        backend.keep(0, 0)
        prefill(backend, TOKENS[::-1][:128])  # leaves stale rows for the masks to hide
        assert worst_error(backend, reference, TOKENS, prompt) < RANDOM_BOUND, prompt


@pytest.mark.parametrize(
    "variant",
    [
        {"dummy_width": 32},
        {"suffixed": ["out"]},
        {"suffixed": ["in", "out"]},
        {"embeddings": "model.embed_tokens.weight.npy"},
        {"embeddings": "model.embed_tokens.weight.float32.bin"},
        {"embeddings": "tokens.bf16.bin"},
        {"layout": "flat"},
        {"groups": [(1, CONTEXT), (64, 0), (64, 64), (64, 192)]},
    ],
    ids=str,
)
def test_variants_of_a_build(variant, random_model, tmp_path):
    checkpoint, reference = random_model("llama")
    write_build(tmp_path, checkpoint, **variant)
    assert worst_error(load(tmp_path), reference, TOKENS, 200) < RANDOM_BOUND


def test_the_logits_are_picked_by_name_among_the_post_models_outputs(random_model, tmp_path):
    checkpoint, reference = random_model("llama")
    folder = write_build(tmp_path, checkpoint)
    edit_json(folder / "llama_post.axmodel", outputs={"output_norm": 64, "output": 512})
    assert worst_error(load(folder), reference, TOKENS, 20) < RANDOM_BOUND


@pytest.mark.parametrize("source", ["package", "tokenizer", "pattern"])
def test_an_axllm_package_gets_its_windows_from_wherever_they_are(source, random_model, tmp_path):
    checkpoint, reference = random_model("gemma3_text")
    folder, tokenizer = write_build(tmp_path / "model", checkpoint, layout="axllm"), write_tokenizer(tmp_path / "words")
    if source == "package":
        edit_json(folder / "config.json", sliding_window=40, layer_types=FAMILIES["gemma3_text"]["layer_types"])
    elif source == "pattern":
        (tokenizer / "config.json").write_text('{"sliding_window": 40, "sliding_window_pattern": 2}')
    backend = load(folder, tokenizer=str(checkpoint if source == "tokenizer" else tokenizer))
    assert worst_error(backend, reference, TOKENS, 200) < RANDOM_BOUND


@pytest.mark.parametrize("layout", ["dense", "sparse", "one prefill", "several decodes"])
@pytest.mark.parametrize("family", ["llama", "gemma3_text"])
def test_appending_repeating_editing_and_filling_the_context(family, layout, random_model, tmp_path):
    checkpoint, reference = random_model(family)
    backend = load(write_build(tmp_path, checkpoint, GROUPS[layout]))
    edited = TOKENS[:37] + TOKENS[:36:-1]
    assert worst_error(backend, reference, TOKENS, 50) < RANDOM_BOUND
    assert worst_error(backend, reference, TOKENS, 300, kept=54) < RANDOM_BOUND
    assert worst_error(backend, reference, TOKENS, 300, kept=299) < RANDOM_BOUND
    assert worst_error(backend, reference, edited, 140, kept=37) < RANDOM_BOUND
    assert worst_error(backend, reference, edited, CONTEXT - 4, kept=144) < RANDOM_BOUND


@pytest.mark.parametrize(
    ("layout", "held", "prompt", "steps"),
    [
        ("dense", 0, 256, [128, 128]),
        ("sparse", 0, 386, [128, 128, 128, 1, 1]),
        ("dense", 200, 384, [128, 56]),
        ("one prefill", 5, 100, [95]),
        ("no prefill", 0, 3, [1, 1, 1]),
    ],
)
def test_tokens_go_in_one_at_a_time_only_past_the_prefill_limit(layout, held, prompt, steps, random_llama, tmp_path):
    backend = load(write_build(tmp_path, random_llama, GROUPS[layout]))
    if held:
        prefill(backend, TOKENS[:held])
    assert prefill(backend, TOKENS[:prompt], held)[1] == steps


def plant(monkeypatch, bug):
    write_mask, write_indices = driver.write_mask, driver.write_indices

    def wrong_mask(mask, cached, position, count, window):
        write_mask(mask, cached, position, count, window and window + (bug == "window one wider"))
        if bug == "last column closed" and count == 1:
            mask[0, 0, -1] = -65536
        if bug == "newest cached token hidden" and position:
            mask[0, :, position - 1] = -65536
        if bug == "one stale row seen" and position < cached:
            mask[0, :, position] = 0
        if bug == "next token seen":
            mask[0, range(count - 1), range(cached + 1, cached + count)] = 0

    def wrong_indices(indices, position, count):
        shifted = bug == ("decode index one ahead" if count == 1 else "prefill index one ahead") and position > 0
        write_indices(indices, position + shifted, count)

    monkeypatch.setattr(driver, "write_mask", wrong_mask)
    monkeypatch.setattr(driver, "write_indices", wrong_indices)


@pytest.mark.parametrize(
    "bug",
    [
        "decode index one ahead",
        "prefill index one ahead",
        "last column closed",
        "newest cached token hidden",
        "one stale row seen",
        "next token seen",
        "window one wider",
    ],
)
def test_the_comparison_fails_when_a_mask_or_index_is_off_by_one(bug, random_model, tmp_path, monkeypatch):
    checkpoint, reference = random_model("gemma3_text" if "window" in bug else "llama")
    backend = load(write_build(tmp_path, checkpoint))
    plant(monkeypatch, bug)
    assert max(worst_error(backend, reference, TOKENS, prompt) for prompt in (3, 130)) > 2 * RANDOM_BOUND


@pytest.fixture(scope="module")
def smollm(small_checkpoint):
    """Real text's tokens, and transformers' logits."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    # The first word matters: at position 0, rounding to bfloat16 between layers moves transformers' own logits by
    # 0.07 after "A", and by 0.25 after "Permission".
    text = "A small board can run a language model. " + (ROOT / "LICENSE").read_text() * 2
    tokens = AutoTokenizer.from_pretrained(small_checkpoint).encode(text)
    return tokens[:263], oracle(AutoModelForCausalLM.from_pretrained(small_checkpoint, dtype=torch.float32))


def test_smollm2_fills_and_reuses_its_cache_and_shows_a_planted_bug(smollm, small_checkpoint, tmp_path, monkeypatch):
    """The tiny models cover every layout and length. Real weights show that rounding does not build up."""
    tokens, reference = smollm
    backend = load(write_build(tmp_path, small_checkpoint, [(1, 130), (128, 0), (128, 128), (1, 263)]))
    edited = tokens[:12] + tokens[100:120]
    assert worst_error(backend, reference, tokens, 1) < SMOLLM_BOUND
    assert worst_error(backend, reference, tokens, 128) < SMOLLM_BOUND  # goes on from one decode group to the next
    assert worst_error(backend, reference, tokens, 259, kept=132) < SMOLLM_BOUND  # to the end of the context
    assert worst_error(backend, reference, edited, 28, kept=12) < SMOLLM_BOUND
    plant(monkeypatch, "last column closed")
    assert worst_error(backend, reference, edited, 24, kept=23) > SMOLLM_BOUND
