"""The packed rows' loss and gradients are held to PEFT's, on one example at a time."""

import numpy as np
import pytest

from tests.convert.tiny import write_decoder
from workbench.errors import WorkbenchError
from workbench.models.checkpoint import Checkpoint
from workbench.training.lora.examples import Example

pytestmark = pytest.mark.slow


def random_examples(lengths):
    random = np.random.default_rng(0)

    def tokens(count):
        return tuple(random.integers(3, 250, count).tolist())

    prefix = tokens(9)
    return [Example(prefix + tokens(length), tokens(1 + length % 7)) for length in lengths]


def compare_with_peft(folder, examples, attention_only=True):
    import peft
    import torch
    import transformers

    from workbench.training.lora.network import RANK, SCALE, Network

    network = Network(Checkpoint(folder, "tiny"), 0, attention_only=attention_only, dtype=torch.float32)
    config = peft.LoraConfig(r=RANK, lora_alpha=RANK * SCALE, target_modules=list(network.adapters))
    oracle = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(folder), config)
    pairs = []
    for name, adapter in network.adapters.items():
        adapter.up.data.normal_(0, 0.02)
        theirs = oracle.base_model.model.get_submodule(name)
        pairs += [(adapter.down, theirs.lora_A.default.weight), (adapter.up, theirs.lora_B.default.weight)]
    for ours, theirs in pairs:
        theirs.data.copy_(ours.data)
    count, expected = sum(len(example.answer) for example in examples), 0
    for prompt, answer in examples:
        labels = torch.tensor([[-100] * len(prompt) + list(answer)])
        loss = oracle(torch.tensor([prompt + answer]), labels=labels).loss * len(answer) / count
        loss.backward()
        expected += loss.item()

    assert network.add_gradients(examples) == pytest.approx(expected, rel=1e-4)
    assert network.score(examples).loss == pytest.approx(expected, rel=1e-4)
    for ours, theirs in pairs:
        assert (ours.grad - theirs.grad).norm() <= 2e-3 * theirs.grad.norm()
    return network


@pytest.mark.parametrize("lengths", [(0, 3, 20, 11), (150, 160, 170, 5), (800, 4)])
def test_gradients_are_pefts_in_one_row_in_several_and_when_recomputed(tmp_path, lengths):
    write_decoder(tmp_path, max_position_embeddings=1024)
    assert len(compare_with_peft(tmp_path, random_examples(lengths)).adapters) == 2 * 7


@pytest.mark.parametrize("name", ["gemma3", "gemma4", "lfm2", "qwen3.5", "granite", "phi-3"])
def test_gradients_are_pefts_with_windows_and_recurrent_layers(tiny_models, name):
    short = [Example((5, 6, 7), (8, 9)), Example((5, 6, 10), (11,))]
    examples = [*short, *random_examples((3, 8))]
    compare_with_peft(tiny_models[name].checkpoint, examples, attention_only=name not in ("lfm2", "qwen3.5"))


def test_too_little_memory_is_said_before_loading(tmp_path, monkeypatch):
    from workbench.training.lora import network

    write_decoder(tmp_path)
    network.check_room(Checkpoint(tmp_path, "tiny"), 100)
    monkeypatch.setattr("workbench.training.checks.available_memory", lambda: 1_000_000)
    with pytest.raises(WorkbenchError, match=r"needs about .* and 1(\.0)? MB is free"):
        network.check_room(Checkpoint(tmp_path, "tiny"), 100)
