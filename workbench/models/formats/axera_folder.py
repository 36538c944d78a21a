"""Finding the parts of an Axera (Pulsar2) language model from file names and its JSON configs, without the device.

The .axmodel files are opaque here: their shapes can be had only from the NPU's runtime.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.config import Config, language_model, text, whole
from workbench.models.files import File, Listing, list_folder, read_json
from workbench.models.formats.axera_vision import ENCODER_KEYS, package_vision

Layout = Literal["sibling", "axllm", "flat", "bare"]

_LAYER = re.compile(r"(?P<stem>(?P<prefix>[^.].*?)(?:_p(?P<slice>\d+))?)_l(?P<index>\d{1,3})(?:_together)?\.axmodel")
# Endings in order of preference, each with its bytes per value.
_EMBEDDINGS = {".bfloat16.bin": 2, ".bf16.bin": 2, "embed_tokens.weight.npy": 4, ".float32.bin": 4}
# Gemma 4's table, projection and norm: the package's key for each, and the tensor that its file is named after.
_PER_LAYER = {
    "filename_tokens_embed_per_layer": "embed_tokens_per_layer",
    "filename_per_layer_model_projection": "per_layer_model_projection",
    "filename_per_layer_projection_norm": "per_layer_projection_norm",
}
_ELSEWHERE_KEYS = (*ENCODER_KEYS, "url_tokenizer_model")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json")
_NPY_HEADER_BYTES = 4096


@dataclass(frozen=True, kw_only=True)
class AxeraFolder:
    """One build of a model. Names are relative to the folder or repository, and None where a part is absent."""

    layout: Layout
    """`sibling`: the Hugging Face files have a folder of their own; `axllm`: an ax-llm package;
    `flat`: a Hugging Face config lies beside the layers; `bare`: there is no config."""
    directory: str
    prefix: str
    slice_tokens: int | None
    """The prefill slice, as the file names state it; None for a build with no prefill."""
    layers: tuple[str, ...]
    post: str | None
    embeddings: str | None
    per_layer: tuple[str, ...]
    """Gemma 4's table, projection and norm for its per-layer inputs."""
    encoder: str | None
    """The vision encoder, if it is of a kind that is run."""
    tokenizer_directory: str | None
    """Where a Hugging Face tokenizer is; "" is the top."""
    package: Config
    """ax-llm's config.json, or empty."""
    model: Config
    """The Hugging Face config.json, or empty."""
    sampling: Config
    """post_config.json, or empty."""
    config_files: tuple[str, ...]
    """The files that those three were looked for in."""
    missing: tuple[Message, ...]
    """Why the build cannot run, each with its remedy. A tokenizer is not counted: it may be given separately."""

    @property
    def weights(self) -> tuple[str, ...]:
        return (*self.layers, *filter(None, (self.post, self.embeddings, self.encoder)), *self.per_layer)

    @property
    def vocabulary_size(self) -> int | None:
        return whole(self.package, "tokens_embed_num") or whole(self.model, "vocab_size")

    @property
    def hidden_size(self) -> int | None:
        return whole(self.package, "tokens_embed_size") or whole(self.model, "hidden_size")


def is_embedding(package: Config) -> bool:
    """Whether ax-llm's config.json is an embedding model's. Older packages name a type of embedding instead."""
    stated = (package.get(key) for key in ("is_embedding", "embedding", "embedding_type", "EMBEDDING_TYPE"))
    return any(str(value).lower() not in ("none", "false", "0", "") for value in stated)


def list_builds(names: Iterable[str]) -> list[str]:
    """The folders that hold layer files. A repository often has one for each chip."""
    return sorted({posixpath.dirname(name) for name in names if _LAYER.fullmatch(posixpath.basename(name))})


def find_parts(files: Listing, within: str = "") -> AxeraFolder:
    """The build in a listing, or the one under its folder `within`."""
    directory = _choose_build(files, within)
    configs: dict[str, Config] = {}

    def config(folder: str | None, name: str = "config.json") -> Config:
        path = posixpath.join(folder or "", name)
        if folder is None or path not in files:
            return {}
        return configs.setdefault(path, read_json(files[path]))

    above = posixpath.dirname(directory)
    near = [config(folder) for folder in dict.fromkeys((directory, above))]
    package = next((found for found in near if "template_filename_axmodel" in found), {})
    tokenizer = _find_tokenizer(files, directory)
    model = next((found for found in (near[0], config(tokenizer), near[-1]) if "model_type" in found), {})
    layout: Layout = "axllm" if package else "flat" if "model_type" in near[0] else "sibling" if model else "bare"
    model = language_model(model)
    stated_sampling = _stated(files, directory, package, "post_config_path")
    sampling = config("", stated_sampling) if stated_sampling else {}
    sampling = sampling or config(directory, "post_config.json") or config(above, "post_config.json")

    beside = sorted(name for name in files if posixpath.dirname(name) == directory)
    first, layers = _find_layers(beside, _named(package, "template_filename_axmodel"))
    post = _first_ending(beside, _named(package, "filename_post_axmodel"), f"{first['prefix']}_post.axmodel")
    tables = [name for name in beside if "per_layer" not in posixpath.basename(name)]
    embeddings = _first_ending(tables, _named(package, "filename_tokens_embed"), *_EMBEDDINGS)
    needs_per_layer = first["prefix"].lower().startswith("gemma4")
    per_layer = {
        tensor: _stated(files, directory, package, key) or _first_ending(beside, *_table_endings(tensor))
        for key, tensor in (_PER_LAYER.items() if needs_per_layer else ())
    }
    expected = whole(package, "axmodel_num") or whole(model, "num_hidden_layers") or 0
    return AxeraFolder(
        layout=layout,
        directory=directory,
        prefix=first["prefix"],
        slice_tokens=int(first["slice"]) if first["slice"] else None,
        layers=tuple(layers[index] for index in sorted(layers)),
        post=post,
        embeddings=embeddings,
        per_layer=tuple(filter(None, per_layer.values())),
        encoder=_stated(files, directory, package, *ENCODER_KEYS) if package_vision(package) else None,
        tokenizer_directory=tokenizer,
        package=package,
        model=model,
        sampling=sampling,
        config_files=tuple(configs),
        missing=(*_missing(first["prefix"], layers, expected, post, embeddings), *_missing_tables(per_layer)),
    )


def with_companions(folder: Path, files: Listing) -> tuple[Listing, str]:
    """Given the layers' own folder, add the one beside it that holds their tokenizer. Also returns the new `within`."""
    if package := find_parts(files).package:
        return _with_stated_files(folder, files, [text(package, key) for key in _ELSEWHERE_KEYS])
    if _find_tokenizer(files, "") is not None:
        return files, ""
    # Only relatives count: the folder above may hold any number of other models.
    related = [other for other in folder.parent.glob("*/") if _is_companion(other.name, folder.name)]
    if not related:
        return files, ""
    around: dict[str, File] = {f"{folder.name}/{name}": file for name, file in files.items()}
    around |= {f"{other.name}/{name}": file for other in related for name, file in list_folder(other).items()}
    around |= {name: file for name, file in list_folder(folder.parent).items() if name == "post_config.json"}
    return around, folder.name


def _with_stated_files(folder: Path, files: Listing, stated: Iterable[str]) -> tuple[Listing, str]:
    """A package may keep a part in a folder of its own, or in the one above. Nothing further away is looked at."""
    around: dict[str, File] = {f"{folder.name}/{name}": file for name, file in files.items()}
    for path in stated:
        name = posixpath.normpath(posixpath.join(folder.name, path))
        if not name.startswith(("/", "../")):
            above, own = posixpath.split(name)
            if file := list_folder(folder.parent / above).get(own):
                around[name] = file
    if all(name.startswith(f"{folder.name}/") for name in around):
        return {name.partition("/")[2]: file for name, file in around.items()}, ""
    return around, folder.name


def no_layers() -> WorkbenchError:
    return WorkbenchError(
        "There are no layer files such as llama_p128_l0_together.axmodel here. "
        "Name the folder of a language model built by Pulsar2."
    )


def embedding_mismatch(name: str, size: int, vocabulary: int, hidden: int) -> Message | None:
    """What is wrong with an embeddings file of this many bytes, if anything."""
    expected = vocabulary * hidden * embedding_value_bytes(name)
    if 0 <= size - expected <= (_NPY_HEADER_BYTES if name.endswith(".npy") else 0):
        return None
    return Message(
        "{name} holds {size:,} bytes, and {vocabulary:,} embeddings of width {hidden:,} take {expected:,}. "
        "It is cut short or from another model: download it again.",
        name=posixpath.basename(name),
        size=size,
        vocabulary=vocabulary,
        hidden=hidden,
        expected=expected,
    )


def embedding_value_bytes(name: str) -> int:
    return 4 if name.endswith((".npy", ".float32.bin")) else 2


def _choose_build(names: Iterable[str], within: str) -> str:
    builds = [build for build in list_builds(names) if not within or f"{build}/".startswith(f"{within}/")]
    if within in builds:
        return within
    if not builds:
        raise no_layers()
    if len(builds) > 1:
        raise WorkbenchError(
            "There are several builds here: {builds}. Add the folder of the one for your chip to the model's name.",
            builds=", ".join(builds),
        )
    return builds[0]


def _find_layers(beside: list[str], template: str) -> tuple[re.Match[str], dict[int, str]]:
    """One layer's parsed name, and every layer's file by its number."""
    sets: dict[str, dict[int, str]] = defaultdict(dict)
    parsed = {}
    for name in beside:
        if match := _LAYER.fullmatch(posixpath.basename(name)):
            sets[match["stem"]][int(match["index"])] = name
            parsed[match["stem"]] = match
    named = _LAYER.fullmatch(template.replace("%d", "0"))
    stems = [named["stem"]] if named and named["stem"] in sets else sorted(sets)
    if len(stems) > 1:
        raise WorkbenchError(
            "The folder mixes the layers of several builds: {builds}. Give each a folder of its own.",
            builds=", ".join(stems),
        )
    return parsed[stems[0]], sets[stems[0]]


def _find_tokenizer(names: Iterable[str], directory: str) -> str | None:
    folders = sorted({posixpath.dirname(name) for name in names if posixpath.basename(name) in _TOKENIZER_FILES})
    own = posixpath.basename(directory)
    for candidates in (
        [folder for folder in folders if folder == directory],
        [folder for folder in folders if posixpath.basename(folder).lower() == own.lower().removesuffix("_axmodel")],
        [folder for folder in folders if folder == posixpath.dirname(directory)],
        folders,
    ):
        if len(candidates) == 1:
            return candidates[0]
    return None


def _is_companion(name: str, layers_folder: str) -> bool:
    """Whether a folder's name ties it to the layers': Name for Name_axmodel, qwen3_tokenizer for qwen3-0.6b-ax650."""
    name, own = name.lower(), layers_folder.lower()
    stem = re.sub(r"[-_.]?tokenizer$", "", name)
    return name != own and (name == own.removesuffix("_axmodel") or (stem != name and own.startswith(stem)))


def _first_ending(names: list[str], *endings: str) -> str | None:
    visible = [name for name in names if not posixpath.basename(name).startswith(".")]
    return next((name for ending in endings if ending for name in visible if name.endswith(ending)), None)


def _named(package: Config, key: str) -> str:
    return posixpath.basename(str(package.get(key) or ""))


def _stated(files: Listing, directory: str, package: Config, *keys: str) -> str | None:
    """The file that the package names: from the layers' folder or the one above, or else beside the layers."""
    stated = text(package, *keys)
    places = ((directory, stated), (directory, "..", stated), (directory, posixpath.basename(stated)))
    return next((name for place in places if (name := posixpath.normpath(posixpath.join(*place))) in files), None)


def _table_endings(tensor: str) -> list[str]:
    return [f"{tensor}.weight{ending}" for ending in (".bfloat16.bin", ".bf16.bin", ".npy")]


def _missing_tables(per_layer: Mapping[str, str | None]) -> Iterator[Message]:
    for tensor, name in per_layer.items():
        if name is None:
            yield Message("Gemma 4 needs {name} beside the layers. Download it again.", name=f"{tensor}.weight.npy")


def _missing(
    prefix: str, layers: Mapping[int, str], expected: int, post: str | None, embeddings: str | None
) -> Iterator[Message]:
    total = min(max(expected, max(layers) + 1), 1000)
    if absent := [str(index) for index in range(total) if index not in layers]:
        yield Message(
            "Of the model's {total} layers, these are missing: {layers}. Download the model again.",
            total=total,
            layers=", ".join(absent[:12]) + ("…" if len(absent) > 12 else ""),
        )
    if post is None:
        yield Message("The post model {name} is missing. Download the model again.", name=f"{prefix}_post.axmodel")
    if embeddings is None:
        yield Message(
            "The embeddings are missing. Put model.embed_tokens.weight.bfloat16.bin (or .npy) beside the layers."
        )
