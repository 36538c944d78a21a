"""Finds the positions at which a later prompt is likely to differ from this one.

Templates differ, so such prompts are rendered and compared.
"""

from contextlib import suppress

import msgspec

from workbench.engines.worker.backend import Backend
from workbench.engines.worker.prefixes import common_length
from workbench.engines.worker.prompt import Prompt, build_prompt
from workbench.errors import WorkbenchError
from workbench.prompts.messages import Turn
from workbench.prompts.request import ChatRequest

_UNLIKE_ANY_TEXT = "\ue000"
_ANY_CONTEXT = 1 << 30
# How far from a prompt's end a changed last word is, a changed question after a document, and then further changes.
_LAST_WORD, _LAST_PARAGRAPH, _SPACING = 4, 512, 1024


def checkpoint_lengths(request: ChatRequest, prompt: Prompt, backend: Backend) -> set[int]:
    """Between turns, and now and then inside a long prompt, for when it is changed or was stopped halfway."""
    last, before_last_word = len(prompt.ids) - 1, len(prompt.ids) - _LAST_WORD
    lengths = _between_turns(request, prompt, backend) or {before_last_word, last}
    if max(lengths) < before_last_word:  # a retry, where the template ends the prompt with many tokens of its own
        lengths.add(last)
    return lengths.union(range(before_last_word - _LAST_PARAGRAPH, 0, -_SPACING))


def _between_turns(request: ChatRequest, prompt: Prompt, backend: Backend) -> set[int]:
    """For another visitor's first question, an edit of the last question, and a follow-up or a retry."""
    last = len(prompt.ids) - 1
    system_count = next((index for index, turn in enumerate(request.messages) if turn.role != "system"), 0)
    turns = request.messages[:system_count] + request.messages[system_count + prompt.dropped_messages :]
    questions = [index for index, turn in enumerate(turns) if turn.role == "user"]
    if not questions:
        return set()
    # Templates often write a past reply otherwise than it was generated, so its end is of no use as a checkpoint.
    openings = [turns[: questions[0]], turns[: questions[-1]], (*turns, Turn("assistant", _UNLIKE_ANY_TEXT))]
    lengths = set()
    for opening in openings:
        with suppress(WorkbenchError):
            lengths.add(min(last, common_length(prompt.ids, _ids_with_another_question(request, opening, backend))))
    return lengths


def system_prompt_ids(system_prompt: str, backend: Backend) -> list[int]:
    """What every conversation with this system prompt, or with none, starts with."""
    system = (Turn("system", system_prompt),) if system_prompt else ()
    request = ChatRequest(messages=(*system, Turn("user", "A")))
    ids = build_prompt(request, backend.vocabulary, _ANY_CONTEXT).ids
    return ids[: common_length(ids, _ids_with_another_question(request, system, backend))]


def _ids_with_another_question(request: ChatRequest, opening: tuple[Turn, ...], backend: Backend) -> list[int]:
    other = msgspec.structs.replace(request, messages=(*opening, Turn("user", _UNLIKE_ANY_TEXT)), drop_old_turns=False)
    return build_prompt(other, backend.vocabulary, _ANY_CONTEXT, backend.vision).ids
