"""The scripted model on a back end that shares cells and saves sequences, and may be a hybrid that needs checkpoints.

It counts real cells, and refuses whatever llama.cpp would get wrong.
"""

import itertools
import pickle

import numpy as np

from tests.engines.scripted_engine import ByteVocabulary, next_token
from workbench.engines.worker.backend import Backend, Capabilities


class CachingBackend(Backend):
    vocabulary = ByteVocabulary()

    def __init__(self, context=4096, slots=8, hybrid=False):
        self.capabilities = Capabilities(
            engine="caching",
            context=context,
            slots=slots,
            batch_size=64,
            max_outputs=8,
            shares_cells=True,
            saves_sequences=True,
            needs_checkpoints=hybrid,
        )
        self.held = [[] for _ in range(slots)]  # (cell, token)
        self.undoable = [0] * slots
        self.fed = 0
        self.during_step = lambda: None
        self._cells = itertools.count()

    def tokens(self, slot):
        return [token for _, token in self.held[slot]]

    def prefill_room(self, position):
        return 64

    def step(self, feeds):
        picks = []
        for feed in feeds:
            assert feed.position == len(self.held[feed.slot])
            self._append(feed.slot, feed.tokens)
            self.undoable[feed.slot] = feed.outputs - 1
            self.fed += len(feed.tokens)
            tokens = self.tokens(feed.slot)
            picks += [next_token(tokens[: len(tokens) - back]) for back in reversed(range(feed.outputs))]
        self.during_step()
        logits = np.full((len(picks), self.vocabulary.size), -1000, np.float32)
        logits[range(len(picks)), picks] = 0
        return logits

    def _append(self, slot, tokens):
        self.held[slot] += zip(self._cells, tokens, strict=False)
        assert len({cell for held in self.held for cell, _ in held}) <= self.capabilities.context

    def keep(self, slot, count):
        if self.capabilities.needs_checkpoints and count:
            assert len(self.held[slot]) - count <= self.undoable[slot]
        self.undoable[slot] = 0
        del self.held[slot][count:]
        return count

    def share(self, source, target):
        assert not self.held[target]
        self.held[target] = self.held[source][:]

    def checkpoint(self, slot):
        return pickle.dumps(self.tokens(slot))

    def restore(self, slot, checkpoint, count):
        del self.held[slot][count:]
        assert pickle.loads(checkpoint) == self.tokens(slot)
        return True

    def saved_size(self, slot):
        return len(self.save(slot))

    def save(self, slot, spare=None):
        state = spare or bytearray()
        state[:] = pickle.dumps(self.tokens(slot))  # overwritten, as llama.cpp's is
        return state

    def load(self, slot, state):
        assert not self.held[slot]
        self._append(slot, pickle.loads(state))
        return True
