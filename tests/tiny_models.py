"""Tiny random models of the architectures that only llama.cpp's converter knows, as checkpoints and as F32 GGUFs.

The `tiny_models` fixture gives them by their `NAMES`. Importing torch and that converter takes far longer
than converting, so one process makes them all, and they are kept in pytest's cache until what made them changes.
"""

import hashlib
import io
import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors.numpy import load_file, save_file

from tests import tiny_qwen_vl
from workbench.convert import llama_converter, llama_converter_process
from workbench.core.progress import no_progress
from workbench.llama.source import VERSION as LLAMA_VERSION
from workbench.models.checkpoint import Checkpoint
from workbench.quality.samples import SAMPLE_PASSAGE

IDS = np.random.default_rng(0).integers(10, 500, 40).tolist()
"""The tokens for which each model's `logits` are transformers'."""
WINDOW = 8
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
COMMON = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GEMMA3 = {"num_hidden_layers": 6, "head_dim": 16, "query_pre_attn_scalar": 16, "sliding_window": WINDOW}
CONFIGS = {
    "qwen3.5": {
        "model_type": "qwen3_5_text",
        "layer_types": ["linear_attention"] * 3 + ["full_attention"],
        "head_dim": 32,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "rope_parameters": {"rope_theta": 1e4, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]},
    },
    "lfm2": {"model_type": "lfm2", "layer_types": ["conv", "full_attention"] * 2, "block_auto_adjust_ff_dim": False},
    "smollm3": {"model_type": "smollm3"},
    "granite": {
        "model_type": "granite",
        "embedding_multiplier": 3.0,
        "residual_multiplier": 0.5,
        "logits_scaling": 2.0,
    },
    "phi-3": {"model_type": "phi3"},
    "gemma3": {"model_type": "gemma3_text", **GEMMA3},
    "gemma3-vision": {"model_type": "gemma3_text", **GEMMA3},
    "gemma4": {
        "model_type": "gemma4_text",
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": WINDOW,
        "num_kv_shared_layers": 2,
        "hidden_size_per_layer_input": 16,
        "vocab_size_per_layer_input": 512,
        "head_dim": 32,
        "global_head_dim": 64,
    },
}
NAMES = (*CONFIGS, "qwen3-vl")
# The converter knows a byte-level tokenizer by its fingerprint, so these borrow SmolLM2's, and its chat template.
WITH_SMOLLM2_TOKENIZER = ("qwen3.5", "lfm2", "smollm3", "granite")


@dataclass(frozen=True)
class TinyModel:
    """Shared between tests: copy before changing anything."""

    checkpoint: Path

    @property
    def gguf(self):
        return self.checkpoint.with_name(f"{self.checkpoint.name}.gguf")

    @property
    def logits(self):
        return np.load(self.checkpoint / "logits.npy")


def cached_models(cache, source, smollm2):
    modules = (sys.modules[__name__], tiny_qwen_vl, llama_converter, llama_converter_process)
    makers = [Path(module.__file__) for module in modules]
    versions = f"{LLAMA_VERSION} {version('transformers')} {version('torch')}"
    folder = cache / hashlib.sha256(b"".join(map(Path.read_bytes, makers)) + versions.encode()).hexdigest()[:12]
    with FileLock(cache / "lock"):
        if not (folder / "done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            command = [sys.executable, "-m", __name__, folder, source, smollm2]
            made = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
            assert made.returncode == 0, made.stderr[-3000:]
            (folder / "done").touch()
    return {name: TinyModel(folder / name) for name in NAMES}


def write_checkpoint(name, folder, smollm2):
    import torch
    import transformers

    vocabulary = 49152 if name in WITH_SMOLLM2_TOKENIZER else 512
    config = transformers.AutoConfig.for_model(**{**COMMON, "vocab_size": vocabulary, **CONFIGS[name]})
    if name == "gemma3-vision":
        vision = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
        vision |= {"image_size": 128, "patch_size": 8, "vision_use_head": False}
        config = transformers.Gemma3Config(text_config=config, vision_config=vision, mm_tokens_per_image=16)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight_name, weight in model.named_parameters():
        if "norm" in weight_name:  # left as they start, norms would hide a missing or doubled "+ 1"
            weight.data += torch.randn_like(weight) * 0.1
    model.save_pretrained(folder, max_shard_size="200KB" if name == "phi-3" else "1GB")
    with torch.inference_mode():
        np.save(folder / "logits.npy", model(torch.tensor([IDS])).logits[0].numpy())
    if name in WITH_SMOLLM2_TOKENIZER:
        for file in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(smollm2 / file, folder / file)
    else:
        write_small_tokenizer(folder, sentencepiece=name != "gemma4")
    if name == "gemma3-vision":
        use_published_names(folder / "model.safetensors")
        (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))


def use_published_names(path):
    """Google's checkpoints nest the encoder one level deeper than a model made from a config does."""
    tensors = {
        name.replace("vision_tower.", "vision_tower.vision_model."): one for name, one in load_file(path).items()
    }
    save_file(tensors, path)


def write_small_tokenizer(folder, sentencepiece):
    lines = SAMPLE_PASSAGE.read_text().splitlines()
    options = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "chat_template": TEMPLATE}
    if sentencepiece:
        from sentencepiece import SentencePieceTrainer

        model = io.BytesIO()
        training = {"vocab_size": 512, "model_type": "bpe", "byte_fallback": True, "minloglevel": 2}
        SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **training)
        (folder / "tokenizer.model").write_bytes(model.getvalue())
    else:
        from tokenizers import Tokenizer, decoders, models, normalizers, trainers

        tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
        first = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
        tokenizer.train_from_iterator(lines, trainers.BpeTrainer(vocab_size=512, special_tokens=first))
        saved = json.loads(tokenizer.to_str())
        del saved["added_tokens"][3:]  # the bytes are ordinary entries of the vocabulary
        (folder / "tokenizer.json").write_text(json.dumps(saved))
    options["tokenizer_class"] = "LlamaTokenizer" if sentencepiece else "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(options))


def make_all(root, source, smollm2):
    for name in NAMES:
        model = TinyModel(root / name)
        if name in CONFIGS:
            write_checkpoint(name, model.checkpoint, smollm2)
        else:
            tiny_qwen_vl.write_checkpoint(model.checkpoint, smollm2, COMMON)
        copy = llama_converter.copy_without_code(Checkpoint(model.checkpoint, name), root / "copy")
        # llama.cpp demands Phi's own special tokens of a model whose name says Phi-3.
        llama_converter_process.run_converter(
            source, copy, model.gguf, "F32", name.replace("phi-3", "phi"), no_progress
        )
        shutil.rmtree(copy)


if __name__ == "__main__":
    make_all(*map(Path, sys.argv[1:]))
