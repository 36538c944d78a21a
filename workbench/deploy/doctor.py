"""What this machine can run, with the fix for each thing that is missing; and a trial of one model on it."""

import importlib.metadata
import operator
import os
import platform
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from workbench.chat.service import ChatService
from workbench.core.formatting import format_bytes
from workbench.core.jobs import Job
from workbench.core.machine import device_name, usable_threads
from workbench.core.progress import OnProgress, no_progress
from workbench.deploy import npu_checks
from workbench.deploy.check import Check
from workbench.deploy.cpu_features import Build, cpu_features, features_of, llama_build, switches_of
from workbench.engines.axera.device_memory import chip_memory
from workbench.engines.axera.runtime import Device, available_providers
from workbench.engines.axera.source import Prepared
from workbench.engines.contract import EngineInfo
from workbench.engines.launching import prepare_launch
from workbench.errors import WorkbenchError
from workbench.llama.install_note import install_under_way
from workbench.llama.kernels import KERNELS, best_kernels
from workbench.models.locate import read_ref
from workbench.models.refs import RemoteRef
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest, EmbeddingRequest, InvalidRequestError, Sampling, TranscriptionRequest
from workbench.settings import GB, Settings, without_reply_defaults
from workbench.speech import SAMPLE, SAMPLE_WORDS

_REBUILD = f"Compile it for this CPU: {shlex.quote(sys.executable)} -m workbench.llama.installing"
_QUESTION = "What is the capital of France?"
_RELATED, _UNRELATED = "Paris is the capital of France.", "Knead the dough for ten minutes."
_TRIAL_TOKENS = 16


def check_machine(settings: Settings) -> Iterator[Check]:
    features = cpu_features()
    yield Check("Workbench", f"{_version('edge-llm-workbench') or 'a checkout'} on Python {platform.python_version()}")
    yield Check("Machine", f"{device_name()}; {platform.system()} {platform.release()} {platform.machine()}")
    yield Check("CPU features", " ".join(features) or "none reported")
    yield check_threads(settings.threads, usable_threads())
    yield _check_memory()
    yield _check_llama(features)
    yield _check_npu(settings)
    if memory := chip_memory():
        yield Check("NPU memory", npu_checks.describe_memory(memory))
    yield _check_torch()
    yield check_folder("Cache folder", settings.cache, "WORKBENCH_CACHE_DIR")
    from huggingface_hub.constants import HF_HUB_CACHE

    yield check_folder("Downloads", Path(HF_HUB_CACHE), "HF_HOME")


def try_model(settings: Settings, progress: OnProgress = no_progress) -> Iterator[Check]:
    """Load `settings.model` and use it a little. An Axera build also gets the checks that only a board can settle."""
    ref = read_ref(settings.model, settings)
    prepared = None if isinstance(ref, RemoteRef) else prepare_launch(ref, settings, progress).prepared
    on_npu, before = isinstance(prepared, Prepared), chip_memory()
    if isinstance(prepared, Prepared):
        yield from npu_checks.check_files(prepared, settings, progress)
    with ChatService(without_reply_defaults(settings)) as chat:
        info = chat.load(progress=progress)
        loaded = chip_memory()
        yield Check("Model", f"{info.model} on {info.engine}" + (f", context {info.context}" if info.context else ""))
        if info.chats:
            yield from _try_chatting(chat, info, on_npu)
        else:
            yield _try_hearing(chat) if info.hears else _try_embedding(chat)
    if on_npu:
        yield npu_checks.check_memory_returned(before, loaded, chip_memory())
        yield Check("Report", f"No board has confirmed this engine yet, so yours helps. {npu_checks.SEND_REPORT}")


def _try_chatting(chat: ChatService, info: EngineInfo, on_npu: bool) -> Iterator[Check]:
    request = partial(
        ChatRequest,
        sampling=Sampling(temperature=0),
        max_tokens=_TRIAL_TOKENS,
        thinking=False if info.has_thinking_switch else None,
    )
    asked = request(messages=(Turn("user", _QUESTION),))
    try:
        reply = chat.submit(asked).collect()
    except InvalidRequestError:  # a base model has no chat template
        asked = request(prompt=f"{_QUESTION}\n")
        reply = chat.submit(asked).collect()
    end = reply.finished
    assert end
    yield Check("Asked", _QUESTION)
    yield Check("Reply", " ".join((reply.reasoning + reply.text).split()))
    figures = [f"{end.prompt_tokens} prompt and {end.completion_tokens} generated tokens"]
    figures += [f"first token after {end.first_token_seconds:.2f} s"] if end.first_token_seconds else []
    figures += [f"then {end.decode_rate:.1f} tokens/s"] if end.decode_rate else []
    yield Check("Speed", ", ".join(figures) + ("" if end.exact else " (estimated)"))
    if on_npu:
        yield from npu_checks.check_replies(chat, info, asked, reply.reasoning + reply.text)


def _try_hearing(chat: ChatService) -> Check:
    started = time.perf_counter()
    heard = chat.submit(TranscriptionRequest(SAMPLE.read_bytes(), "en")).collect().text
    is_right = heard.lower().rstrip(".?") == SAMPLE_WORDS.lower().rstrip("?")
    found = f"{heard or 'Nothing'} ({time.perf_counter() - started:.2f} s)"
    return Check("Heard", found, "" if is_right else f"The recording says: {SAMPLE_WORDS}")


def _try_embedding(chat: ChatService) -> Check:
    question, *others = chat.submit(EmbeddingRequest((_QUESTION, _RELATED, _UNRELATED))).collect().vectors
    related, unrelated = (sum(map(operator.mul, question, other)) for other in others)
    found = f"{len(question)} values; a question's cosine is {related:.2f} to its answer, {unrelated:.2f} to other text"
    return Check("Vectors", found, "" if related > unrelated else "The answer should be nearer. Check it in Inspect.")


def check_threads(chosen: int | None, usable: int) -> Check:
    found = f"{usable} usable of {os.cpu_count()}" + (f"; the setting is {chosen}" if chosen else "")
    too_many = f"Lower the threads setting to {usable}: threads that share a core slow llama.cpp down."
    return Check("Threads", found, too_many if chosen and chosen > usable else "")


def check_llama_build(build: Build, features: list[str]) -> Check:
    device = "GPU" if build["gpu_offload"] else "CPU only"
    found = f"llama-cpp-python {build['version']}; {' '.join(switches_of(build))}; {device}"
    used = features_of(build)
    # An instruction that none of llama.cpp's kernels for this CPU uses is not worth a compile.
    usable = next(
        (kinds[name] for machine, kinds in KERNELS.items() if (name := best_kernels({*features}, machine))), ()
    )
    # With no features reported, as on macOS, the CPU's are unknown.
    if features and (lacking := [feature for feature in used if feature not in features]):
        return Check("llama.cpp", found, f"This CPU lacks {', '.join(lacking)}, so the build may crash. {_REBUILD}")
    if unused := [feature for feature in features if feature in usable and feature not in used]:
        advice = f"The build does not use {', '.join(unused)}. It is slower than this CPU allows."
        return Check("llama.cpp", found, f"{advice} {_REBUILD}")
    return Check("llama.cpp", found)


def check_folder(name: str, folder: Path, variable: str) -> Check:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if os.path.exists(path))  # noqa: PTH110
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Check(name, f"{folder} cannot be written", f"Set {variable} to a folder that you may write to.")
    free = shutil.disk_usage(existing).free
    scarce = f"Free some space, or set {variable} to a folder on a larger disk."
    return Check(name, f"{folder}; {format_bytes(free)} free", scarce if free < 2 * GB else "")


def _check_memory() -> Check:
    memory = psutil.virtual_memory()
    found, available = f"{format_bytes(memory.available)} available of {format_bytes(memory.total)}", memory.available
    with suppress(OSError, ValueError):  # no container, or "max" for no limit
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        found, available = f"{found}; this container may use {format_bytes(limit)}", min(available, limit)
    scarce = "The default model needs about 1 GB. Close other programs, or use a smaller model or --context."
    return Check("Memory", found, scarce if available < GB else "")


def _check_llama(features: list[str]) -> Check:
    if compiling := install_under_way():
        return Check("llama.cpp", f"being compiled ({compiling.done:.0f}%)")
    if not _version("llama-cpp-python"):
        return Check("llama.cpp", "not installed (extra 'llama')", "For GGUF and safetensors models, run: make install")
    try:
        return check_llama_build(llama_build(), features)
    except WorkbenchError as error:
        return Check("llama.cpp", f"does not start: {error}", _REBUILD)


def _check_npu(settings: Settings) -> Check:
    try:
        providers, chosen = Job(partial(_find_providers, settings)).result()
    except WorkbenchError as error:
        return Check("Axera NPU", "no provider (needed only for Axera models)", str(error))
    version = _version("axengine") or "(unversioned)"
    return Check("Axera NPU", f"axengine {version}; providers: {', '.join(providers)}; models go to the {chosen}")


def _check_torch() -> Check:
    versions = {name: _version(name) for name in ("torch", "transformers")}
    if all(versions.values()):
        return Check("Extra 'torch'", ", ".join(f"{name} {version}" for name, version in versions.items()))
    return Check(
        "Extra 'torch'", "not installed", "To run classifiers, or tokenizers in old formats, run: make install"
    )


# Run in a job, where a crashing driver is a finding and not our end.
def _find_providers(settings: Settings, progress: OnProgress) -> tuple[list[str], str]:
    return available_providers(), Device.choose(settings).provider


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None
