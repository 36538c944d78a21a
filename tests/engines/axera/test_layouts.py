"""Qwen3.5's recurrent layers and Gemma 4's shared caches and per-layer inputs, on the double, against transformers."""

import json
from functools import cache

import jsonschema
import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.engines.axera.builds import GROUPS, edit_json
from tests.engines.axera.comparing import (
    CONTEXT,
    RANDOM_BOUND,
    TOKENS,
    Conversation,
    distance,
    load,
    oracle,
    prefill,
    worst_error,
)
from tests.engines.axera.layouts import CONFIGS, ENCODER, write_package
from workbench.engines.axera import driver
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Tool, Turn
from workbench.prompts.request import ReplyFormat

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("double")]

QWEN, GEMMA = "qwen3_5", "gemma4_text"
SWITCH = {
    "type": "object",
    "properties": {"on": {"type": "boolean"}},
    "required": ["on"],
    "additionalProperties": False,
}
reference_of = cache(oracle)


@pytest.fixture
def package(tiny_layout, tmp_path):
    """The package's folder, and transformers' logits for any tokens."""

    def make(kind, *args, **options):
        checkpoint, model = tiny_layout(kind)
        return write_package(tmp_path, checkpoint, *args, **options), reference_of(model)

    return make


@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize("kind", [QWEN, GEMMA])
def test_every_group_layout_and_prompt_length(kind, groups, package):
    folder, reference = package(kind, GROUPS[groups])
    backend = load(folder)
    for prompt in (129, 1, 127, 128, backend.capabilities.fast_prefill_limit + 3):  # each over the last one's leavings
        assert worst_error(backend, reference, TOKENS, prompt) < RANDOM_BOUND, prompt


@pytest.mark.parametrize(
    "variant",
    [
        {"groups": [(1, 0), (128, 0)]},
        {"groups": [(1, 0), (128, 0), (128, 1)], "cold": True},
        {"state_type": "bfloat16"},
    ],
    ids=["one prefill group", "a first group that takes no state", "a bfloat16 state"],
)
def test_variants_of_a_recurrent_layer(variant, package):
    folder, reference = package(QWEN, recurrent=variant)
    assert worst_error(load(folder), reference, TOKENS, 300) < RANDOM_BOUND


def test_a_recurrent_model_goes_back_only_to_a_checkpoint(package):
    folder, reference = package(QWEN)
    backend, edited = load(folder), TOKENS[:37] + TOKENS[:36:-1]
    prefill(backend, TOKENS[:37])
    checkpoint = backend.checkpoint(0)
    assert worst_error(backend, reference, TOKENS, 300, kept=37) < RANDOM_BOUND
    assert backend.restore(0, checkpoint, 37)
    assert worst_error(backend, reference, edited, CONTEXT - 4, kept=37) < RANDOM_BOUND
    assert backend.keep(0, 200) == 0 and not backend.restore(0, checkpoint, 37)


@pytest.mark.parametrize(("held", "steps"), [(37, [128, 91, 128]), (381, [1, 1, 1])])
def test_a_recurrent_model_lines_its_last_slice_up_as_it_cannot_repeat_tokens(held, steps, package):
    backend = load(package(QWEN)[0])
    prefill(backend, TOKENS[:held])
    assert prefill(backend, TOKENS[:384], held)[1] == steps


@pytest.mark.parametrize("groups", ["dense", "sparse", "one prefill", "several decodes"])
def test_shared_caches_are_appended_to_edited_and_filled(groups, package):
    folder, reference = package(GEMMA, GROUPS[groups])
    backend, edited = load(folder), TOKENS[:37] + TOKENS[:36:-1]
    assert worst_error(backend, reference, TOKENS, 50) < RANDOM_BOUND
    assert worst_error(backend, reference, TOKENS, 300, kept=54) < RANDOM_BOUND
    assert worst_error(backend, reference, edited, 140, kept=37) < RANDOM_BOUND
    assert worst_error(backend, reference, edited, CONTEXT - 4, kept=144) < RANDOM_BOUND


@pytest.mark.parametrize("dtype", [np.float16, np.uint16])
def test_the_per_layer_table_as_npy(dtype, package):
    folder, reference = package(GEMMA)
    table = np.fromfile(folder / "per_layer.bfloat16.bin", bfloat16).reshape(512, -1)
    (folder / "per_layer.bfloat16.bin").unlink()
    np.save(
        folder / "embed_tokens_per_layer.weight.npy", table.view(dtype) if dtype is np.uint16 else table.astype(dtype)
    )
    assert worst_error(load(folder), reference, TOKENS, 20) < RANDOM_BOUND


def test_the_comparison_fails_when_padding_reaches_the_state(package, monkeypatch):
    folder, reference = package(QWEN)
    write = driver.write_padding_mask
    monkeypatch.setattr(driver, "write_padding_mask", lambda mask, count: write(mask, count + 1))
    assert worst_error(load(folder), reference, TOKENS, 20) > 2 * RANDOM_BOUND


def test_the_comparison_fails_when_an_old_state_is_kept(package):
    folder, reference = package(QWEN)
    backend = load(folder)
    prefill(backend, TOKENS[:37])
    prefill(backend, TOKENS[:36:-1][:40], 37)
    backend.restore(0, backend.checkpoint(0), 37)
    assert worst_error(backend, reference, TOKENS, 50, kept=37) > 2 * RANDOM_BOUND


def test_follow_ups_edits_and_retries_reuse_a_recurrent_cache(package):
    folder, reference = package(QWEN)
    system, question = Turn("system", "Be brief. " * 4), Turn("user", "x" * 60)
    chat = Conversation(load(folder))
    first = chat.ask(system, question)
    follow_up = (system, question, Turn("assistant", "Yes"), Turn("user", "More"))
    opening = len(f"_system\n{system.content}_\n_user\n")  # a token for each marker and each letter
    for turns, reused in (
        (follow_up, first.finished.prompt_tokens - 1),
        (follow_up, first.finished.prompt_tokens + len("Yes_\n_user\nMore_\n_assistant\n") - 1),
        ((system, Turn("user", "Other")), opening),
    ):
        reply = chat.ask(*turns)
        assert reply.finished.cached_tokens == reused
        assert distance(chat.logits, reference(chat.tokens)[len(chat.prompt.ids) - 1 :][:5]) < RANDOM_BOUND


@pytest.mark.parametrize("kind", CONFIGS)
def test_schemas_and_calls_hold(kind, package):
    chat, turn = Conversation(load(package(kind, [(1, 1023), (128, 0), (128, 768)])[0])), Turn("user", "Go")
    jsonschema.validate(json.loads(chat.ask(turn, format=ReplyFormat(schema=SWITCH), max_tokens=200).text), SWITCH)
    [call] = chat.ask(turn, tools=(Tool("lamp", None, SWITCH),), required_tool="lamp", max_tokens=200).tool_calls
    jsonschema.validate(json.loads(call.arguments), SWITCH)


def edit(pattern, **changes):
    return lambda folder: edit_json(next(folder.glob(pattern)), **changes)


def text_config(**changes):
    return edit("config.json", **changes, text_config={})


@pytest.mark.parametrize(
    ("kind", "damage", "said"),
    [
        (QWEN, edit("config.json", full_attention_interval=None), "Copy layer_types"),
        (QWEN, edit("config.json", full_attention_interval=9), "Copy layer_types"),
        (QWEN, edit("config.json", full_attention_interval=4), "l1_together.axmodel, K_cache"),
        (QWEN, edit("config.json", layer_types=["mamba", "full_attention"] * 2), "not qwen3_5_text (mamba)"),
        (QWEN, edit("config.json", num_kv_shared_layers=2), "(num_kv_shared_layers)"),
        (QWEN, edit("*_l0_*", groups=[(1, 0), (64, 0)]), "other shape groups"),
        (QWEN, edit("*_l0_*", groups=[(1, 0)]), "other shape groups"),
        (QWEN, edit("*_l0_*", groups=[(1, 0), (128, 0)], cold=True), "K_cache is float32 [1, 1, 1]"),
        (QWEN, edit(ENCODER, rows=(144, 32)), "features_0 is float32 [144, 32]"),
        (QWEN, edit(ENCODER, shape=(1, 3, 576, 512)), "image is uint8 [1, 3, 576, 512]"),
        (QWEN, edit(ENCODER, takes="float32"), "image is float32"),
        (GEMMA, text_config(), "Copy layer_types"),
        (GEMMA, text_config(layer_types=CONFIGS[GEMMA]["layer_types"], sliding_window=40), "l4_together.axmodel"),
        (GEMMA, edit("*_l4_*", width=64), "other shape groups"),
        (GEMMA, edit("*_l2_*", extra_inputs=[]), "lacks the tensors per_layer_input"),
        (GEMMA, lambda folder: (folder / "per_layer.bfloat16.bin").unlink(), "needs embed_tokens_per_layer.weight.npy"),
        (GEMMA, lambda folder: (folder / "per_layer.bfloat16.bin").write_bytes(b"12"), "holds 2 bytes"),
        (GEMMA, lambda folder: np.save(next(folder.glob("*norm*")), np.ones(9)), "float32 table of the shape [16]"),
    ],
)
def test_a_layout_that_is_not_understood_is_refused_with_its_cause(kind, damage, said, package):
    folder, _ = package(kind)
    damage(folder)
    with pytest.raises(WorkbenchError) as raised:
        load(folder)
    assert said in str(raised.value)
