"""One prompt put to several models, to read their answers side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from workbench.cases.task import Task
from workbench.chat.model_names import public_name, split_served_name
from workbench.chat.service import ChatService
from workbench.core.progress import OnProgress, Progress
from workbench.engines.reply import Completion
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.refs import names_server
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest
from workbench.settings import Settings

MAX_TOKENS = 512


@dataclass
class Answer:
    name: str
    reply: Completion = field(default_factory=Completion)
    error: WorkbenchError | None = None


def ask_each(
    refs: Sequence[str],
    prompt: str,
    system: str,
    settings: Settings,
    progress: OnProgress,
    on_change: Callable[[Sequence[Answer]], None],
) -> list[Answer]:
    """One after another, so that each has the machine to itself, and greedily, so that no difference is luck."""
    if not prompt.strip():
        raise WorkbenchError("Type the prompt that the models should answer.")
    task = Task(system=system if system.strip() else "", max_tokens=MAX_TOKENS)
    request = task.fill(ChatRequest(messages=(Turn("user", prompt),)))
    answers = [Answer(public_name(ref, settings)) for ref in refs]
    with ChatService(settings) as chat:
        for ref, answer in zip(refs, answers, strict=True):
            on_change(answers)
            try:
                address, served = split_served_name(ref)
                info = chat.load(address, progress, remote_model=served)
                answer.name = info.model if names_server(ref) else answer.name
                progress(Progress(Message("Asking {name}", name=answer.name)))
                with chat.submit(request) as reply:
                    answer.reply = reply.completion
                    for _ in reply:
                        on_change(answers)
            except WorkbenchError as error:
                answer.error = error
            chat.close()
    return answers
