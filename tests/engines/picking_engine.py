"""A local engine whose model generates no tokens. Its name says whether it quotes documents or reads commands."""

import json
import os
from pathlib import Path

from workbench.engines.contract import EngineInfo
from workbench.engines.events import Accepted, CallPart, Finished, Source, Text, Verdict

TOPICS = ("Opening hours", "Fees <b>", "Printing and copying", "Meeting rooms", "Joining the library")
QUOTE = "On *Sunday* we are <i>closed</i>."
# The emoji is one character in Python and two in JavaScript.
_BEFORE = "📚 We open at nine from Monday to Saturday. " + "The reading room is upstairs. " * 20
SOURCE = Source(
    file="guide <1>.pdf",
    page=2,
    heading="Opening hours",
    text=f"{_BEFORE}{QUOTE} Books can be returned at any time.",
    quoted=(len(_BEFORE), len(_BEFORE) + len(QUOTE)),
)
BOOKING = {"intent": "BookRoom", "room_name": "Oak <b>", "partySize": 0, "projector": False, "note": None}
_FINISHED = Finished(finish_reason="stop", prompt_tokens=7, cached_tokens=0, completion_tokens=0)


class Quoter:
    info = EngineInfo(engine="picking", model="", generates_tokens=False, cites_sources=True, topics=TOPICS)

    def answer(self, request):
        yield Accepted()
        if "moon" in request.messages[-1].content:
            yield Text("Please ask at the desk.")
            yield Verdict(declined=True, confidence=0.04, suggestions=TOPICS[2:4])
        else:
            yield Text(QUOTE)
            yield Verdict(declined=False, confidence=0.93, sources=(SOURCE,), suggestions=("Holidays", "Returns <u>"))
        yield _FINISHED

    def close(self):
        pass


class CommandReader:
    info = EngineInfo(engine="picking", model="", generates_tokens=False)

    def answer(self, request):
        said = request.messages[-1].content
        yield Accepted()
        yield CallPart(0, '{"room_name": "Oak"}', "book_room", "1") if "call" in said else Text(json.dumps(BOOKING))
        yield Verdict(declined="moon" in said, confidence=0.5)
        yield _FINISHED

    def close(self):
        pass


def load(prepared, settings, progress):
    return {"documents": Quoter, "commands": CommandReader}[Path(os.fspath(prepared)).name]()
