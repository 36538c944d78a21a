"""The token-level contract between the scheduler and a local back end (llama.cpp, an NPU).

A back end runs tokens and remembers them. Queueing, batching, prefix reuse, sampling and stopping are not its job.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from workbench.engines.own_task import OwnTask
from workbench.engines.worker.vision import Vision
from workbench.llama.context import Feed
from workbench.messages import Message
from workbench.prompts.request import DEFAULT_SAMPLING, Sampling
from workbench.prompts.templates import ChatTemplate

__all__ = ["Backend", "Capabilities", "Feed", "State", "Vocabulary"]

State = bytes | bytearray
"""Something that a back end saved, and that only it can read."""


class Vocabulary(Protocol):
    @property
    def template(self) -> ChatTemplate | None: ...

    @property
    def size(self) -> int:
        """How many tokens the model scores."""

    @property
    def end_ids(self) -> frozenset[int]: ...

    def encode_prompt(self, text: str) -> list[int]:
        """The ids of a whole prompt, markers read as tokens, with exactly one BOS if the model wants one.

        Called from another thread than `Backend.step`.
        """

    def piece(self, token: int) -> bytes:
        """A generated token's bytes, leading space included. Control tokens give none, except reasoning markers."""


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    engine: str
    context: int
    """Cache cells, shared by all slots. One sequence may use them all."""
    slots: int
    batch_size: int
    """The most tokens in one step, over all feeds."""
    max_outputs: int = 1
    """The most rows of logits in one step. Drafting needs more than `slots`, and a `keep` that drops any tail."""
    fast_prefill_limit: int | None = None
    """Prompt tokens past this position go in slowly, one at a time; the user is told."""
    batch_dependent: bool = False
    """Whether a token's logits shift a little with the shape of the batch that it is in."""
    shares_cells: bool = False
    """Whether it has `share`."""
    saves_sequences: bool = False
    """Whether it has `save`, `saved_size` and `load`."""
    state_format: str = ""
    """Differs between back ends that cannot load what the other saved."""
    needs_checkpoints: bool = False
    """Hybrid and sliding-window models: `keep` undoes at most a draft, and `restore` goes further back."""
    has_window: bool = False
    """A sliding window is restored into other cells than it had, which changes the rounding."""
    copied_window: int = 0
    """`restore` gives a slot its own copy of this many latest tokens, in cells that count against the context."""
    image_tokens: int | None = None
    """If it can see: the budget for one picture, or the size that it was compiled for."""
    settings: dict[str, int | bool | str] = field(default_factory=dict)
    """The engine settings that it runs with, if it takes any."""
    sampling: Sampling = DEFAULT_SAMPLING
    """Defaults for options that a request leaves out. Every field but the seed is set."""
    tokenizer_path: str | None = None


class Backend(ABC):
    """Subclass it, and write those of the optional methods that the capabilities declare."""

    capabilities: Capabilities
    vocabulary: Vocabulary
    vision: Vision[Any] | None = None
    """If it can see. A feed that holds a tile is the only one in its step, and holds the tile whole."""
    own_task: OwnTask | None = None
    """If it was trained for one job. Each of its answers then gets a verdict."""
    why_blind: Message | None = None
    """If it is a vision model that is run for text only."""

    @abstractmethod
    def prefill_room(self, position: int) -> int:
        """The most prompt tokens that one step can take for a sequence that holds `position`."""

    @abstractmethod
    def step(self, feeds: Sequence[Feed]) -> NDArray[np.float32]:
        """Append each feed to its slot. Returns a row of logits per output, in order, valid until the next step."""

    @abstractmethod
    def keep(self, slot: int, count: int) -> int:
        """Forget a slot's tokens from `count` on. Returns how many it still holds, which may be fewer."""

    def interrupt(self) -> None:
        """Called from another thread. If the step under way can be cut short, it raises CancelledError."""
        return

    def close(self) -> None:
        """Free what the end of the process would not, such as an NPU's memory. Nothing is called afterwards."""
        return

    def share(self, source: int, target: int) -> None:
        """Give an empty slot all the tokens of another, in the same cache cells."""
        raise NotImplementedError

    def checkpoint(self, slot: int) -> State:
        """The part of a slot's state that later tokens overwrite."""
        raise NotImplementedError

    def holds_window(self, slot: int, count: int) -> bool:
        """Whether a sliding-window model still has all that the token at `count` looks back at, so `keep` will do."""
        return False

    def restore(self, slot: int, checkpoint: State, count: int) -> bool:
        """Go back to when the slot held `count` tokens. Returns whether that worked."""
        raise NotImplementedError

    def saved_size(self, slot: int) -> int:
        raise NotImplementedError

    def save(self, slot: int, spare: State | None = None) -> State:
        """`spare` is a saved state that is no longer needed, and whose memory may be used again."""
        raise NotImplementedError

    def load(self, slot: int, state: State) -> bool:
        """Fill an empty slot with what `save` gave. Returns whether that worked."""
        raise NotImplementedError
