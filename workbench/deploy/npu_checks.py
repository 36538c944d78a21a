"""The doctor's checks of an Axera NPU: what only a real board can confirm (docs/unverified.md)."""

import io
import re
from collections.abc import Iterator
from functools import partial

from PIL import Image

from workbench.chat.service import ChatService
from workbench.core.formatting import format_bytes
from workbench.core.jobs import Job
from workbench.core.progress import OnProgress
from workbench.deploy.check import Check
from workbench.engines.axera.device_memory import ChipMemory
from workbench.engines.axera.opening import list_groups
from workbench.engines.axera.self_test import prefill_against_decode
from workbench.engines.axera.source import Prepared
from workbench.engines.contract import EngineInfo
from workbench.models.config import text
from workbench.prompts.messages import Picture, Turn
from workbench.prompts.request import ChatRequest, Sampling
from workbench.settings import Settings

SEND_REPORT = "Send this whole report to the workbench's maintainers."
# On the stand-in NPU a sound engine stays under 0.15 with SmolLM2, and a wrong mask or index gives over 0.4.
_MOST_DISTANCE = 0.25
_REPLY_TOKENS = 12


def describe_memory(memory: ChipMemory) -> str:
    """The free part is to the megabyte, so that two reports show a small loss."""
    return f"{memory.free // 10**6:,} MB free of {format_bytes(memory.total)}"


def check_files(prepared: Prepared, settings: Settings, progress: OnProgress) -> Iterator[Check]:
    """Shape groups come first, so that they are shown even if the build is then refused."""
    tokenizer = " ".join([prepared.tokenizer.name, text(prepared.package, "tokenizer_type")]).strip()
    yield Check("Axera build", f"{len(prepared.layers)} layers; {prepared.embeddings.name}; {tokenizer}")
    for name, groups in Job(partial(list_groups, prepared, settings), holds_device=True).result(progress).items():
        yield Check("File", name)
        for index, group in enumerate(groups):
            for side, tensors in (("in", group.inputs), ("out", group.outputs)):
                listed = ", ".join(f"{tensor.name} {tensor.dtype}{list(tensor.shape)}" for tensor in tensors)
                yield Check(f"  group {index} {side}", listed)
    if why_blind := prepared.architecture.why_blind:
        yield Check("Pictures", str(why_blind))
    if prepared.is_embedding:
        return
    if measured := Job(partial(prefill_against_decode, prepared, settings), holds_device=True).result(progress):
        count, distance = measured
        found = f"{count} tokens in slices and one by one give logits {distance:.3f} apart"
        advice = f"That should be under {_MOST_DISTANCE}, so replies to long prompts may be wrong. {SEND_REPORT}"
        yield Check("Prefill", found, "" if distance < _MOST_DISTANCE else advice)


def check_replies(chat: ChatService, info: EngineInfo, asked: ChatRequest, reply: str) -> Iterator[Check]:
    """`asked` is the request that has just given `reply`."""
    again = chat.submit(asked).collect()
    assert again.finished
    is_same = again.reasoning + again.text == reply
    found = f"{again.finished.cached_tokens} tokens reused; {'the same' if is_same else 'another'} reply"
    advice = f"It should be the same, unless two words were almost equally likely. {SEND_REPORT}"
    yield Check("Asked again", found, "" if is_same else advice)
    if info.sees:
        yield _check_colour(chat, asked.thinking)


def check_memory_returned(before: ChipMemory | None, loaded: ChipMemory | None, after: ChipMemory | None) -> Check:
    if not (before and loaded and after):
        return Check("NPU memory", "not reported: only the on-chip NPU's driver says how much is free")
    found = f"the model took {format_bytes(max(0, before.free - loaded.free))}"
    if after.free >= before.free:
        return Check("NPU memory", f"{found}; all of it was given back")
    advice = f"Unless another NPU program started meanwhile, only a reboot will free it. {SEND_REPORT}"
    return Check("NPU memory", f"{found}; {format_bytes(before.free - after.free)} was not given back", advice)


def _check_colour(chat: ChatService, thinking: bool | None) -> Check:
    """Red above blue. An encoder that wants its channels, or its rows, in the other order sees blue at the top."""
    file, picture = io.BytesIO(), Image.new("RGB", (256, 256), "red")
    picture.paste("blue", (0, 128, 256, 256))
    picture.save(file, "PNG")
    turn = Turn("user", "What color is the top half? Answer in one word.", pictures=(Picture(file.getvalue()),))
    request = ChatRequest(
        messages=(turn,), sampling=Sampling(temperature=0), max_tokens=_REPLY_TOKENS, thinking=thinking
    )
    answer = " ".join(chat.submit(request).collect().text.split())
    advice = (
        f"The answer should be red. If it is blue, the encoder takes colours or rows in another order. {SEND_REPORT}"
    )
    return Check("Red above blue", f"the top is: {answer}", "" if says_red(answer) else advice)


def says_red(answer: str) -> bool:
    """Whether the first colour that it names is red. "Coloured" names none."""
    colour = re.search(r"\b(red|blue)\b|红|蓝", answer.lower())
    return colour is not None and colour[0] in ("red", "红")
