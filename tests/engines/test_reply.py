import pytest

from workbench.engines.events import Accepted, Finished, Text
from workbench.engines.reply import Reply
from workbench.errors import WorkbenchError

FINISHED = Finished(finish_reason="stop", prompt_tokens=1, cached_tokens=0, completion_tokens=2)


@pytest.mark.parametrize("read_first", [0, 2, 4])
def test_collect_gives_the_whole_reply_after_any_part_was_read(read_first):
    reply = Reply(lambda: None)
    reply.push(Accepted(), Text("a"), Text("b"), FINISHED)
    events = iter(reply)
    for _ in range(read_first):
        next(events)
    assert (reply.collect().text, reply.collect().finished, list(reply)) == ("ab", FINISHED, [])


def test_every_reader_of_a_failed_reply_gets_its_error():
    reply = Reply(lambda: None)
    reply.push(Accepted(), WorkbenchError("Broken."))
    for read in (list, Reply.collect):
        with pytest.raises(WorkbenchError, match="Broken"):
            read(reply)
