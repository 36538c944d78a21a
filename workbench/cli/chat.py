import sys
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import Annotated

import typer

from workbench.chat.contract import Accepted, ChatRequest, Event, Finished, Reasoning, Sampling, Text, Turn
from workbench.chat.reply import Completion, Reply
from workbench.chat.service import ChatService
from workbench.cli import options
from workbench.cli.output import print_json, printable, show_progress
from workbench.errors import WorkbenchError

Ask = Callable[[list[Turn]], Completion]


def command(
    prompt: Annotated[str | None, typer.Argument(help="Answer this and stop; - reads it from standard input.")] = None,
    model: options.ChatModel = None,
    system_prompt: Annotated[str | None, typer.Option("--system", metavar="TEXT", help="A system prompt.")] = None,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", help="The longest reply.")] = None,
    temperature: Annotated[float | None, typer.Option(metavar="T", help="0 always takes the likeliest token.")] = None,
    top_p: Annotated[float | None, typer.Option(metavar="P")] = None,
    top_k: Annotated[int | None, typer.Option(metavar="K")] = None,
    min_p: Annotated[float | None, typer.Option(metavar="P")] = None,
    repeat_penalty: Annotated[float | None, typer.Option(metavar="R")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N")] = None,
    stop: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="End the reply here; repeatable.")] = None,
    thinking: Annotated[bool | None, typer.Option(help="The template's reasoning switch, if it has one.")] = None,
    context: options.ContextSize = None,
    threads: options.Threads = None,
    gpu_layers: options.GpuLayers = None,
    remote_model: options.RemoteModel = None,
    tokenizer: options.Tokenizer = None,
    npu_provider: options.NpuProvider = None,
    npu_device: options.NpuDevice = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
) -> None:
    """Chat with a model. With no PROMPT, each line is a turn; /clear starts again and /exit ends."""
    settings = options.settings_of(locals())
    sampling = Sampling(
        temperature=temperature, top_p=top_p, top_k=top_k, min_p=min_p, repeat_penalty=repeat_penalty, seed=seed
    )
    request = partial(ChatRequest, sampling=sampling, max_tokens=max_tokens, stop=tuple(stop or ()), thinking=thinking)
    question = sys.stdin.read() if prompt == "-" else prompt
    if question is not None and not question.strip():
        raise WorkbenchError("The prompt is empty. Write something for the model to continue.")
    request(prompt="")  # refuse a bad option before the model is loaded

    with ChatService(settings) as chat:
        with show_progress() as progress:
            info = chat.load(progress=progress)
        opened = f"[model: {printable(PurePath(info.path).name if info.path else info.model)}]"

        def ask(turns: list[Turn]) -> Completion:
            return _show(chat.submit(request(messages=tuple(turns), drop_old_turns=True)), as_json)

        if question is None:
            print(opened, file=sys.stderr)
            _converse(ask)
        else:
            ask([Turn("user", question)])
            print(opened, file=sys.stderr)  # afterwards, so that a refusal stays one line


def _converse(ask: Ask) -> None:
    turns: list[Turn] = []
    while True:
        print("> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not line or line.strip() in ("/exit", "/quit"):
            return
        if line.strip() == "/clear":
            turns = []
        elif line.strip():
            asked = [*turns, Turn("user", line.rstrip("\r\n"))]
            try:
                turns = [*asked, Turn("assistant", ask(asked).text)]
            except WorkbenchError as error:
                print(f"error: {printable(str(error))}", file=sys.stderr)


def _show(reply: Reply, as_json: bool) -> Completion:
    """Print a reply as it comes. Ctrl-C stops the reply, not the program."""
    completion = reply.completion
    with reply:
        while not completion.finished:
            try:
                for event in reply:
                    if not as_json:
                        _print_event(event)
            except KeyboardInterrupt:
                reply.cancel()
    if as_json:
        print_json({"text": completion.text, "reasoning": completion.reasoning, **completion.finished.summary()})
    return completion


def _print_event(event: Event) -> None:
    if isinstance(event, Text | Reasoning):
        print(printable(event.text), end="", flush=True, file=sys.stdout if isinstance(event, Text) else sys.stderr)
    elif isinstance(event, Accepted):
        if event.dropped_messages:
            print(f"[the oldest {event.dropped_messages} messages no longer fit and were left out]", file=sys.stderr)
        if event.notice:
            print(f"[{event.notice}]", file=sys.stderr)
    elif isinstance(event, Finished):
        print(flush=True)
        counts = f"{event.prompt_tokens} prompt, {event.cached_tokens} cached, {event.completion_tokens} generated"
        rate = f", {event.decode_rate:.1f} tokens/s" if event.decode_rate else ""
        print(f"[{counts}{rate}{'' if event.exact else ', estimated'}; {event.finish_reason}]", file=sys.stderr)
