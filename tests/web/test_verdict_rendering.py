"""A trained model's fields and an answer's sources, as the page gets them."""

import re
from html import unescape

import pytest

from workbench.cases.task import Task
from workbench.chat.conversation import Conversation, Entry
from workbench.chat.exchange import request_for
from workbench.engines.contract import EngineInfo
from workbench.engines.events import Source
from workbench.prompts.formats import TypedFormat
from workbench.prompts.request import Sampling
from workbench.web.i18n import Translator
from workbench.web.tabs.chat.fields import fields
from workbench.web.tabs.chat.sources import sources

QUESTION = (Entry("user", "Lights on"),)


def texts(html):
    return [unescape(text) for text in re.split("<[^>]*>", html) if text]


@pytest.mark.parametrize(
    ("reply", "shown"),
    [
        ('{"request": "check_out", "guest": "McRae", "id": "a_b"}', "Request|Check out|Guest|McRae|Id|a_b"),
        ('{"TV_on": true, "rooms": [1, 2.5], "at": {"hour": 0}}', "TV on|Yes|Rooms|1, 2.5|At|Hour|0"),
        ('[{"房间": "<厨房>"}, {"房间": "客厅"}]', "房间|<厨房>|房间|客厅"),
        ('{"request": "chec', ""),
        ("[" * 5000, ""),
    ],
    ids=["names", "nested", "list", "cut off", "too deep"],
)
def test_fields(reply, shown):
    assert "|".join(texts(fields(Entry("assistant", reply), Translator("en")))) == shown


@pytest.mark.parametrize("quoted", [None, (3, 1), (-2, 2), (0, 99)])
def test_a_passage_stays_whole_whatever_an_imported_file_says_is_quoted(quoted):
    html = sources([Source(file="a.md", text="1 < 2", quoted=quoted)], Translator("en"))
    assert (texts(html), "<mark>" in html) == (["Source: a.md", "1 < 2"], False)


def test_chat_leaves_a_trained_model_its_own_format():
    info = EngineInfo(engine="", model="", task=Task(choices=("on", "off")))
    request = info.task.fill(request_for(Conversation(messages=QUESTION), info, Sampling()))
    assert request.format.choices == ("on", "off")


def test_hidden_options_do_not_reach_a_model_that_generates_no_tokens():
    conversation = Conversation("Be brief.", QUESTION, TypedFormat("regex", "a+"))
    request = request_for(conversation, EngineInfo(engine="", model="", generates_tokens=False), Sampling())
    assert (request.format, [turn.content for turn in request.messages]) == (None, ["Lights on"])


def test_passages_from_one_place_share_a_fold():
    found = [Source(file=file, text=text) for file, text in (("a.md", "1"), ("b.md", "2"), ("a.md", "3"))]
    assert texts(sources(found, Translator("en"))) == ["Source: a.md", "1", "3", "Source: b.md", "2"]
