"""Every setting and limit, and where each comes from: flags, then WORKBENCH_* variables, then a config file."""

import ipaddress
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

import msgspec
from msgspec import Meta

from workbench.configuration.environment import read_variables
from workbench.configuration.units import bytes_in
from workbench.configuration.values import build, host_name
from workbench.errors import WorkbenchError
from workbench.messages import Message

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
CONFIG_VERSION = 1
MB = 1000**2
GB = 1000**3


class EngineSetting(NamedTuple):
    label: Message
    meaning: Message
    only_speed: bool = False
    """Whether it leaves the engine's memory and answers as they are."""


# What shapes llama.cpp's speed and memory. Each is a flag and a control on the page, and saved runs record them.
ENGINE_SETTINGS = {
    "context": EngineSetting(Message("Context"), Message("Tokens, shared by all replies")),
    "slots": EngineSetting(Message("Slots"), Message("Replies written at once")),
    "threads": EngineSetting(Message("Threads"), Message("For writing replies"), only_speed=True),
    "prefill_threads": EngineSetting(Message("Prefill threads"), Message("For reading prompts"), only_speed=True),
    "batch_size": EngineSetting(Message("Batch size"), Message("Most tokens in one step")),
    "draft_tokens": EngineSetting(Message("Draft tokens"), Message("Most tokens guessed ahead"), only_speed=True),
    "gpu_layers": EngineSetting(Message("GPU layers"), Message("-1 is all, if there is a GPU"), only_speed=True),
    "cache_type": EngineSetting(Message("Cache type"), Message("q8_0 halves its memory")),
    "flash_attention": EngineSetting(
        Message("Flash attention"), Message("Needs less memory, and may be slower on a CPU")
    ),
    "amx": EngineSetting(Message("AMX"), Message("The matrix unit of recent Xeons, which needs more memory")),
}

# What a request gets where it says nothing itself, and the range that settings and requests are both held to.
SAMPLING_SETTINGS = {
    "temperature": Meta(ge=0, le=5),
    "top_k": Meta(ge=0),
    "top_p": Meta(ge=0, le=1),
    "min_p": Meta(ge=0, le=1),
    "repeat_penalty": Meta(ge=0.1, le=5),
    "presence_penalty": Meta(ge=-2, le=2),
    "frequency_penalty": Meta(ge=-2, le=2),
}
REPLY_SETTINGS = (*SAMPLING_SETTINGS, "max_tokens", "reply_schema", "reply_regex", "reply_choices")
KEY_SETTINGS = ("api_key", "remote_key")

Profile = Literal["local", "public", "kiosk"]
Tab = Literal["chat", "tokens", "inspect", "compare", "teach", "traces"]
Positive = Annotated[int, Meta(ge=1)]


class Limits(msgspec.Struct, frozen=True):
    request_bytes: int
    upload_bytes: int
    unpacked_bytes: int
    header_bytes: int
    waiting_requests: int


LOCAL_LIMITS = Limits(32 * MB, 64 * GB, 16 * GB, 256 * MB, 64)
PUBLIC_LIMITS = Limits(4 * MB, 1 * GB, 2 * GB, 100 * MB, 32)


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What the app is built from. docs/settings.md describes each field."""

    # Server
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 7860
    profile: Profile | None = None
    api_key: str | None = None
    require_key: bool = False
    allowed_hosts: tuple[str, ...] = ()
    cors_origins: tuple[str, ...] = ()
    page: bool = True

    # The page
    language: Literal["auto", "en", "zh"] = "auto"
    title: str = "Edge LLM Workbench"
    logo: str | None = None
    welcome: str = ""
    example_prompts: tuple[str, ...] | None = None
    example_pictures: tuple[str, ...] = ()
    show_speeds: bool = True
    tabs: Annotated[tuple[Tab, ...], Meta(min_length=1)] = get_args(Tab)

    # Models
    model: str = DEFAULT_MODEL
    models: tuple[str, ...] = ()
    max_loaded_models: Positive = 3
    memory: str | None = None
    system_prompt: str = ""
    cache_dir: str | None = None
    data_dir: str | None = None
    runs_dir: str | None = None
    hub_mirror: str | None = None

    # Replies
    temperature: Annotated[float, SAMPLING_SETTINGS["temperature"]] | None = None
    top_k: Annotated[int, SAMPLING_SETTINGS["top_k"]] | None = None
    top_p: Annotated[float, SAMPLING_SETTINGS["top_p"]] | None = None
    min_p: Annotated[float, SAMPLING_SETTINGS["min_p"]] | None = None
    repeat_penalty: Annotated[float, SAMPLING_SETTINGS["repeat_penalty"]] | None = None
    presence_penalty: Annotated[float, SAMPLING_SETTINGS["presence_penalty"]] | None = None
    frequency_penalty: Annotated[float, SAMPLING_SETTINGS["frequency_penalty"]] | None = None
    max_tokens: Positive | None = None
    reply_schema: str | None = None
    reply_regex: str | None = None
    reply_choices: tuple[str, ...] = ()

    # llama.cpp
    context: Annotated[int, Meta(ge=16)] = 4096
    slots: Annotated[int, Meta(ge=1, le=64)] = 8
    batch_size: Annotated[int, Meta(ge=8, le=8192)] = 512
    prefill_chunk: Positive = 64
    draft_tokens: Annotated[int, Meta(ge=0, le=64)] = 63
    threads: Annotated[int, Meta(ge=1, le=512)] | None = None
    prefill_threads: Annotated[int, Meta(ge=1, le=512)] | None = None
    gpu_layers: Annotated[int, Meta(ge=-1)] = -1
    amx: bool | None = None
    flash_attention: bool = True
    cache_type: Literal["f16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "bf16", "f32"] = "f16"
    image_tokens: Annotated[int, Meta(ge=1, le=16384)] = 256
    prefix_cache_bytes: Annotated[int, Meta(ge=0)] | None = None

    # Axera
    tokenizer: str | None = None
    npu_provider: Literal["auto", "chip", "card"] = "auto"
    npu_device: Annotated[int, Meta(ge=0)] = 0

    # Speech
    speech_language: str | None = None

    # Remote servers
    remote_model: str | None = None
    remote_key: str | None = None
    remote_timeout: Annotated[float, Meta(gt=0)] = 120.0

    # Kiosk
    idle_seconds: Positive = 120
    device_name: str | None = None
    keep_questions: bool = False
    keep_questions_days: Annotated[int, Meta(ge=1, le=3650)] = 60

    # Limits; unset ones follow the profile
    max_request_bytes: Positive | None = None
    max_upload_bytes: Positive | None = None
    max_unpacked_bytes: Positive | None = None
    max_header_bytes: Positive | None = None
    max_waiting_requests: Annotated[int, Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "allowed_hosts", tuple(map(host_name, self.allowed_hosts)))
        msgspec.structs.force_setattr(self, "tabs", tuple(dict.fromkeys(self.tabs)))
        if self.memory and not self.memory_bytes:
            raise WorkbenchError("The setting 'memory' must be a size with its unit, such as 450MB or 2GB.")
        if not self.shown_tabs:
            raise WorkbenchError("The Compare tab needs the local profile. Add another to the setting 'tabs'.")

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)

    @property
    def active_profile(self) -> Profile:
        """`allowed_hosts` means that a proxy lets others in, so without a key they are strangers."""
        is_owners_alone = self.on_loopback and (self.api_key or not self.allowed_hosts)
        return self.profile or ("local" if is_owners_alone else "public")

    @property
    def shown_tabs(self) -> tuple[Tab, ...]:
        """In the operator's order. All that Compare and Teach do needs the local profile."""
        return tuple(tab for tab in self.tabs if tab not in ("compare", "teach") or self.active_profile == "local")

    @property
    def limits(self) -> Limits:
        defaults = LOCAL_LIMITS if self.active_profile == "local" else PUBLIC_LIMITS
        chosen = {name: getattr(self, f"max_{name}") for name in Limits.__struct_fields__}
        return msgspec.structs.replace(defaults, **{name: value for name, value in chosen.items() if value is not None})

    @property
    def memory_bytes(self) -> int | None:
        return bytes_in(self.memory) if self.memory else None

    @property
    def prefix_memory(self) -> int:
        """Bytes of RAM for conversations that have left the KV cache, and for checkpoints."""
        if self.prefix_cache_bytes is not None:
            return self.prefix_cache_bytes
        return min(512 * MB, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 10)

    @property
    def cache(self) -> Path:
        """For what can be made again, such as converted models. Downloads stay in the Hugging Face cache."""
        return _own_folder(self.cache_dir, "XDG_CACHE_HOME", ".cache")

    @property
    def data(self) -> Path:
        """For what cannot be made again, such as saved runs and uploaded models. No cleaner deletes it."""
        return _own_folder(self.data_dir, "XDG_DATA_HOME", ".local/share")

    @property
    def runs(self) -> Path:
        """Where saved runs are kept."""
        return Path(self.runs_dir).expanduser() if self.runs_dir else self.data / "runs"

    def __repr__(self) -> str:
        # Keys must not reach a log or a traceback.
        shown = (name for name in self.__struct_fields__ if name not in KEY_SETTINGS)
        return f"Settings({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


def _own_folder(chosen: str | None, variable: str, in_home: str) -> Path:
    if chosen:
        return Path(chosen).expanduser()
    return Path(os.environ.get(variable) or Path.home() / in_home) / "edge-llm-workbench"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def load_settings(
    flags: Mapping[str, object] | None = None,
    config: Path | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """Merge the three sources. A flag whose value is None was not given."""
    return settings_from(given_values(flags, config, environ))


def given_values(
    flags: Mapping[str, object] | None, config: Path | None, environ: Mapping[str, str] = os.environ
) -> dict[str, object]:
    given = {name: value for name, value in (flags or {}).items() if value is not None}
    values: dict[str, object] = {}
    for source in (read_config(config) if config else {}, read_environment(environ), given):
        if "model" in source and "model" in values and not _same_place(source["model"], values["model"]):
            values.pop("tokenizer", None)  # it was given for the model that is being replaced
        values |= source
    return values


def _same_place(first: object, second: object) -> bool:
    """A config file's paths have been made absolute, and a flag's have not."""
    return os.path.realpath(str(first)) == os.path.realpath(str(second))


def settings_from(values: Mapping[str, object]) -> Settings:
    """Check plain values, which may all be text, and build the settings from them."""
    return build(values, Settings)


def with_changes(settings: Settings, changes: Mapping[str, object]) -> Settings:
    """A checked copy. None takes a setting back to its default."""
    values = msgspec.structs.asdict(settings) | dict(changes)
    return settings_from({name: value for name, value in values.items() if value is not None})


def without_reply_defaults(settings: Settings) -> Settings:
    """For work that measures a model, whose result must not depend on how the operator likes replies."""
    return with_changes(settings, dict.fromkeys(REPLY_SETTINGS))


def read_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    return dict(read_variables(environ, Settings.__struct_fields__))


def read_config(path: Path) -> dict[str, Any]:
    from workbench.configuration.file import read_file  # only commands that are given a file pay for importing YAML

    return read_file(path, Settings, CONFIG_VERSION)
