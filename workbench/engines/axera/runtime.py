"""Every call into `axengine` but `run`: finding it, choosing the NPU, opening and closing files, their shapes."""

import atexit
import importlib
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from workbench.core.child import uninterrupted
from workbench.engines.axera.device_memory import release, release_half_open
from workbench.engines.contract import EngineUnavailableError
from workbench.errors import WorkbenchError
from workbench.settings import Settings

PROVIDERS = {"chip": "AxEngineExecutionProvider", "card": "AXCLRTExecutionProvider"}
CARD_DEVICE = Path("/dev/axcl_host")
WHEEL = "https://github.com/AXERA-TECH/pyaxengine/releases/download/0.1.3.rc2/axengine-0.1.3-py3-none-any.whl"

Array = NDArray[Any]


class Session(Protocol):
    """The part of `axengine.InferenceSession` that is used."""

    def get_inputs(self, shape_group: int = 0) -> list[Any]: ...

    def get_outputs(self, shape_group: int = 0) -> list[Any]: ...

    def run(self, output_names: None, input_feed: dict[str, Array], *, shape_group: int = 0) -> list[Array]: ...


class Tensor(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]


class Signature(NamedTuple):
    """One shape group, as the model file reports it."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]


def not_installed() -> WorkbenchError:
    return WorkbenchError(
        "Axera models need the axengine package. On the board, run: .venv/bin/pip install {wheel}", wheel=WHEEL
    )


def import_axengine() -> ModuleType:
    try:
        return importlib.import_module("axengine")
    except (ImportError, OSError) as error:
        if isinstance(error, ModuleNotFoundError):  # itself, or the cffi that comes with it
            raise not_installed() from error
        raise WorkbenchError(
            "axengine finds no NPU runtime on this machine ({reason}). "
            "Use a board image with Axera's SDK, or install the AXCL driver for a card.",
            reason=str(error),
        ) from error


def available_providers() -> list[str]:
    """`chip` and `card`, where their libraries are installed, in axengine's order of preference."""
    kinds = {name: kind for kind, name in PROVIDERS.items()}
    return [kinds[name] for name in import_axengine().get_available_providers() if name in kinds]


def automatic_provider(available: list[str]) -> str:
    """Some versions of axengine put a card first wherever its library is installed, even with no card plugged in."""
    present = [provider for provider in available if provider != "card" or CARD_DEVICE.exists()]
    if available and not present:
        raise WorkbenchError(
            "The runtime for Axera cards is installed, but {path} does not exist. "
            "Check that the card is plugged in and that its driver is loaded.",
            path=str(CARD_DEVICE),
        )
    return next(iter(present), "chip")


@dataclass(frozen=True)
class Device:
    """An NPU, and the files that were opened on it. They take its memory until `close`."""

    provider: str
    number: int
    _sessions: list[Session] = field(default_factory=list, compare=False)

    @classmethod
    def choose(cls, settings: Settings) -> "Device":
        available = available_providers()
        provider: str = settings.npu_provider
        if provider == "auto":
            provider = "card" if settings.npu_device else automatic_provider(available)
        if provider not in available:
            raise WorkbenchError(
                "This machine has no runtime for an NPU of the kind '{provider}'; it has: {available}. "
                "Change the npu_provider or npu_device setting, or install that runtime.",
                flags="--npu-provider, --npu-device",
                provider=provider,
                available=", ".join(available) or "-",
            )
        if provider == "chip" and settings.npu_device:
            raise WorkbenchError(
                "Only cards have numbers. Leave out the npu_device setting for the on-chip NPU.", flags="--npu-device"
            )
        return cls(provider, settings.npu_device)

    def open(self, path: Path, *, first: bool) -> Session:
        """`first` tells a device that does not answer from one that has filled up."""
        options = [{"device_id": self.number}] if self.provider == "card" else None
        axengine = import_axengine()
        with uninterrupted():  # a session that is not in the list yet could never be freed
            try:
                session: Session = axengine.InferenceSession(
                    str(path), providers=[PROVIDERS[self.provider]], provider_options=options
                )
            except (RuntimeError, ValueError, OSError) as error:
                release_half_open(error)
                raise self._explain(error, path.name, first) from error
            if not self._sessions:
                # For a stop signal that comes just as `close` is called. Exit handlers run last to first, so this
                # one runs before axengine's, after which nothing can be freed.
                atexit.register(self.close)
            self._sessions.append(session)
        return session

    def close(self) -> None:
        with uninterrupted():
            while self._sessions:
                release(self._sessions.pop())

    def _explain(self, error: Exception, name: str, first: bool) -> WorkbenchError:
        if isinstance(error, ValueError) and "data type" in str(error).lower():
            return WorkbenchError(
                "The board's SDK is too old for bfloat16 ({reason}). "
                "Update it to 3.6.2 or later (AX650, AX8850), or 3.12 or later (AX630C).",
                reason=str(error),
            )
        if first:
            return WorkbenchError(
                "The NPU device ({provider} {number}) did not load {name}: {reason} Check that the device is present, "
                "that you may use it (often only root may), and that the model was built for this chip.",
                provider=self.provider,
                number=self.number,
                name=name,
                reason=sentence(error),
            )
        return WorkbenchError(
            "The NPU did not load {name}: {reason} Its memory may be full: stop other NPU programs, or use a "
            "smaller model. Otherwise the file is damaged: download it again.",
            name=name,
            reason=sentence(error),
        )


def npu_failed(error: RuntimeError) -> EngineUnavailableError:
    return EngineUnavailableError(
        "The NPU failed while running the model: {reason} Load the model again; if it recurs, restart the "
        "board and see its kernel log.",
        reason=sentence(error),
    )


def sentence(error: BaseException) -> str:
    return f"{str(error).rstrip('.')}."


def signatures(session: Session) -> list[Signature]:
    """Every shape group. The runtime has no count of them, so they are asked for until it objects."""
    found: list[Signature] = []
    for group in count():
        try:
            inputs, outputs = session.get_inputs(group), session.get_outputs(group)
        except (IndexError, ValueError):
            break
        except TypeError as error:
            raise WorkbenchError(
                "This axengine is too old to know shape groups. Run: .venv/bin/pip install {wheel}", wheel=WHEEL
            ) from error
        found.append(Signature(_tensors(inputs), _tensors(outputs)))
    return found


def _tensors(nodes: list[Any]) -> tuple[Tensor, ...]:
    return tuple(Tensor(node.name, np.dtype(node.dtype).name, tuple(map(int, node.shape))) for node in nodes)
