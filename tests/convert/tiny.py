"""Tiny random checkpoints, written by transformers itself."""

import json
from functools import cache

from workbench.quality.samples import SAMPLE_PASSAGE

PASSAGE = SAMPLE_PASSAGE.read_text()
VOCABULARY = 512
TEMPLATE = "{% for message in messages %}{{ message.content }}<|end|>{% endfor %}"


@cache
def byte_tokenizer(text=PASSAGE):
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([text], VOCABULARY - 8, show_progress=False, special_tokens=["<|start|>", "<|end|>"])
    return tokenizer


def write_decoder(folder, family="Llama", dtype="float32", shard_size="1GB", **options):
    """Returns the model. The weights are large enough for a misplaced row or a wrong rotation to show."""
    import torch
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    common = {"vocab_size": VOCABULARY, "num_hidden_layers": 2, "max_position_embeddings": 256}
    config = getattr(transformers, f"{family}Config")(**{**sizes, **common, "eos_token_id": 1, **options})
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, weight in model.named_parameters():
        weight.data.normal_(1.0 if "norm" in name else 0.0, 0.15)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard_size)
    write_tokenizer(folder)
    return model


def write_vision_model(folder, family="Idefics3"):
    """An Idefics3 or a SmolVLM. The second is saved with the short config and the nested processor of newer models."""
    import torch
    import transformers

    text = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    text |= {
        "model_type": "llama",
        "architectures": ["VLlama3ForCausalLM"],
        "vocab_size": VOCABULARY,
        "num_hidden_layers": 2,
    }
    vision = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "image_size": 64, "patch_size": 8}
    config = getattr(transformers, f"{family}Config")(text_config=dict(text), vision_config=vision, pad_token_id=1)
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for name, weight in model.named_parameters():
        weight.data.normal_(1.0 if "norm" in name else 0.0, 0.15)
    model.save_pretrained(folder)
    write_tokenizer(folder)
    processor = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4], "size": {"longest_edge": 128}}
    if family == "SmolVLM":
        edit_json(folder / "config.json", text_config=text, vision_config=vision)
        (folder / "processor_config.json").write_text(json.dumps({"image_processor": processor}))
    else:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def write_tokenizer(folder):
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    special = {"bos_token": "<|start|>", "eos_token": "<|end|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(special))


def write_classifier(folder, width=36):
    """A ModernBERT with laya-ad's labels. Returns the model and its tokenizer."""
    import torch
    import transformers

    sizes = {"hidden_size": width, "intermediate_size": 50, "num_hidden_layers": 2, "num_attention_heads": 3}
    ids = {f"{kind}_token_id": 1 for kind in ("pad", "bos", "eos", "cls", "sep")}
    config = transformers.ModernBertConfig(
        vocab_size=VOCABULARY, classifier_pooling="mean", id2label={0: "ad", 1: "normal"}, **sizes, **ids
    )
    torch.manual_seed(0)
    model = transformers.ModernBertForSequenceClassification(config).eval()
    for name, weight in model.named_parameters():
        weight.data.normal_(1.0 if "norm" in name else 0.0, 0.15)
    model.save_pretrained(folder)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=byte_tokenizer()._tokenizer, pad_token="<|end|>")
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def llama_logits(path, ids):
    from workbench.llama.context import Context, Feed
    from workbench.llama.model import Model

    context = Context(Model(path), cells=256, threads=1)
    return context.decode([Feed(0, 0, ids, len(ids))]).copy()


def torch_logits(model, ids):
    import torch

    with torch.inference_mode():
        return model.float()(torch.tensor([ids])).logits[0].numpy()
