"""LoRA adapters in PEFT's layout, and merging one into a copy of its base. It needs no torch.

The sum is made in the base's own 16 or 32 bits, and quantized only afterwards: added to rounded weights, most of a
small change would be lost.
"""

import hashlib
import math
import posixpath
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import regex

from workbench.core.progress import OnProgress, Progress
from workbench.core.staging import check_disk, staged
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.config import ConfigFiles
from workbench.models.fetch import CheckConfig, fetch_files, fetch_weights
from workbench.models.file_names import INDEX_SUFFIX, SIDE_FILES
from workbench.models.files import list_folder
from workbench.models.formats.safetensors_file import open_safetensors
from workbench.models.locate import Located, find_model, read_ref
from workbench.models.refs import HubRef, LocalRef, Ref, parse_ref
from workbench.models.stored import DTYPES, StoredTensor
from workbench.models.tensor import Floats
from workbench.settings import Settings

CONFIG = "adapter_config.json"
# Raise this when merging gives other weights: older entries are then merged again.
_VERSION = 1
_PART = re.compile(r"(?P<module>.+)\.(?P<part>lora_(?:embedding_)?[AB]|lora_magnitude_vector)(?:\.weight)?")
# transformers' classes nest a model's layers under other names than its files do.
_WRAPPERS = {"base_model", "base_layer", "model", "language_model", "text_model", "vision_model", "transformer"}
# Each of these changes what an adapter computes, in a way that adding its product to the base would not give.
_UNMERGEABLE = ("layer_replication", "alora_invocation_tokens", "use_qalora", "arrow_config", "target_parameters")
_CHANGES_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga")


class _Options(msgspec.Struct):
    """The defaults are PEFT's."""

    peft_type: str = "LORA"
    base_model_name_or_path: str | None = None
    revision: str | None = None
    lora_alpha: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 8
    alpha_pattern: dict[str, float] | None = None
    use_rslora: bool = False
    fan_in_fan_out: bool = False
    init_lora_weights: bool | str = True


@dataclass(frozen=True)
class Change:
    """What an adapter does to one tensor of its base."""

    down: Floats | None = None
    up: Floats | None = None
    """`up @ down`, times `scale`, is added."""
    scale: float = 1.0
    transposed: bool = False
    magnitudes: Floats | None = None
    """DoRA's: the length that each output's weights are given afterwards."""
    replacement: Floats | None = None

    def applied_to(self, weights: Floats) -> Floats:
        weights = weights if self.replacement is None else self.replacement
        if self.down is None or self.up is None:
            return weights
        rows, added = weights.T if self.transposed else weights, self.scale * (self.up @ self.down)
        if added.shape != rows.shape:
            raise ValueError(added.shape)
        rows = rows + added
        if self.magnitudes is not None:
            rows *= self.magnitudes.reshape(-1, 1) / np.linalg.norm(rows, axis=1, keepdims=True)
        return rows.T if self.transposed else rows


def is_adapter(found: Located) -> bool:
    return found.format == "safetensors" and found.entry.startswith("adapter") and CONFIG in found.files


def merged_adapter(found: Located, settings: Settings, progress: OnProgress, check: CheckConfig | None) -> Checkpoint:
    """A published adapter together with its base. The result is kept until either of them changes."""
    names = [*found.weights, posixpath.join(found.folder, CONFIG)]
    file = fetch_files(found, names, SIDE_FILES, progress) / found.path
    name = found.ref.repo if isinstance(found.ref, HubRef) else file.absolute().parent.name
    options = _read_options(file.parent, name)
    try:
        base_found = find_model(_base_ref(found, file.parent, options, settings), settings, prefer_checkpoint=True)
        base = check_mergeable(fetch_weights(base_found, progress, check), base_found.title)
    except WorkbenchError as error:
        raise WorkbenchError(
            "{name} is an adapter for {base}, as its adapter_config.json says. {reason}",
            name=name,
            base=options.base_model_name_or_path,
            reason=error.message,
        ) from error
    state = (_VERSION, base.fingerprint(), Checkpoint(file, name).fingerprint(), msgspec.json.encode(options))
    which, how = (hashlib.sha256(ascii(part).encode()).hexdigest()[:12] for part in (file.absolute(), state))
    folder = settings.cache / "merged" / f"{which}-{how}"
    if not folder.is_dir():
        with staged(folder, settings.cache, replace=True) as draft:
            merge(base, _read_changes(file, options, name), draft, progress)
            for own in _side_files(file.parent):  # its trainer may have added a template or tokens
                if own.name != "config.json":
                    shutil.copyfile(own, draft / own.name)
        for outdated in set(folder.parent.glob(f"{which}-*")) - {folder}:
            shutil.rmtree(outdated, ignore_errors=True)
    return Checkpoint(folder, name)


def check_mergeable(base: Path | Checkpoint, name: str) -> Checkpoint:
    if isinstance(base, Path) or any(
        one.scheme or one.parts[0].dtype.startswith("F8") for one in base.tensors().values()
    ):
        raise WorkbenchError(
            "{name} is quantized or a GGUF, and LoRA needs the 16-bit safetensors weights. Name the original model.",
            name=name,
        )
    return base


def merge(base: Checkpoint, changes: Mapping[str, Change], folder: Path, progress: OnProgress) -> None:
    """Make `folder`: the base, with each change made to the tensor that it is named after."""
    stored = open_safetensors(base.path)
    by_short_name = {_short_name(name): tensor for name, tensor in stored.items()}
    files = {tensor.path for tensor in stored.values() if tensor.path}
    check_disk(folder, sum(file.stat().st_size for file in files))
    folder.mkdir()
    for file in (*files, *_side_files(base.folder), *(base.path.glob(f"*{INDEX_SUFFIX}"))):
        shutil.copyfile(file, folder / file.name)
    for done, (name, change) in enumerate(changes.items()):
        progress(Progress(Message("Merging the adapter into {name}", name=base.name), done, len(changes)))
        tensor = stored.get(name) or by_short_name.get(_short_name(name))
        if tensor is None and _is_copy_of_embeddings(name, change, changes):
            continue
        if tensor is None or tensor.path is None:
            raise _misfit(name, base)
        with (folder / tensor.path.name).open("r+b") as copy:
            copy.seek(tensor.offset)
            copy.write(_changed(tensor, change, base).astype(DTYPES[tensor.dtype]).tobytes())


def _changed(tensor: StoredTensor, change: Change, base: Checkpoint) -> Floats:
    try:
        values = change.applied_to(tensor.array().astype(np.float32))
    except ValueError as error:
        raise _misfit(tensor.name, base) from error
    if values.shape != tensor.shape:
        raise _misfit(tensor.name, base)
    return values


def _is_copy_of_embeddings(name: str, change: Change, changes: Mapping[str, Change]) -> bool:
    """PEFT saves a head that is tied to the embeddings, which the base stores only once."""
    if not name.endswith("lm_head.weight") or change.replacement is None or change.up is not None:
        return False
    others = (other.replacement for other in changes.values() if other is not change and other.replacement is not None)
    return any(np.array_equal(change.replacement, other) for other in others)


def _side_files(folder: Path) -> list[Path]:
    return [folder / name for name in SIDE_FILES if (folder / name).is_file()]


def _short_name(name: str) -> tuple[str, ...]:
    return tuple(part for part in name.split(".") if part not in _WRAPPERS)


def _read_options(folder: Path, name: str) -> _Options:
    config = ConfigFiles(list_folder(folder)).json(CONFIG)
    try:
        options = msgspec.convert(config, _Options, strict=False)
    except msgspec.ValidationError as error:
        raise WorkbenchError(
            "The adapter_config.json of {name} is not PEFT's: {reason}. Save the adapter again.",
            name=name,
            reason=str(error),
        ) from error
    special: dict[str, Any] = {key: config[key] for key in _UNMERGEABLE if config.get(key)}
    if options.peft_type.upper() != "LORA":
        special["peft_type"] = options.peft_type
    if str(options.init_lora_weights).lower().startswith(_CHANGES_THE_BASE):
        special["init_lora_weights"] = options.init_lora_weights
    for key, value in special.items():
        raise _not_plain(name, f"{key} = {str(value)[:60]}")
    if not options.base_model_name_or_path:
        raise WorkbenchError(
            "{name} is an adapter that names no base. Set base_model_name_or_path in its adapter_config.json.",
            name=name,
        )
    return options


def _base_ref(found: Located, folder: Path, options: _Options, settings: Settings) -> Ref:
    """An adapter from the hub may name only another hub model, never a folder of this machine."""
    named = options.base_model_name_or_path or ""
    if isinstance(found.ref, HubRef):
        ref = parse_ref(named, allow_local=False)
        ref = replace(ref, anonymous=found.ref.anonymous) if isinstance(ref, HubRef) else ref
    else:
        beside = [place / named for place in (folder, folder.absolute().parent) if (place / named).is_dir()]
        ref = LocalRef(beside[0]) if beside else read_ref(named, settings)
    return replace(ref, revision=options.revision) if isinstance(ref, HubRef) and options.revision else ref


def _read_changes(file: Path, options: _Options, name: str) -> dict[str, Change]:
    parts: dict[str, dict[str, Floats]] = {}
    for key, tensor in open_safetensors(file).items():
        plain = key.removeprefix("base_model.model.").replace(".base_layer.", ".")
        if match := _PART.fullmatch(plain):
            target, part = f"{match['module']}.weight", match["part"].removeprefix("lora_")
        elif "lora_" in plain or "trainable_tokens" in plain:
            raise _not_plain(name, key)
        else:
            target, part = plain, "whole"
        parts.setdefault(target, {})[part] = tensor.array().astype(np.float32)
    return {target: _change_of(target, held, options, name) for target, held in parts.items()}


def _change_of(target: str, held: Mapping[str, Floats], options: _Options, name: str) -> Change:
    if set(held) == {"whole"}:
        return Change(replacement=held["whole"])
    down, up = (held.get(letter, held.get(f"embedding_{letter}")) for letter in "AB")
    if down is None or up is None or down.ndim != 2:
        raise _not_plain(name, target)
    rank, alpha = len(down), _alpha_of(target.removesuffix(".weight"), options, name)
    return Change(
        down,
        up,
        alpha / (math.sqrt(rank) if options.use_rslora else rank),
        options.fan_in_fan_out or "embedding_A" in held,
        held.get("magnitude_vector"),
        held.get("whole"),
    )


def _alpha_of(module: str, options: _Options, name: str) -> float:
    for pattern, alpha in (options.alpha_pattern or {}).items():
        try:
            if regex.match(rf"(.*\.)?({pattern})$", module, timeout=1):
                return alpha
        except (regex.error, TimeoutError) as error:
            raise _not_plain(name, f"alpha_pattern = {pattern[:60]}") from error
    return options.lora_alpha


def _not_plain(name: str, what: str) -> WorkbenchError:
    return WorkbenchError(
        "{name} is not a plain LoRA or DoRA adapter ({what}). Merge it with PEFT, and give the merged folder.",
        name=name,
        what=what,
    )


def _misfit(tensor: str, base: Checkpoint) -> WorkbenchError:
    return WorkbenchError(
        "The adapter's {tensor} does not fit {name}. Check that it was trained on that very model.",
        tensor=tensor,
        name=base.name,
    )
