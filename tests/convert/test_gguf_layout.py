import numpy as np
import pytest

from workbench.models.gguf_layout import GgufLayout

LLAMA = GgufLayout("llama", layers=2, heads=2, kv_heads=1)


@pytest.mark.parametrize(
    ("layout", "name", "source", "stored"),
    [
        (LLAMA, "blk.0.attn_q.weight", range(8), [0, 2, 1, 3, 4, 6, 5, 7]),
        (LLAMA, "blk.1.attn_k.bias", range(8), [0, 4, 1, 5, 2, 6, 3, 7]),
        (LLAMA, "blk.0.attn_v.weight", range(4), [0, 1, 2, 3]),
        (GgufLayout("qwen3", 2, 1, 1), "blk.0.attn_q.weight", range(4), [0, 1, 2, 3]),
        (GgufLayout("gemma3", 2), "blk.0.attn_q_norm.weight", [0, 2], [1, 3]),
        (GgufLayout("gemma3n", 2), "output_norm.weight", [0, 2], [0, 2]),
        (GgufLayout("gpt2", 2), "blk.0.ffn_up.weight", [[1, 2, 3], [4, 5, 6]], [[1, 4], [2, 5], [3, 6]]),
    ],
)
def test_rewrites(layout, name, source, stored):
    assert layout.to_gguf(name, np.array(source)).tolist() == stored


def test_names():
    assert LLAMA.gguf_name("model.text_model.layers.1.self_attn.o_proj.weight") == "blk.1.attn_output.weight"
    assert LLAMA.gguf_name("model.layers.2.self_attn.o_proj.weight") is None
    assert GgufLayout("unheard-of", 2).gguf_name("lm_head.weight") is None
    assert LLAMA.expert_slot("model.layers.1.block_sparse_moe.experts.7.w2.weight") == ("blk.1.ffn_down_exps.weight", 7)
    qwen = GgufLayout("qwen3moe", 2)
    assert qwen.expert_slot("model.layers.0.mlp.experts.12.up_proj.weight") == ("blk.0.ffn_up_exps.weight", 12)
