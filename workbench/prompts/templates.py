"""Rendering a model's own chat template in a sandbox, and deciding about BOS in one place."""

import json
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from types import FrameType
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError

from workbench.errors import WorkbenchError
from workbench.prompts.markers import Markers

_RENDER_SECONDS = 2.0
_MAX_REPEATED = 1_000_000
_MAX_CHARACTERS = 64_000_000


class ChatTemplate:
    """`special_tokens` holds the variables that templates expect, such as `bos_token` and `eos_token`."""

    def __init__(
        self, source: str, special_tokens: Mapping[str, str] | None = None, markers: Iterable[str] = ()
    ) -> None:
        """`markers` are the spellings of the vocabulary's control tokens, which only the template may write."""
        self.source, self.markers = source, Markers(markers)
        self._special_tokens = {"bos_token": "", "eos_token": "", **(special_tokens or {})}
        self._thinking_switch = _thinking_switch(source)
        try:
            self._template = _Sandbox().from_string(source)
        except (TemplateError, RecursionError, SyntaxError) as error:
            raise WorkbenchError(
                "The model's chat template is not valid: {reason}. Get a newer copy of the model.", reason=str(error)
            ) from error

    @property
    def has_thinking_switch(self) -> bool:
        return self._thinking_switch is not None

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        generation_prompt: bool = True,
        thinking: bool | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        """Messages as the template takes them. For a conversation's turns and tools, use `rendering.Renderer`."""
        variables = {**self._special_tokens, "tools": None, "documents": None, **(variables or {})}
        if thinking is not None and self._thinking_switch:
            variables[self._thinking_switch] = thinking
        parts, size = [], 0
        try:
            with _deadline(_RENDER_SECONDS):
                for part in self._template.generate(
                    variables, messages=messages, add_generation_prompt=generation_prompt
                ):
                    parts.append(part)
                    if (size := size + len(part)) > _MAX_CHARACTERS:
                        raise SecurityError("it writes too much text")
        except Exception as error:  # a template is a stranger's program, and can fail in any way
            raise WorkbenchError(
                "The model's chat template refused this conversation: {reason}",
                reason=str(error)[:300] or type(error).__name__,
            ) from error
        return "".join(parts)


def _thinking_switch(source: str) -> str | None:
    """The variable that turns reasoning on. Granite 3 and DeepSeek V3.1 have their own name for it."""
    if "enable_thinking" in source:
        return "enable_thinking"
    return "thinking" if re.search(r"if (not )?thinking\b", source) else None


def with_one_bos(ids: Sequence[int], bos_id: int | None, adds_bos: bool) -> list[int]:
    """The ids of a rendered prompt, encoded with no special tokens added, given the BOS that it lacks."""
    if adds_bos and bos_id is not None and (not ids or ids[0] != bos_id):
        return [bos_id, *ids]
    return list(ids)


class _GenerationBlock(Extension):
    """`{% generation %}` marks the assistant's text for training; here it only renders its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(ImmutableSandboxedEnvironment):
    """The dialect that transformers gives templates, less the operators that can exhaust memory."""

    intercepted_binops = frozenset({"*", "**", "+"})

    def __init__(self) -> None:
        # Not optimized, because the optimizer would run a template's constant expressions with no deadline.
        extensions: list[str | type[Extension]] = ["jinja2.ext.loopcontrols", _GenerationBlock]
        super().__init__(trim_blocks=True, lstrip_blocks=True, optimized=False, extensions=extensions)
        self.filters["tojson"] = _to_json
        self.globals["raise_exception"] = _refuse
        self.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [_size(side) for side in (left, right)]
        if operator == "+":
            too_large = sum(sizes) > _MAX_CHARACTERS and not isinstance(left, int | float)
        else:
            too_large = sizes[0] * sizes[1] > _MAX_REPEATED**2 or (operator == "**" and sizes[1] > 64)
            too_large |= sizes[0] * sizes[1] > _MAX_REPEATED and any(hasattr(side, "__len__") for side in (left, right))
        if too_large:
            raise SecurityError("it builds too large a value")
        return super().call_binop(context, operator, left, right)


def _size(value: Any) -> float:
    return abs(value) if isinstance(value, int | float) else len(value) if isinstance(value, Sequence) else 0


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes HTML, which would change the prompt.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """Stop a template that loops without end. Tracing is the one way to interrupt Python code in any thread."""
    end = time.thread_time() + seconds
    lines = 0

    def check(frame: FrameType, event: str, _: object) -> Any:
        nonlocal lines
        lines += 1
        if lines % 256 == 0 and time.thread_time() > end:
            raise SecurityError("it runs too long")
        return check if frame.f_code.co_filename == "<template>" else None

    previous = sys.gettrace()
    sys.settrace(check)
    try:
        yield
    finally:
        sys.settrace(previous)
