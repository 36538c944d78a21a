"""Sizing an engine's working space and caches to the memory that it may take."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from workbench.checkpoints.fit import estimate_memory
from workbench.checkpoints.kv_cache import CELL_STEP
from workbench.core.formatting import format_bytes, format_need
from workbench.core.memory import HELPER_BYTES, PAGE_BYTES, room_for_engines, server_bytes
from workbench.engines.contract import NoRoomError
from workbench.errors import WorkbenchError
from workbench.llama.plan import settings_in_effect
from workbench.models.formats import whisper_file
from workbench.models.formats.index_file import is_index_file
from workbench.models.identify import projector_of
from workbench.settings import Settings

# Estimates have been up to 5% low.
_MARGIN = 1.06
_SHORTEST_CONTEXT = 512
_PROJECTOR_GROWTH = 2  # its weights, and about as much to work in
# Each costs speed, and none changes a reply. They are taken in this order, as far as needed.
_SAVINGS = (("batch_size", 128), ("draft_tokens", 15), ("slots", 4), ("batch_size", 64), ("slots", 2), ("amx", False))


class Sized(NamedTuple):
    settings: Settings
    bytes: int
    """What the engine will take: under the `memory` setting with its caches full, and otherwise at its start."""


def size_engine(model: Path, settings: Settings) -> Sized:
    """Only the `memory` setting refuses a model. Without it, a GPU or the swap file may still make room."""
    try:
        need, projector = _need(model, settings), None if is_index_file(model) else projector_of(model)
    except WorkbenchError:  # it is no GGUF whose header gives its layers; loading it will say if that matters
        need = whisper_file.memory_to_run(model) or model.stat().st_size
        if settings.memory and need > room_for_engines(settings):
            raise _refusal(settings, need) from None
        return Sized(settings, need)
    other_bytes = _PROJECTOR_GROWTH * projector.stat().st_size if projector else 0
    room = room_for_engines(settings) - other_bytes
    for name, most in _SAVINGS:
        if need > room:
            settings = replace(settings, **{name: min(most, settings_in_effect(settings)[name])})
            need = _need(model, settings)
    if settings.memory and need > room:
        context = _longest_context(model, settings, room)
        if settings.context != Settings().context or context < _SHORTEST_CONTEXT:  # only the default gives way
            only_chat = _longest_context(model, settings, room + max(0, server_bytes(settings) - PAGE_BYTES))
            raise _refusal(settings, need + other_bytes, context, only_chat)
        settings = replace(settings, context=context)
        need = _need(model, settings)
    spare = max(0, room - need)
    if settings.page and spare > HELPER_BYTES:  # so that the engine need not leave whenever another tab works
        spare -= HELPER_BYTES
    # A conversation is copied as it is parked, and other listed models want their share.
    parked = min(settings.prefix_memory, spare // 2 // (1 + len(settings.models)))
    if parked < settings.prefix_memory:
        settings = replace(settings, prefix_cache_bytes=parked)
    return Sized(settings, other_bytes + need + (2 * parked if settings.memory else 0))


def _need(model: Path, settings: Settings) -> int:
    fit = estimate_memory(model, settings)
    return round(_MARGIN * (fit.total + fit.schemas))


def _longest_context(model: Path, settings: Settings, room: int) -> int:
    fit = estimate_memory(model, settings)
    return estimate_memory(model, settings, int(room / _MARGIN) - fit.schemas).setups["engine"].longest_context or 0


def _refusal(settings: Settings, need: int, context: int = 0, with_only_chat: int = 0) -> NoRoomError:
    sizes = {
        "need": format_need(need + server_bytes(settings) + 50_000),
        "memory": format_bytes(settings.memory_bytes or 0),
    }
    if context >= CELL_STEP:
        return NoRoomError(
            "This model needs {need} with the server, and the setting 'memory' allows {memory}. "
            "A context of {context} would fit.",
            context=context,
            **sizes,
        )
    if with_only_chat >= CELL_STEP:
        return NoRoomError(
            "This model needs {need} with the server, and the setting 'memory' allows {memory}. "
            "With 'tabs: chat', a context of {context} would fit.",
            context=with_only_chat,
            **sizes,
        )
    return NoRoomError(
        "This model needs {need} with the server, and the setting 'memory' allows {memory}. "
        "No context would fit: take a smaller model, or serve without the page.",
        **sizes,
    )
