"""The plain torch loop that `benchmarks.encoder --loop` times: python -m benchmarks.plain_loop TRAIN TEST

all-MiniLM-L6-v2 in float32 with a head for the label and one for the slots: 12 epochs in batches of 16, all but the
word vectors at 2e-4 and the heads at 5e-3, with values swapped. It then runs the test cases. It writes no file.
"""

import random
import sys
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModel, AutoTokenizer

from workbench.cases.reading import read_cases
from workbench.training.fields import label_path
from workbench.training.swapping import Marked, Swapper, mark
from workbench.training.ways import ENGLISH_ENCODER

EPOCHS, BATCH = 12, 16


def main() -> None:
    train, test = (read_cases(Path(name), 10**8).cases for name in sys.argv[1:3])
    marked, chance = mark(train, label_path(train)), random.Random(0)
    labels, slots = sorted({one.label for one in marked}), sorted({path for one in marked for path in one.spans})
    tokenizer, model = AutoTokenizer.from_pretrained(ENGLISH_ENCODER), AutoModel.from_pretrained(ENGLISH_ENCODER)
    model.embeddings.word_embeddings.requires_grad_(False)
    heads = torch.nn.ModuleList(torch.nn.Linear(384, count) for count in (len(labels), 1 + 2 * len(slots)))
    groups = [{"params": model.parameters(), "lr": 2e-4}, {"params": heads.parameters(), "lr": 5e-3}]
    optimizer, swapper = torch.optim.AdamW(groups), Swapper(marked)

    def tag(one: Marked, start: int, end: int) -> int:
        for path, (first, last) in one.spans.items():
            if first <= start < last and end:
                return 2 * slots.index(path) + (1 if start == first else 2)
        return 0 if end else -100

    model.train()
    for _ in range(EPOCHS):
        order = [swapper.swap(one, chance) for one in chance.sample(marked, len(marked))]
        for batch in (order[start : start + BATCH] for start in range(0, len(order), BATCH)):
            prompts = [one.prompt for one in batch]
            inputs = tokenizer(prompts, padding=True, return_offsets_mapping=True, return_tensors="pt")
            offsets = inputs.pop("offset_mapping").tolist()
            tags = torch.tensor([[tag(one, *span) for span in row] for one, row in zip(batch, offsets, strict=True)])
            states = model(**inputs).last_hidden_state
            loss = cross_entropy(heads[0](states[:, 0]), torch.tensor([labels.index(one.label) for one in batch]))
            optimizer.zero_grad()
            (loss + cross_entropy(heads[1](states).transpose(1, 2), tags)).backward()
            optimizer.step()
    model.eval()
    with torch.no_grad():
        for start in range(0, len(test), BATCH):
            model(**tokenizer([case.prompt for case in test[start : start + BATCH]], padding=True, return_tensors="pt"))


if __name__ == "__main__":
    main()
