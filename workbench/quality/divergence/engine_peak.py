"""The memory that a GGUF really takes in the chat engine, for work that does not run it there anyway."""

from contextlib import closing
from pathlib import Path

import msgspec

from workbench.core.memory import peak_memory
from workbench.core.progress import OnProgress, Progress
from workbench.engines.launching import prepare_launch
from workbench.engines.local_engine import LocalEngine
from workbench.errors import CancelledError, WorkbenchError
from workbench.messages import Message
from workbench.models.refs import LocalRef
from workbench.prompts.request import ChatRequest, Sampling
from workbench.settings import Settings

_REPLY_TOKENS = 2


def engine_peak(model: Path, name: str, text: str, settings: Settings, progress: OnProgress) -> int | None:
    """After reading about a batch of `text` and starting a reply. None if the engine cannot run this model."""
    stage = Progress(Message("Measuring the memory of {name}", name=name))
    settings = msgspec.structs.replace(settings, system_prompt="")
    # About four bytes make a token, and no token is shorter than a byte, so this always fits the context.
    length = min(4 * settings.batch_size, settings.context // 2)
    prompt = text.encode()[:length].decode(errors="ignore")
    request = ChatRequest(prompt=prompt, max_tokens=_REPLY_TOKENS, sampling=Sampling(temperature=0))
    try:
        launch = prepare_launch(LocalRef(model), settings, lambda _: progress(stage))
        with closing(LocalEngine(launch, lambda _: progress(stage))) as engine:
            engine.submit(request).collect()
            return peak_memory(engine.pid)
    except CancelledError:
        raise
    except WorkbenchError:
        return None
