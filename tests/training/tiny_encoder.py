"""A BERT small enough to train in a second, and jobs that it can learn."""

import json
import random
import string

NAMES = ["oslo", "lima", "cairo", "perth", "quito", "hanoi", "dakar", "sofia"]
PATTERNS = {
    "fly": ["fly to {city} with {seats} seats", "get {seats} tickets for {city} now", "a flight to {city} please"],
    "rain": ["will it rain in {city}", "is {city} wet today", "weather for {city} please"],
}
_WORDS = {word for patterns in PATTERNS.values() for one in patterns for word in one.split() if "{" not in word}
_LETTERS = string.ascii_lowercase + string.digits
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *sorted({*_WORDS, *NAMES, *_LETTERS, *string.punctuation, *"去北京上海天气订票"}),
    *(f"##{letter}" for letter in _LETTERS),
]


def write_encoder(folder, kind="BertModel", **options):
    """Returns the model. It has only vocab.txt, as older checkpoints do."""
    import torch
    import transformers

    torch.manual_seed(0)
    shared = {"vocab_size": len(VOCABULARY), "max_position_embeddings": 64, **options}
    if kind.startswith("Distil"):
        config = transformers.DistilBertConfig(dim=64, hidden_dim=64, n_layers=1, n_heads=2, **shared)
    else:
        sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.BertConfig(**sizes, **shared)
    model = getattr(transformers, kind)(config).eval()
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    return model


def travel_rows():
    chance, rows = random.Random(0), []
    for intent, patterns in PATTERNS.items():
        for pattern in patterns:
            for city in NAMES:
                values = {"city": city} | ({"seats": chance.randint(2, 9)} if "{seats}" in pattern else {})
                rows.append({"prompt": pattern.format(**values), "expected": {"intent": intent, **values}})
    return rows


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
