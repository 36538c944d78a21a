"""A back end with one token per byte, whose reply is written in its prompt. It is also a local engine module.

`say:TEXT` as the last user turn makes it say TEXT and stop; anything else makes it count in digits without end.
Its logits come only from the tokens that it was fed, so a scheduler that loses or misplaces one gets other text.
"""

import time
from pathlib import Path

import numpy as np

from workbench.engines.worker.backend import Backend, Capabilities
from workbench.prompts.markers import without_breaks
from workbench.prompts.templates import ChatTemplate

END, OTHER_END = 256, 257
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}\0{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}{# enable_thinking #}"
)


class ByteVocabulary:
    template = ChatTemplate(TEMPLATE)
    size = OTHER_END + 1
    end_ids = frozenset({END, OTHER_END})

    def encode_prompt(self, text):
        return list(without_breaks(text).encode(errors="replace"))

    def piece(self, token):
        return bytes([token]) if token < END else b""


def next_token(tokens):
    prompt, _, said = bytes(token % 256 for token in tokens).rpartition(b"\0[assistant]")
    question = prompt.rpartition(b"[user]")[2]
    if not question.startswith(b"say:"):
        return ord("0") + sum(index * token for index, token in enumerate(tokens)) % 1009 % 10
    script = question.removeprefix(b"say:")
    return script[len(said)] if len(said) < len(script) else (END, OTHER_END)[len(script) % 2]


class ScriptedBackend(Backend):
    vocabulary = ByteVocabulary()

    def __init__(self, context=4096, slots=8, batch_size=64, max_outputs=8, can_rewind=True, pause=0.0):
        self.capabilities = Capabilities(
            engine="scripted", context=context, slots=slots, batch_size=batch_size, max_outputs=max_outputs
        )
        self.held = [[] for _ in range(slots)]
        self._can_rewind, self._pause = can_rewind, pause

    def prefill_room(self, position):
        return self.capabilities.batch_size

    def step(self, feeds):
        limits, picks = self.capabilities, []
        assert 0 < sum(len(feed.tokens) for feed in feeds) <= limits.batch_size
        for feed in feeds:
            held = self.held[feed.slot]
            assert feed.position == len(held)
            held += feed.tokens
            picks += [next_token(held[: len(held) - back]) for back in reversed(range(feed.outputs))]
        assert sum(map(len, self.held)) <= limits.context
        assert len(picks) <= max(limits.max_outputs, limits.slots)
        time.sleep(self._pause)
        logits = np.full((len(picks), OTHER_END + 1), -1000, np.float32)
        logits[range(len(picks)), picks] = 0
        return logits

    def keep(self, slot, count):
        del self.held[slot][count if self._can_rewind else 0 :]
        return len(self.held[slot])


def prepare(found, settings, progress):
    return Path(__file__)


def load(prepared, settings, progress):
    return ScriptedBackend(settings.context, settings.slots, pause=0.002)


def plug_in(chat, name="scripted", module=__name__):
    """Give a ChatService this engine or another module's, in a real worker process."""
    from workbench.chat.served_model import ServedModel
    from workbench.core.progress import no_progress
    from workbench.engines.local_engine import LocalEngine
    from workbench.engines.worker.commands import Launch

    chat.close()
    chat._current = model = ServedModel("", name)
    model.engine = LocalEngine(
        Launch(module, Path(__file__) if module == __name__ else Path(name), name, chat.settings), no_progress
    )
    model.info = model.engine.info
    chat._pool.admit(model)
    return chat
