import sys
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Annotated, Any

import typer

from workbench.cases.task import Task
from workbench.chat.conversation import Conversation, Entry
from workbench.chat.service import ChatService
from workbench.cli import options
from workbench.cli.output import print_json, printable, show_progress
from workbench.core.formatting import format_bytes
from workbench.core.text import clean_text
from workbench.engines.events import Accepted, CallPart, Encoding, Event, Finished, Reasoning, Text, Verdict
from workbench.engines.reply import Completion, Reply
from workbench.errors import WorkbenchError
from workbench.prompts.formats import read_file, read_regex, read_schema, read_typed_tools
from workbench.prompts.messages import Picture, Turn
from workbench.prompts.request import ChatRequest, ReplyFormat, Sampling
from workbench.settings import SAMPLING_SETTINGS

Ask = Callable[[tuple[Turn, ...]], Completion]


@options.with_engine_flags
def command(
    prompt: Annotated[str | None, typer.Argument(help="Answer this and stop; - reads it from standard input.")] = None,
    model: options.ChatModel = None,
    image: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A picture for the first message; repeatable.")
    ] = None,
    system_prompt: Annotated[str | None, typer.Option("--system", metavar="TEXT", help="A system prompt.")] = None,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", help="The longest reply.")] = None,
    temperature: Annotated[float | None, typer.Option(metavar="T", help="0 always takes the likeliest token.")] = None,
    top_p: Annotated[float | None, typer.Option(metavar="P")] = None,
    top_k: Annotated[int | None, typer.Option(metavar="K")] = None,
    min_p: Annotated[float | None, typer.Option(metavar="P")] = None,
    repeat_penalty: Annotated[float | None, typer.Option(metavar="R")] = None,
    presence_penalty: Annotated[float | None, typer.Option(metavar="P")] = None,
    frequency_penalty: Annotated[float | None, typer.Option(metavar="P")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N")] = None,
    stop: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="End the reply here; repeatable.")] = None,
    thinking: Annotated[bool | None, typer.Option(help="The template's reasoning switch, if it has one.")] = None,
    schema: Annotated[Path | None, typer.Option(metavar="FILE", help="Hold the reply to this JSON schema.")] = None,
    regex: Annotated[str | None, typer.Option(metavar="PATTERN", help="Hold it to this regular expression.")] = None,
    choice: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Hold it to one of these; repeatable.")
    ] = None,
    tools: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tools that it may call, in OpenAI's form.")
    ] = None,
    require_tool: Annotated[bool, typer.Option("--require-tool", help="Call a tool for every message.")] = False,
    remote_model: options.RemoteModel = None,
    tokenizer: options.Tokenizer = None,
    npu_provider: options.NpuProvider = None,
    npu_device: options.NpuDevice = None,
    config: options.Config = None,
    as_json: options.AsJson = False,
    **engine: Any,
) -> None:
    """Chat with a model. With no PROMPT, each line is a turn; /clear starts again and /exit ends."""
    arguments = dict(locals())
    settings = options.settings_of(arguments)
    sampling = Sampling(seed=seed, **{name: arguments[name] for name in SAMPLING_SETTINGS})
    limit = settings.limits.request_bytes
    offered = read_file(tools, read_typed_tools, limit) if tools else ()
    if (tools or require_tool) and not offered:
        raise WorkbenchError("There is no tool to call. Give --tools a file that lists at least one.")
    task = Task(sampling=sampling, max_tokens=max_tokens, thinking=thinking, tools=offered, require_tool=require_tool)
    task = task.with_format(_reply_format(schema, regex, choice, limit))

    def request(turns: tuple[Turn, ...]) -> ChatRequest:
        return task.fill(ChatRequest(messages=turns, stop=tuple(stop or ()), drop_old_turns=True))

    question = sys.stdin.read() if prompt == "-" else prompt
    pictures = _read_pictures(image, limit) if image else ()
    if question is not None and not (question.strip() or pictures):
        raise WorkbenchError("The prompt is empty. Write something for the model to continue.")
    request((Turn("user", ""),))  # refuse a bad option before the model is loaded

    with ChatService(settings) as chat:
        with show_progress() as progress:
            info = chat.load(progress=progress)
        opened = f"[model: {printable(PurePath(info.path).name if info.path else info.model)}]"

        def ask(turns: tuple[Turn, ...]) -> Completion:
            return _show(chat.submit(request(turns)), chat, as_json)

        if question is None:
            print(opened, file=sys.stderr)
            _converse(ask, pictures)
        else:
            ask((Turn("user", question, pictures=pictures),))
            print(opened, file=sys.stderr)  # afterwards, so that a refusal stays one line


def _reply_format(schema: Path | None, regex: str | None, choices: list[str] | None, limit: int) -> ReplyFormat | None:
    if sum(given is not None for given in (schema, regex, choices or None)) > 1:
        raise WorkbenchError("A reply has one format. Give only one of --schema, --regex and --choice.")
    if schema:
        return read_file(schema, read_schema, limit)
    if regex is not None:
        return read_regex(regex)
    return ReplyFormat(choices=tuple(map(clean_text, choices))) if choices else None


def _read_pictures(paths: list[Path], limit: int) -> tuple[Picture, ...]:
    from workbench.prompts.pictures import read_picture  # a chat with no pictures does without Pillow

    return tuple(read_picture(path, limit) for path in paths)


def _converse(ask: Ask, pictures: tuple[Picture, ...]) -> None:
    """The pictures go with the first message. After a reply that calls tools, the next lines are their results."""
    conversation = Conversation()
    results: list[str] = []
    while True:
        calls = conversation.waiting_calls()
        print(
            f"result of {printable(calls[len(results)].name)}> " if calls else "> ", end="", file=sys.stderr, flush=True
        )
        line = sys.stdin.readline()
        if not line or line.strip() in ("/exit", "/quit"):
            return
        if line.strip() == "/clear":
            conversation, results = Conversation(), []
            continue
        if calls:
            results.append(line.rstrip("\r\n"))
            if len(results) < len(calls):
                continue
            asked, results = conversation.with_results(len(conversation.messages), results), []
        elif line.strip():
            attached = () if conversation.messages else pictures
            asked = conversation.plus(Entry("user", line.rstrip("\r\n"), pictures=attached))
        else:
            continue
        try:
            conversation = asked.plus(Entry.of_reply(ask(asked.turns())))
        except WorkbenchError as error:
            print(f"error: {printable(str(error))}", file=sys.stderr)


def _show(reply: Reply, chat: ChatService, as_json: bool) -> Completion:
    """Print a reply as it comes. Ctrl-C stops the reply, not the program."""
    completion = reply.completion
    with reply:
        while not completion.finished:
            try:
                for event in reply:
                    if not as_json:
                        _print_event(event, after_text=bool(completion.text))
            except KeyboardInterrupt:
                reply.cancel()
    if as_json:
        said = {"text": completion.text, "reasoning": completion.reasoning, "tool_calls": completion.tool_calls}
        verdict = completion.verdict.summary() if completion.verdict else {}
        print_json(said | verdict | completion.finished.summary() | {"peak_memory_bytes": chat.peak_memory})
    else:
        _print_figures(completion.finished, chat.peak_memory)
    return completion


def _print_event(event: Event, *, after_text: bool) -> None:
    if isinstance(event, Text | Reasoning):
        print(printable(event.text), end="", flush=True, file=sys.stdout if isinstance(event, Text) else sys.stderr)
    elif isinstance(event, CallPart):
        if event.name and (event.index or after_text):
            print()
        print(printable(f"{event.name} {event.arguments}" if event.name else event.arguments), end="", flush=True)
    elif isinstance(event, Verdict):
        facts = ["declined"] if event.declined else []
        facts += [f"confidence {event.confidence:.0%}"] if event.confidence is not None else []
        facts += [
            f"{source.file}, {f'page {source.page}' if source.page else source.heading}" for source in event.sources
        ]
        print(f"\n[{printable('; '.join(facts))}]", end="", file=sys.stderr)
    elif isinstance(event, Encoding):
        if event.done < event.total:
            print(f"[encoding pictures: tile {event.done + 1} of {event.total}]", file=sys.stderr)
    elif isinstance(event, Accepted):
        if event.dropped_messages:
            print(f"[the oldest {event.dropped_messages} messages no longer fit and were left out]", file=sys.stderr)
        if event.notice:
            print(f"[{event.notice}]", file=sys.stderr)


def _print_figures(end: Finished, peak_memory: int | None) -> None:
    print(flush=True)
    counts = f"{end.prompt_tokens} prompt, {end.cached_tokens} cached, {end.completion_tokens} generated"
    rate = f", {end.decode_rate:.1f} tokens/s" if end.decode_rate else ""
    memory = f", peak memory {format_bytes(peak_memory)}" if peak_memory else ""
    print(f"[{counts}{rate}{memory}{'' if end.exact else ', estimated'}; {end.finish_reason}]", file=sys.stderr)
