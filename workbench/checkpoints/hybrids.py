"""Which layers of a hybrid model have attention, and the size of the state that the others keep instead of a cache."""

import re
from typing import NamedTuple

from workbench.models.config import Config, items, section, text, whole


class Mixer(NamedTuple):
    """How a layer looks back at earlier tokens."""

    attends: bool
    recurrent: bool


ATTENTION, RECURRENT, BOTH, NEITHER = Mixer(True, False), Mixer(False, True), Mixer(True, True), Mixer(False, False)
_RECURRENT_KIND = re.compile(r"^m$|linear|mamba|conv|recurrent|ssm|delta|kda|lightning|rwkv")
# Every n-th layer has attention, in architectures whose files need not say so.
_INTERVALS = {"qwen3next": 4, "qwen35": 4, "qwen35moe": 4, "minimax01": 8}
_BOTH_IN_EVERY_LAYER = ("falconh1", "zaya1", "inkling2", "inkling2loop")
# Those whose state llama.cpp can copy for each drafted token, so that a wrong draft can be undone.
_UNDOABLE = (
    *("qwen35", "lfm2", "lfm3", "nemotronh", "kimik3", "clovermoe", "qwen4exp"),
    *("deepseek4", "glm5next", "bailingmoe3", "inkling2"),
)


def can_undo_drafts(architecture: str) -> bool:
    return _plain(architecture).startswith(_UNDOABLE)


def listed_layers(config: Config) -> list[str]:
    """Each layer's kind, where a config spells them out. Nemotron-H gives one letter for each."""
    kinds = items(config, "layer_types") or items(config, "layers_block_type") or items(config, "block_types")
    return [str(kind).lower() for kind in kinds or text(config, "hybrid_override_pattern")]


def config_mixers(config: Config, architecture: str, count: int) -> list[Mixer]:
    """Each family of hybrids has its own way to say where its attention is."""
    layers = range(count)
    if _plain(architecture) in _BOTH_IN_EVERY_LAYER:
        return [BOTH] * count
    if kinds := listed_layers(config):
        return [_mixer_of(kinds[index % len(kinds)]) for index in layers]  # RecurrentGemma lists one period
    if period := whole(config, "attn_layer_period"):
        attends = [index % period == (whole(config, "attn_layer_offset") or 0) for index in layers]
    elif (indices := items(config, "attn_layer_indices") or items(config, "full_attn_idxs")) or architecture == "bamba":
        attends = [index in indices for index in layers]
    elif numbers := items(section(config, "linear_attn_config"), "full_attn_layers"):
        attends = [index + 1 in numbers for index in layers]
    elif flags := items(config, "attn_type_list"):
        attends = [bool(flags[index % len(flags)]) for index in layers]
    elif (step := whole(config, "mamba_step")) and config.get("mamba_enabled") is not False:
        attends = [index % step == min(step // 2, count - 1) for index in layers]
    elif interval := whole(config, "full_attention_interval", "layer_group_size") or _INTERVALS.get(
        _plain(architecture)
    ):
        attends = [(index + 1) % interval == 0 for index in layers]
    else:
        attends = [not re.search("mamba|rwkv", architecture)] * count
    return [ATTENTION if flag else RECURRENT for flag in attends]


def gguf_mixers(keys: Config, architecture: str, kv_heads: list[int], feed_forward: list[int]) -> list[Mixer]:
    """`keys` is the metadata without the architecture's prefix, and the two lists have an entry for each layer."""
    count, name = len(kv_heads), _plain(architecture)
    if name in _BOTH_IN_EVERY_LAYER:
        return [BOTH] * count
    if len(flags := items(keys, "attention.recurrent_layers")) >= count:
        return [RECURRENT if flag else ATTENTION for flag in flags[:count]]
    if interval := whole(keys, "full_attention_interval") or _INTERVALS.get(name):
        return [RECURRENT if (index + 1) % interval else ATTENTION for index in range(count)]
    if "rwkv" in name:
        return [RECURRENT] * count
    mixers = [ATTENTION if heads else RECURRENT for heads in kv_heads]
    if name.startswith(("nemotronh", "deci")):  # these have layers that are only a feed-forward network
        return [
            NEITHER if mixer.recurrent and wide else mixer for mixer, wide in zip(mixers, feed_forward, strict=True)
        ]
    return mixers


def state_values(keys: Config, architecture: str, hidden: int, heads: int) -> int:
    """The float32 values that one recurrent layer keeps for one conversation, or 0 if the keys do not say."""
    history = (whole(keys, "ssm.conv_kernel") or 4) - 1
    if size := whole(keys, "wkv.head_size"):
        return hidden * ((whole(keys, "token_shift_count") or 2) + size)
    if kernel := whole(keys, "shortconv.l_cache"):
        return hidden * (kernel - 1)
    if size := whole(keys, "kda.head_dim"):
        return heads * size * (3 * history + size)
    if _plain(architecture) in ("minimax01", "minimax", "minimaxtext01", "minimaxm1"):
        return heads * (whole(keys, "attention.key_length") or hidden // max(1, heads)) ** 2
    inner, state, groups = (whole(keys, f"ssm.{key}") or 0 for key in ("inner_size", "state_size", "group_count"))
    return history * (inner + 2 * groups * state) + inner * state if inner and state else 0


def state_keys(config: Config, architecture: str) -> dict[str, int | None]:
    """The config's sizes of the recurrent state, under GGUF's keys."""

    def product(heads: tuple[str, ...], width: tuple[str, ...]) -> int:
        return (whole(config, *heads) or 0) * (whole(config, *width) or 0)

    linear = section(config, "linear_attn_config")
    inner = (
        whole(config, "mamba_d_ssm")
        or product(("linear_num_value_heads",), ("linear_value_head_dim",))
        or product(("mamba_num_heads", "mamba_n_heads"), ("mamba_head_dim", "mamba_d_head", "hidden_size_per_head"))
        or (whole(config, "mamba_expand", "expand") or 2) * (whole(config, "hidden_size", "d_model") or 0)
    )
    return {
        "ssm.inner_size": inner,
        "ssm.state_size": whole(config, "mamba_d_state", "ssm_state_size", "state_size", "linear_key_head_dim"),
        "ssm.group_count": whole(config, "mamba_n_groups", "mamba_ngroups", "n_groups", "linear_num_key_heads"),
        "ssm.conv_kernel": whole(config, "mamba_d_conv", "conv_kernel", "linear_conv_kernel_dim")
        or whole(linear, "short_conv_kernel_size"),
        "shortconv.l_cache": whole(config, "conv_L_cache"),
        "kda.head_dim": whole(linear, "head_dim") or whole(config, "linear_head_dim"),
        "wkv.head_size": whole(config, "head_size", "head_dim") if "rwkv" in architecture else None,
    }


def _mixer_of(kind: str) -> Mixer:
    if kind.startswith("hybrid"):
        return BOTH
    if kind in ("mlp", "moe", "-", "e"):
        return NEITHER
    return RECURRENT if _RECURRENT_KIND.search(kind) else ATTENTION


def _plain(architecture: str) -> str:
    """Configs and GGUF files punctuate the same name differently: qwen3_5 and qwen35."""
    return re.sub(r"[-_]", "", architecture)
