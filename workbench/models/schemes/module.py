"""What a scheme is given: one stored tensor, its companions (scales, zero points), and what the config says."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.messages import Message
from workbench.models.config import Config, language_model, section, text
from workbench.models.dtypes import DTYPES
from workbench.models.stored import ABSURD, StoredTensor
from workbench.models.tensor import format_shape

FLOATS = ("F16", "BF16", "F32")
Shape = tuple[int, ...]
# Companions whose data, a few bytes each, is needed to tell a module's shape.
RECORD_SUFFIXES = (".__pad__", ".weight_shape", ".bitsandbytes__nf4", ".bitsandbytes__fp4")
MAX_RECORD_BYTES = 1 << 14


class DamagedModule(Exception):
    """The module is damaged. With no message, the container has reported it already."""

    def __init__(self, message: Message | None = None) -> None:
        self.message = message


class UnknownLayout(Exception):
    """The module has a scheme's names, and a layout that is not read here."""


@dataclass
class Contents:
    stored: Mapping[str, StoredTensor]
    config: Config = field(default_factory=dict)
    declared_precision: str | None = None
    read_record: Callable[[StoredTensor], NDArray[np.uint8]] = StoredTensor.raw

    @cached_property
    def quantization(self) -> Config:
        config = language_model(self.config)
        return section(config, "quantization_config") or section(config, "compression_config")

    @cached_property
    def method(self) -> str:
        return text(self.quantization, "quant_method").lower()

    @cached_property
    def layout(self) -> str:
        return text(self.quantization, "checkpoint_format", "packing_format", "format", "version").lower()

    @property
    def has_one_recipe(self) -> bool:
        """Whether the config quantizes in one way all the modules that it quantizes."""
        overrides = any(self.quantization.get(key) for key in ("dynamic", "extra_config", "quantized_layers"))
        return len(section(self.quantization, "config_groups")) <= 1 and not overrides

    @cached_property
    def suffixes(self) -> set[str]:
        """The last part of every stored name."""
        return {name.rpartition(".")[2] for name in self.stored}


class Module:
    def __init__(self, codes: StoredTensor, contents: Contents) -> None:
        self.codes, self.contents = codes, contents
        self.prefix, _, self.suffix = codes.name.rpartition(".")
        self.parts = [codes]
        self.warnings: list[Message] = []
        self.name, self.type, self.count, self.transposed = codes.name, codes.dtype, codes.count, False
        self.shape: Shape | None = None

    def sibling(self, suffix: str) -> str:
        return f"{self.prefix}.{suffix}" if self.prefix else suffix

    def peek(self, suffix: str) -> StoredTensor | None:
        return self.contents.stored.get(self.sibling(suffix))

    def claim(self, type_name: str, *suffixes: str) -> None:
        """Name the module's type, and fold in whichever of these companions exist."""
        self.type = type_name
        self.parts += filter(None, map(self.peek, suffixes))

    def reshape(self, *shape: int) -> None:
        if not all(0 < size < ABSURD for size in shape) or math.prod(shape) >= ABSURD:
            raise self.misshapen(self.codes)
        self.shape, self.count = shape, math.prod(shape)

    def need(self, suffix: str, dtypes: Collection[str], *shapes: Shape) -> StoredTensor:
        """A companion of one of these types and, if any are given, one of these shapes."""
        if (part := self.peek(suffix)) is None:
            raise DamagedModule(missing_companion(self.sibling(suffix)))
        if shapes and part.shape not in shapes:
            raise DamagedModule(
                Message(
                    "{companion} has the shape {shape} where {expected} is needed. Quantize the model again.",
                    companion=part.name,
                    shape=format_shape(part.shape),
                    expected=format_shape(shapes[0]),
                )
            )
        if part.dtype not in dtypes:
            raise self.misshapen(part)
        return part

    def record(self, part: StoredTensor) -> NDArray[Any]:
        """The data of a companion with one of the `RECORD_SUFFIXES`."""
        if not part.intact:
            raise DamagedModule
        if part.size > MAX_RECORD_BYTES:
            raise self.misshapen(part)
        return self.contents.read_record(part).view(DTYPES[part.dtype])

    def misshapen(self, part: StoredTensor) -> DamagedModule:
        return DamagedModule(
            Message(
                "{part} ({dtype}, shape {shape}) does not fit the rest of this {type} module. "
                "Quantize the model again.",
                part=part.name,
                dtype=part.dtype,
                shape=format_shape(part.shape),
                type=self.type,
            )
        )

    def check_label(self, key: str, declared: int | None, found: int) -> None:
        if declared and declared != found:
            self.warnings.append(
                Message(
                    "The config says {key} = {declared}, but this module's shapes mean {found}. Correct the config.",
                    key=key,
                    declared=declared,
                    found=found,
                )
            )


def missing_companion(name: str) -> Message:
    return Message(
        "Its companion {companion} is missing, so it cannot be decoded. Get all the files, or quantize again.",
        companion=name,
    )
