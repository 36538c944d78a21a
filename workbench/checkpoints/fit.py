"""The memory that running a model takes: the engine's process alone, and with the server in front of it."""

from bisect import bisect_right
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from workbench.checkpoints.kv_cache import BATCH, CACHE_TYPES, CELL_STEP, Dimensions, from_gguf, padded_cells
from workbench.core.formatting import format_bytes
from workbench.core.memory import PAGE_BYTES, ROUTES_BYTES
from workbench.errors import WorkbenchError
from workbench.llama import plan
from workbench.llama.kernels import uses_amx
from workbench.messages import Message
from workbench.models.formats.gguf_file import open_gguf
from workbench.models.formats.index_file import Role, is_index_file
from workbench.models.locate import find_model
from workbench.models.repacking import added_by_repacking
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Tensor
from workbench.settings import Settings

Setup = Literal["engine", "routes", "page", "kiosk"]
MAX_CONTEXT = 1 << 24
# These are measured; `python -m benchmarks.inspection fit` checks them.
# The engine's process before it loads a model, and each token's share of llama.cpp's vocabulary tables.
_PROCESS_BYTES = 57_000_000
_TOKEN_BYTES = 330
# llguidance's code, and each token's share of its tables, which are built when a reply first has a format.
_GRAMMAR_BYTES = 3_500_000
_GRAMMAR_TOKEN_BYTES = 470
_BROWSER_BYTES = 340_000_000
_SERVER_BYTES: dict[Setup, int] = {
    "engine": 0,
    "routes": ROUTES_BYTES,
    "page": PAGE_BYTES,
    "kiosk": PAGE_BYTES + _BROWSER_BYTES,
}
# An encoder's context with its working memory, and its tokenizer's share for each token.
_ENCODER_BYTES = 15_000_000
_ENCODER_TOKEN_BYTES = 1040
SETUP_NAMES: dict[Setup, Message] = {
    "engine": Message("The engine alone"),
    "routes": Message("Engine and routes, no page"),
    "page": Message("Engine, routes and page"),
    "kiosk": Message("All that and a kiosk's browser"),
}


class Need(NamedTuple):
    """What one way of running the model takes. All but `bytes` are None when no memory size was given."""

    bytes: int
    fits: bool | None = None
    longest_context: int | None = None
    """Up to the one that the model was trained for; 0 if none fits."""
    limited_by: Literal["memory", "training"] | None = None

    @property
    def limit(self) -> Message:
        if self.longest_context is None:
            return Message("It keeps no context.")
        if not self.longest_context:
            return Message("No context fits.")
        if self.limited_by == "training":
            return Message("Training limits the context to {context:,} tokens.", context=self.longest_context)
        return Message("Memory limits the context to {context:,} tokens.", context=self.longest_context)


@dataclass(frozen=True)
class Fit:
    """Sizes in bytes. `compute` and `runtime`, and so every total, are estimates; the other parts are exact."""

    context: int
    cache_type: str
    weights: int
    repacked: int
    kv_cache: int
    recurrent_state: int
    compute: int
    runtime: int
    prefix_cache: int
    """The most that parked conversations may add. It fills only as they are parked, so it is in no total."""
    memory: int | None
    setups: dict[Setup, Need]
    with_page: bool
    with_browser: bool
    schemas: int
    """What the first reply under a schema or with tools adds. It is in no total either."""
    notes: tuple[Message, ...]

    @property
    def total(self) -> int:
        """The engine's process. `fits`, `longest_context` and `limited_by` are about `product`."""
        return self.setups["engine"].bytes

    @property
    def fits(self) -> bool | None:
        return self.product.fits

    @property
    def longest_context(self) -> int | None:
        return self.product.longest_context

    @property
    def limited_by(self) -> str | None:
        return self.product.limited_by

    @property
    def product(self) -> Need:
        """All that would run under the settings: the engine, the server, and a kiosk's browser."""
        return self.setups["kiosk" if self.with_browser else "page" if self.with_page else "routes"]

    def parts(self) -> list[tuple[Message, int]]:
        """What makes up the engine's total, leaving out what this model does not have."""
        parts = [
            (Message("Weights"), self.weights),
            (Message("Repacked copy"), self.repacked),
            (Message("KV cache"), self.kv_cache),
            (Message("Recurrent state"), self.recurrent_state),
            (Message("Compute (estimate)"), self.compute),
            (Message("Runtime (estimate)"), self.runtime),
        ]
        return [(name, size) for name, size in parts if size]

    def to_dict(self) -> dict[str, Any]:
        verdict = {name: getattr(self, name) for name in ("total", "fits", "longest_context", "limited_by")}
        return (
            vars(self)
            | verdict
            | {
                "total_exact": False,
                "product_total": self.product.bytes,
                "setups": {name: need._asdict() for name, need in self.setups.items()},
                "notes": list(map(str, self.notes)),
            }
        )


class NeededModel(NamedTuple):
    tensors: list[StoredTensor]
    dimensions: Dimensions


class IndexNeeds(NamedTuple):
    vector_bytes: int
    models: dict[Role, NeededModel]
    """Those that run on this machine's CPU."""


def estimate_index_fit(
    index: IndexNeeds, settings: Settings, *, context: int | None, cache_type: str | None, memory: int | None
) -> Fit:
    """The context and the cache are the writer's, if there is one."""
    weights, compute, runtime = index.vector_bytes, 0, _PROCESS_BYTES
    for role, (tensors, model) in index.models.items():
        if role != "writer":
            # The table of tokens is read a row at a time, and is not kept in memory.
            weights += sum(tensor.size for tensor in tensors if tensor.shape[:1] != (model.vocabulary,))
            compute += _ENCODER_BYTES
            runtime += _ENCODER_TOKEN_BYTES * model.vocabulary
    own = weights + compute + runtime
    note = Message("For an index, the weights are its vectors and the models that it needs on this machine's CPU.")
    if writer := index.models.get("writer"):
        left = None if memory is None else memory - own
        fit = estimate_fit(*writer, settings, context=context, cache_type=cache_type, memory=left)
    else:
        setups = {
            name: Need(server, None if memory is None else server + own <= memory)
            for name, server in _SERVER_BYTES.items()
        }
        fit = Fit(
            context=0,
            cache_type="",
            weights=0,
            repacked=0,
            kv_cache=0,
            recurrent_state=0,
            compute=0,
            runtime=0,
            prefix_cache=0,
            memory=memory,
            setups=setups,
            with_page=settings.page,
            with_browser=_runs_browser(settings),
            schemas=0,
            notes=(),
        )
    return replace(
        fit,
        weights=fit.weights + weights,
        compute=fit.compute + compute,
        runtime=fit.runtime + runtime,
        memory=memory,
        setups={name: need._replace(bytes=need.bytes + own) for name, need in fit.setups.items()},
        notes=(note,),
    )


def estimate_memory(model: Path, settings: Settings, memory: int | None = None) -> Fit:
    """What chatting with a GGUF under these settings takes, from its header alone."""
    if is_index_file(model):
        from workbench.checkpoints.describe_index import describe_index  # which imports this module

        needs = describe_index(find_model(model, settings), settings).index
        assert needs
        return estimate_index_fit(needs, settings, context=None, cache_type=None, memory=memory)
    container = open_gguf(model, settings.limits.header_bytes)
    return estimate_fit(container.tensors.values(), from_gguf(container.metadata), settings, memory=memory)


def as_converted(tensors: Collection[Tensor]) -> list[StoredTensor]:
    """A checkpoint's weights as Chat runs them: matrices in Q8_0, and the rest in float32."""

    def converted(tensor: Tensor) -> StoredTensor:
        shape = tensor.shape or (1, tensor.count)
        is_quantized = len(shape) > 1 and shape[-1] % 32 == 0
        dtype, size = ("Q8_0", tensor.count // 32 * 34) if is_quantized else ("F32", 4 * tensor.count)
        return replace(tensor.parts[0], dtype=dtype, shape=shape, size=size)

    return [converted(tensor) for tensor in tensors if tensor.is_weight]


def estimate_fit(
    tensors: Collection[StoredTensor],
    model: Dimensions | None,
    settings: Settings,
    *,
    context: int | None = None,
    cache_type: str | None = None,
    memory: int | None = None,
    full_window: bool | None = None,
) -> Fit:
    """For the chat engine on a CPU. Whatever is None is as the engine would have it under these settings.

    With `full_window`, sliding-window layers cache the whole context; without it, one conversation's window.
    """
    cache = (settings.cache_type if cache_type is None else cache_type).strip().lower()
    if cache not in CACHE_TYPES:
        raise WorkbenchError(
            "There is no cache type '{type}'. Choose from {types}.", type=cache[:40], types=", ".join(CACHE_TYPES)
        )
    if context is not None and not 1 <= context <= MAX_CONTEXT:
        raise WorkbenchError("The context must be from 1 to {limit:,} tokens.", limit=MAX_CONTEXT)
    if model is None:
        raise WorkbenchError(
            "Fit needs the layers and attention heads of a model that llama.cpp runs. "
            "Give a GGUF, or safetensors with their config.json."
        )
    most = min(model.trained_context or MAX_CONTEXT, MAX_CONTEXT)
    context = context or min(settings.context, most)
    windows = {None: plan.window_cells(model.window, settings), False: model.window + BATCH, True: MAX_CONTEXT}
    weights, repacked = sum(tensor.size for tensor in tensors), added_by_repacking(tensors, amx=uses_amx(settings.amx))
    state, runtime = _state_bytes(model, settings), _PROCESS_BYTES + _TOKEN_BYTES * model.vocabulary

    def engine_bytes(tokens: int) -> int:
        growing = model.kv_bytes(tokens, cache, windows[full_window]) + _compute_bytes(model, tokens, settings)
        return weights + repacked + state + runtime + growing

    def need(server: int) -> Need:
        total = server + engine_bytes(context)
        if memory is None:
            return Need(total)
        choices = range(CELL_STEP, padded_cells(most) + 1, CELL_STEP)
        longest = min(most, CELL_STEP * bisect_right(choices, memory - server, key=engine_bytes))
        limited_by: Literal["memory", "training"] = "training" if longest == model.trained_context else "memory"
        return Need(total, total <= memory and context <= most, longest, limited_by)

    return Fit(
        context=context,
        cache_type=cache,
        weights=weights,
        repacked=repacked,
        kv_cache=model.kv_bytes(context, cache, windows[full_window]),
        recurrent_state=state,
        compute=_compute_bytes(model, context, settings),
        runtime=runtime,
        prefix_cache=settings.prefix_memory if model.layers or model.recurrent_layers else 0,
        memory=memory,
        setups={name: need(server) for name, server in _SERVER_BYTES.items()},
        with_page=settings.page,
        with_browser=_runs_browser(settings),
        schemas=_schema_bytes(model),
        notes=tuple(_notes(model, context, settings)),
    )


def _runs_browser(settings: Settings) -> bool:
    return settings.page and settings.active_profile == "kiosk"


def _schema_bytes(model: Dimensions) -> int:
    return _GRAMMAR_BYTES + _GRAMMAR_TOKEN_BYTES * model.vocabulary if model.layers or model.recurrent_layers else 0


def _state_bytes(model: Dimensions, settings: Settings) -> int:
    one = 4 * model.state_values * model.recurrent_layers
    copies = 1 + (plan.undoable_tokens(one, settings) if model.can_undo_drafts else 0)
    return one * settings.slots * copies


def _compute_bytes(model: Dimensions, context: int, settings: Settings) -> int:
    """One layer's float32 activations for a batch, the attention's working space, and the logits."""
    cells = padded_cells(context)
    batch = min(plan.tokens_per_batch(settings), cells)
    activations = 4 * batch * (3 * model.feed_forward + 4 * model.hidden)
    # Flash attention needs only a float16 mask. Without it, every head's scores are held too.
    bytes_per_pair = 2 if settings.flash_attention else 4 + 4 * model.heads
    attention = bytes_per_pair * batch * cells if model.layers else 0
    return activations + attention + 4 * plan.logits_rows(settings) * model.vocabulary


def _notes(model: Dimensions, context: int, settings: Settings) -> Iterator[Message]:
    if not model.layers:
        yield Message("This model keeps no KV cache.")
    if model.from_config and (model.layers or model.recurrent_layers):
        yield Message("The weights are counted in Q8_0, to which Chat converts a checkpoint.")
    if model.recurrent_layers and model.state_values:
        yield Message(
            "Layers that keep a recurrent state, a summary of fixed size in place of a cache: {count:,}. "
            "It is counted for {slots} conversations at once (the slots setting).",
            count=model.recurrent_layers,
            slots=settings.slots,
        )
    elif model.recurrent_layers:
        yield Message("Some layers keep a recurrent state whose size these files do not give, so it is not counted.")
    if model.layers or model.recurrent_layers:
        size = format_bytes(_schema_bytes(model))
        yield Message("Holding replies to a schema, or offering tools, adds about {size} more.", size=size)
    if model.trained_context and context > model.trained_context:
        yield Message("The model was trained for a context of {context:,} tokens.", context=model.trained_context)
