"""Choosing the files of one model in a hub repository, and fetching only those."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workbench.core.progress import OnProgress
from workbench.errors import WorkbenchError
from workbench.models.checkpoint import SIDE_FILES, Checkpoint
from workbench.models.file_names import (
    gguf_models,
    name_some,
    no_weights,
    several_models,
    stands_for_folder,
    with_quant,
)
from workbench.models.files import LocalFile, read_json
from workbench.models.formats.gguf_file import check_runnable, split_parts
from workbench.models.formats.safetensors_file import INDEX_SUFFIX, SHARD, safetensors_sets
from workbench.models.hub import Hub, HubError, MissingFileError
from workbench.models.refs import HubRef

CheckConfig = Callable[[Mapping[str, Any]], object]
_USUAL_QUANTS = ("Q4_K_M", "Q8_0")  # llama.cpp's own choice first


@dataclass(frozen=True)
class Repository:
    hub: Hub
    ref: HubRef
    progress: OnProgress

    def fetch_model(self, prefer_checkpoint: bool, check_config: CheckConfig | None) -> Path | Checkpoint:
        if name := self._cached_gguf(prefer_checkpoint):
            return self._fetch_gguf(name)
        ref, names = self.ref, self.hub.list_files(self.ref)
        file = self._named_file(names)
        if file.lower().endswith(".gguf"):
            return self._fetch_gguf(file)
        directory = posixpath.dirname(file) if file else ref.path
        prefix = f"{directory}/" if directory else ""
        inside = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        if ref.path and not inside:
            raise MissingFileError("{repo} has no file called {name}.", repo=ref.repo, name=ref.path)
        ggufs = [] if file else gguf_models(inside)
        sets = safetensors_sets([name for name in inside if "/" not in name])
        if ref.quant:
            chosen = with_quant(ggufs, ref.quant)
            if not chosen and not (sets and ref.quant.upper() == "Q8_0"):
                raise WorkbenchError(
                    "{repo} has no {quant} GGUF (it has: {files}). Pick one of those, or quantize the model.",
                    repo=ref.repo,
                    quant=ref.quant,
                    files=name_some(ggufs or sets),
                )
        elif sets and prefer_checkpoint:
            chosen = []
        else:
            chosen = next((matches for quant in _USUAL_QUANTS if (matches := with_quant(ggufs, quant))), ggufs)
        if len(chosen) > 1:
            raise several_models(ref.repo, chosen)
        if chosen:
            return self._fetch_gguf(prefix + chosen[0])
        if not sets:
            raise no_weights(ref.repo, inside)
        weights = posixpath.basename(file)
        if weights.lower().endswith(".safetensors") and not stands_for_folder(weights):
            return Checkpoint(self._fetch_checkpoint(prefix, inside, weights, check_config) / weights, ref.repo)
        return Checkpoint(self._fetch_checkpoint(prefix, inside, sets[0], check_config), ref.repo)

    def _cached_gguf(self, prefer_checkpoint: bool) -> str | None:
        """The GGUF that the hub's listing would lead to, if it is already here."""
        ref = self.ref
        with suppress(HubError):
            ggufs = gguf_models(replace(self.hub, offline=True).list_files(ref))
            if ref.path:
                return self._named_file(ggufs) or None
            if ref.quant or not prefer_checkpoint:
                matches = with_quant(ggufs, ref.quant or _USUAL_QUANTS[0])
                return matches[0] if len(matches) == 1 else None
        return None

    def _named_file(self, names: Sequence[str]) -> str:
        path = self.ref.path
        return path if path in names else next((name for name in names if name.lower() == path.lower()), "")

    def _fetch_gguf(self, name: str) -> Path:
        return check_runnable(self.hub.fetch(self.ref, split_parts(name), progress=self.progress) / name)

    def _fetch_checkpoint(
        self, prefix: str, names: Sequence[str], weights: str, check_config: CheckConfig | None
    ) -> Path:
        def fetch(wanted: Sequence[str]) -> Path:
            return self.hub.fetch(self.ref, [prefix + name for name in wanted], progress=self.progress) / prefix

        if check_config:
            check_config(read_json(LocalFile(fetch(["config.json"]) / "config.json")))
        stem = shard["stem"] if (shard := SHARD.fullmatch(weights)) else weights.removesuffix(INDEX_SUFFIX)
        shards = [name for name in names if (part := SHARD.fullmatch(name)) and part["stem"] == stem]
        # The weights come last, so that having them means having the rest.
        return fetch(list(dict.fromkeys([*(name for name in SIDE_FILES if name in names), weights, *shards])))
