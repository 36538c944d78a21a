"""What a model is taught for a call must be what the engine's grammar allows and its parser reads back."""

import re

import pytest

from tests.engines.scripted_engine import END, ByteVocabulary
from tests.engines.test_tool_formats import BOOK, CLOCK, ONE_OF_EACH, PLAIN_LIST, TRIP, calls_of, read
from workbench.cases.task import Case, Task
from workbench.engines.worker.prompt import build_prompt
from workbench.prompts.messages import Turn
from workbench.prompts.templates import ChatTemplate
from workbench.training.lora.examples import Speller

ENDS = re.compile(r"<\|im_end\|>|<\|eot_id\|>|</s>|<turn\|>|<\|tool_response>")


class EndingVocabulary(ByteVocabulary):
    def encode_prompt(self, text):
        parts = [ByteVocabulary.encode_prompt(self, part) for part in ENDS.split(text)]
        return [token for part in parts for token in (*part, END)][:-1]


@pytest.mark.parametrize("name", [name for name in ONE_OF_EACH if name != PLAIN_LIST])
def test_a_taught_call_is_allowed_and_read_back(llama_source, name):
    vocabulary, source = EndingVocabulary(), (llama_source / "models" / "templates" / f"{name}.jinja").read_text()
    vocabulary.template = ChatTemplate(source, {"bos_token": "<s>", "eos_token": "</s>"})
    task, backwards = Task(tools=(BOOK, CLOCK), thinking=False), dict(reversed(TRIP.items()))
    case = Case(messages=(Turn("user", "Go"),), expected=[{"name": "book.trip", "arguments": backwards}], check="tool")
    *written, end = Speller(vocabulary, task).checked_example(case).answer
    reply = read(build_prompt(task.request(case), vocabulary, 100_000), bytes(written))
    assert (reply.text, calls_of(reply), end) == ("", [("book.trip", TRIP)], END)
