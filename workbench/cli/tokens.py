"""`workbench tokens`: what a prompt costs, for one model or several."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.options import AsJson, Config
from workbench.cli.output import print_json, print_table, printable, show_progress
from workbench.core.staging import check_not_an_input, write_output
from workbench.core.tables import Table, csv_bytes
from workbench.core.text import read_stream, read_text
from workbench.errors import WorkbenchError
from workbench.settings import load_settings
from workbench.tokens.api import build_prompt, open_model
from workbench.tokens.counting import compare_models, count_prompt
from workbench.tokens.groups import token_groups
from workbench.tokens.model import Model
from workbench.tokens.presets import DEFAULT_PRESET
from workbench.tokens.prompt import Options, parse_settings
from workbench.tokens.result import MEDIA_TERMS, Comparison, Count, Refusal

Many = list[str] | None


def command(
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="The text to count.")] = None,
    model: Annotated[
        Many, typer.Option(metavar="REF", help="A hub id, folder, tokenizer.json or GGUF. Repeat it to compare.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option(metavar="F", help="Read the text from a file; - is standard input.")
    ] = None,
    image: Annotated[Many, typer.Option(metavar="FILE|WxH", help="An image; '3 x 640x480' is three.")] = None,
    video: Annotated[Many, typer.Option(metavar="FILE|WxHxFRAMES", help="A video; WxHx60s is a minute.")] = None,
    chat: Annotated[
        bool, typer.Option("--chat", help="Apply the chat template. Lines such as [assistant] start further turns.")
    ] = False,
    generation_prompt: Annotated[bool, typer.Option(help="End a chat with the assistant's opening.")] = True,
    thinking: Annotated[bool | None, typer.Option("--thinking/--no-thinking", help="The template's switch.")] = None,
    context: Annotated[int | None, typer.Option(metavar="N", help="The window to fit, if not the model's.")] = None,
    family: Annotated[str | None, typer.Option(metavar="NAME", help="The vision family, if not the model's.")] = None,
    min_pixels: Annotated[int | None, typer.Option(metavar="N", help="Least area of an image or frame.")] = None,
    max_pixels: Annotated[int | None, typer.Option(metavar="N", help="Greatest area of an image or frame.")] = None,
    image_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="Count images as Chat does at this budget for each.")
    ] = None,
    fps: Annotated[float | None, typer.Option(metavar="N", help="Frames to sample from each second.")] = None,
    pipeline: Annotated[
        str | None, typer.Option(metavar="transformers|qwen-vl-utils", help="For Qwen's video.")
    ] = None,
    set_: Annotated[Many, typer.Option("--set", metavar="NAME=VALUE", help="Another setting of the family.")] = None,
    show: Annotated[bool, typer.Option("--show", help="List the tokens.")] = False,
    export: Annotated[Path | None, typer.Option(metavar="F", help="Write JSON with every token.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="F", help="Write a row for each model.")] = None,
    as_json: AsJson = False,
    config: Config = None,
) -> None:
    """Count the tokens of a text or chat with its images and video."""
    settings, refs = load_settings({}, config), model or [DEFAULT_PRESET.repo]
    if (text is None and not (file or image or video)) or (text is not None and file):
        raise WorkbenchError("Give a text or --file, but not both; or give --image or --video alone.")
    if len(refs) > 1 and (export or show):
        raise WorkbenchError("--export and --show list one model's tokens. Use --csv or --json for a comparison.")
    check_not_an_input([export, csv], [file, config, *(image or ()), *(video or ()), *refs])
    prompt = build_prompt(
        _read(file, settings.limits.request_bytes) if file else text or "", image, video, chat, settings
    )
    options = Options(
        generation_prompt=generation_prompt,
        thinking=thinking,
        context=context,
        family=family,
        min_pixels=min_pixels,
        max_pixels=max_pixels,
        image_tokens=image_tokens,
        fps=fps,
        pipeline=pipeline,
        settings=parse_settings(",".join(set_ or ())),
    )
    with show_progress() as progress:

        def opened(ref: str) -> Model:
            return open_model(ref, settings=settings, progress=progress)

        count = count_prompt(opened(refs[0]), prompt, options) if len(refs) == 1 else None
        comparison = Comparison([count]) if count else compare_models(refs, opened, prompt, options)
    if count and export:
        write_output(export, count.to_json())
    if count and (export or show) and count.missing_ids:
        print(count.missing_ids, file=sys.stderr)
    if csv:
        write_output(csv, csv_bytes(comparison.to_csv()))
    if as_json:
        print_json((count or comparison).to_dict())
    elif count:
        _print_count(count, show)
    else:
        _print_comparison(comparison)
    if any(isinstance(row, Refusal) for row in comparison.models):
        raise typer.Exit(1)


def _read(file: Path, limit: int) -> str:
    if str(file) == "-":
        return read_stream(sys.stdin.buffer, "Standard input", limit, verbatim=True)
    return read_text(file, limit, verbatim=True)


def _figures(count: Count) -> dict[str, str]:
    about = "" if count.exact else "~"
    placeholders, wrappers = ("" if exact else "~" for exact in (count.placeholders_exact, count.wrappers_exact))
    return {
        "text": f"{about}{count.text_tokens:,}",
        "template": f"{about}{count.template_tokens:,}",
        "placeholders": f"{placeholders}{count.placeholder_tokens:,}",
        "wrappers": f"{wrappers}{count.wrapper_tokens:,}",
        "total": f"{about}{count.total:,}" + ("" if count.exact else " (estimate)"),
        "context": f"{count.total / count.context:.1%} of {count.context:,}" if count.context else "unknown",
    }


def _remarks(count: Count) -> list[str]:
    overflow = ["The prompt does not fit the context.", *count.fit.advice] if count.fit else []
    if count.fit and count.fit.settings:
        overflow.append("Give that to --set.")
    sampling = dict.fromkeys(item.cost.sampling for item in count.media)
    return [printable(str(line)) for line in (count.why_estimated, *count.notes, *sampling, *overflow) if line]


def _print_count(count: Count, show: bool) -> None:
    if show and count.encoded:
        groups = token_groups(count.encoded, 0, len(count.encoded.ids))
        rows = [
            (" ".join(map(str, group.ids)), repr(group.text) + (f" x {group.repeats:,}" if group.repeats > 1 else ""))
            for group in groups
        ]
        print_table(Table(("ids", "text"), rows))
        print()
    sizes = [("characters", count.characters), ("bytes", count.bytes)]
    print_table(Table((), [("model", count.model), *_figures(count).items(), *sizes]))
    if count.media:
        media = [
            (
                item.media.label,
                item.media.count,
                "{}×{}".format(*item.cost.resized),
                f"{item.cost.placeholders:,} + {item.cost.wrappers:,}",
                item.cost.reason,
            )
            for item in count.media
        ]
        print()
        print_table(Table(("media", "count", "resized", "tokens each", "why"), media))
        print(f"\n{MEDIA_TERMS}")
    if remarks := _remarks(count):
        print("", *remarks, sep="\n")


def _print_comparison(comparison: Comparison) -> None:
    counts = [row for row in comparison.models if isinstance(row, Count)]
    if counts:
        rows = [(count.model, *_figures(count).values()) for count in counts]
        print_table(Table(("model", *_figures(counts[0])), rows))
    for row in comparison.models:
        if remarks := _remarks(row) if isinstance(row, Count) else [printable(str(row.reason))]:
            print(f"\n{printable(row.model)}:", *remarks, sep="\n  ")
