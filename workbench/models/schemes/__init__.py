"""Folds a safetensors checkpoint's stored tensors into logical ones, deciding the scheme module by module.

A scheme is one file here and one line in `SCHEMES`. Its `read` is offered every stored tensor. It returns None
unless that tensor holds the codes of one of its modules, and otherwise names the module and returns its decoder.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from workbench.messages import Message
from workbench.models.findings import Finding, error, warning
from workbench.models.schemes import awq, bitsandbytes, compressed, fp8, gptq, laya, mlx, mxfp4, plain
from workbench.models.schemes.module import Contents, DamagedModule, Module, UnknownLayout, missing_companion
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Decoder, Tensor

UNKNOWN = "unknown"
SCHEMES: dict[str, Callable[[Module], Decoder | None]] = {
    "laya-ad": laya.read,
    "awq": awq.read,
    "gptq": gptq.read,
    "bitsandbytes": bitsandbytes.read,
    "mxfp4": mxfp4.read,
    "mlx": mlx.read,
    "block-fp8": fp8.read,
    "compressed-tensors": compressed.read,
}
# The `quant_method` values of the configs that these schemes can read.
_METHODS = {"", "fp8", "fbgemm_fp8", "modelopt", "auto-round", *SCHEMES}
_COMPANION = re.compile(
    r"\.(__scale__|__pad__|qzeros|g_idx|SCB|weight_scale(_inv)?|weight_shape|weight\.(absmax|quant_map))$"
)
_PACKED_NAME = re.compile(r"(weight|_packed|W_q|codes|_data|\.B)$")
_LAYER = re.compile(r"(?<=\.)\d+(?=\.)")
_WEIGHT_MISSING = Message("This companion's quantized weight is missing. Get all the files, or quantize again.")
_MAX_UNIT = 1 << 24  # a unit is decoded whole


@dataclass
class Folded:
    tensors: list[Tensor] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def fold(contents: Contents) -> Folded:
    folded, modules = Folded(), {}
    for stored in contents.stored.values():
        if tensor := _read_module(Module(stored, contents), folded.findings):
            modules[stored.name] = tensor
    claimed = {part.name for tensor in modules.values() for part in tensor.parts}
    for name, stored in contents.stored.items():
        if name in modules:
            folded.tensors.append(modules[name])
        elif name not in claimed:
            folded.tensors.append(_leftover(stored, contents))
    folded.findings += _leftover_findings(folded.tensors, contents)
    return folded


def _read_module(module: Module, findings: list[Finding]) -> Tensor | None:
    decoder = None
    try:
        for scheme, read in SCHEMES.items():  # noqa: B007 - the name is wanted after the loop
            if decoder := read(module):
                break
        else:
            return None
    except UnknownLayout:
        return None
    except DamagedModule as damage:
        if damage.message:
            findings.append(error(damage.message, module.name))
    findings += (warning(message, module.name) for message in module.warnings)
    if decoder and decoder.unit > _MAX_UNIT:
        message = Message(
            "Its rows hold {count:,} values, past the workbench's limit of {limit:,}, so it is listed and not read.",
            count=decoder.unit,
            limit=_MAX_UNIT,
        )
        findings.append(warning(message, module.name))
    if decoder and not (0 < decoder.unit <= _MAX_UNIT and all(part.intact for part in module.parts)):
        decoder = None
    parts = tuple(module.parts)
    return Tensor(module.name, module.type, module.shape, module.count, parts, decoder, scheme, module.transposed)


def _leftover(stored: StoredTensor, contents: Contents) -> Tensor:
    tensor = plain.tensor(stored)
    if not tensor.is_weight and stored.dtype != "BOOL":
        packed = len(stored.shape) > 0 and _PACKED_NAME.search(stored.name)
        if packed or (contents.method not in _METHODS and len(stored.shape) > 1) or stored.dtype not in plain.NAMES:
            tensor.scheme, tensor.decoder = UNKNOWN, None
    return tensor


def _leftover_findings(tensors: list[Tensor], contents: Contents) -> list[Finding]:
    remains = dict(_remains_of_modules(tensors, contents))
    findings = [error(message, name) for name, message in remains.items()]
    tensors = [tensor for tensor in tensors if tensor.name not in remains]
    if unknown := [tensor for tensor in tensors if tensor.scheme == UNKNOWN]:
        message = Message(
            "Unknown quantization scheme ({method}) in {count:,} of the tensors. They are listed as stored, "
            "so the parameter count is not the model's. Check them with the tool that wrote them.",
            method=" ".join(filter(None, (contents.method, contents.layout))) or unknown[0].parts[0].dtype,
            count=len(unknown),
        )
        return [*findings, warning(message, unknown[0].name)]
    for tensor in tensors:
        if not tensor.scheme and _COMPANION.search(tensor.name):
            tensor.count, tensor.decoder = 0, None
            findings.append(error(_WEIGHT_MISSING, tensor.name))
    return findings


def _remains_of_modules(tensors: list[Tensor], contents: Contents) -> Iterator[tuple[str, Message]]:
    """Codes without their scales, or the reverse, which no scheme knows alone but another layer's module explains."""
    models = {
        (_LAYER.sub("#", part.name), part.dtype): (tensor, part)
        for tensor in tensors
        if tensor.scheme and tensor.decoder and len(tensor.parts) > 1
        for part in tensor.parts
    }
    for tensor in tensors if models else ():
        place = _LAYER.sub("#", tensor.name), tensor.parts[0].dtype
        if tensor.scheme not in ("", UNKNOWN) or place not in models:
            continue
        model, same_part = models[place]
        codes, companion = (_in_layer_of(tensor.name, part.name) for part in model.parts[:2])
        if same_part is model.parts[0]:
            if tensor.scheme == UNKNOWN and companion not in contents.stored:
                yield tensor.name, missing_companion(companion)
        elif codes not in contents.stored and _in_layer_of(tensor.name, model.name) not in contents.stored:
            tensor.count, tensor.decoder = 0, None
            yield tensor.name, _WEIGHT_MISSING


def _in_layer_of(name: str, other: str) -> str:
    """`other` with the numbers of the layer and the expert that `name` has."""
    numbers = iter(_LAYER.findall(name))
    return _LAYER.sub(lambda own: next(numbers, own[0]), other)
