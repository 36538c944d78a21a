"""The jobs that `benchmarks.chat` times. Each takes a server and the round's number, and returns one figure."""

import json
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.servers import Running

# Both sides get every option, since their defaults differ. Sampling keeps a forced-length reply from
# falling into a loop, which drafting would turn into a flattering figure.
SAMPLED = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "ignore_eos": True}
TOPICS = ("a lighthouse", "a desert train", "a chess game", "an old map", "a snowstorm", "a bakery", "a comet", "a fox")
PASSAGE = (
    "The harbour town woke slowly that morning. Fishing boats slid past the breakwater while gulls argued over the "
    "empty crates. At the bakery on the corner, the first loaves were already cooling on their racks, and the smell "
    "drifted up the hill towards the school. A delivery van waited outside the post office with its engine running. "
    "Nobody noticed that the clock on the town hall had stopped at ten past four, because everyone in that place had "
    "always told the time by the tide."
)
Case = Callable[[Running, int], float]


def user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def long_chat(number: int) -> list[dict[str, str]]:
    """About 1,000 tokens, different from the first word on so that no cache helps."""
    return [
        {"role": "system", "content": f"{number} is this talk's number."},
        user(f"{PASSAGE} " * 10 + "Sum this up."),
    ]


def one_stream(server: Running, number: int) -> float:
    story = [user(f"Write a long story about {TOPICS[number % 8]}.")]
    return server.chat(story, max_tokens=128, seed=number, **SAMPLED).decode_rate


def eight_streams(server: Running, number: int) -> float:
    def tell(topic: str) -> int:
        story = [user(f"Write story number {number}, about {topic}.")]
        return server.chat(story, max_tokens=48, seed=number, **SAMPLED).completion_tokens

    started = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        return sum(pool.map(tell, TOPICS)) / (time.perf_counter() - started)


def prefill(server: Running, number: int) -> float:
    timed = server.chat(long_chat(number), max_tokens=1, **SAMPLED)
    return timed.prompt_tokens / timed.seconds


def quoting(server: Running, number: int) -> float:
    request = [user(f"Repeat this text exactly, word for word:\n\n{PASSAGE}")]
    timed = server.chat(request, max_tokens=96, temperature=0)
    if PASSAGE[50:250] not in timed.text:
        raise RuntimeError(f"the model did not quote its prompt: {timed.text!r}")
    return timed.decode_rate


def follow_up(server: Running, number: int) -> float:
    """The follow-up's time to first token, over that of the same prompt with nothing cached."""
    question = user("Now say it in five words.")
    first = server.chat(long_chat(number), max_tokens=16, temperature=0)
    answer = {"role": "assistant", "content": first.text}
    warm = server.chat([*long_chat(number), answer, question], max_tokens=2, temperature=0)
    cold = server.chat([*long_chat(number + 500), answer, question], max_tokens=2, temperature=0)
    return warm.first_token_seconds / cold.first_token_seconds


def peak_memory(server: Running, number: int) -> float:
    """In MB, after a long prompt and eight streams."""
    prefill(server, number)
    eight_streams(server, number)
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.engine().pid}/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def seconds_for(job: Callable[[int], object], items: Iterable[int], at_once: int = 1) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(job, items))
    return time.perf_counter() - started


def system(text: str) -> dict[str, str]:
    return {"role": "system", "content": text}


def shared_prefix(server: Running, number: int) -> float:
    """Jobs a minute: eight new clients with the same 1,000-token system prompt, which the server has not seen."""
    shared = system(f"{number} is today's number. " + f"{PASSAGE} " * 10)

    def ask(client: int) -> None:
        server.chat([shared, user(f"Tell me about {TOPICS[client]}.")], max_tokens=32, seed=number, **SAMPLED)

    return 60 / seconds_for(ask, range(8), at_once=8)


def unrelated_prompts(server: Running, number: int) -> float:
    """Jobs a minute: eight 1,000-token prompts at once, 32 tokens each."""

    def ask(client: int) -> None:
        server.chat(long_chat(8 * number + client), max_tokens=32, seed=number, **SAMPLED)

    return 60 / seconds_for(ask, range(8), at_once=8)


class ReturningVisitors:
    """Nine conversations of about 500 tokens take turns, so that each follow-up comes after eight other turns."""

    def __init__(self, **options: object) -> None:
        self._options = SAMPLED | options
        self._talks: dict[int, list[list[dict[str, str]]]] = {}

    def __call__(self, server: Running, number: int) -> float:
        """Follow-ups a minute."""
        if server.port not in self._talks:
            self._talks[server.port] = [[system(f"{talk} is our number. " + f"{PASSAGE} " * 5)] for talk in range(9)]
            self._round(server)
        return 9 * 60 / self._round(server)

    def _round(self, server: Running) -> float:
        def turn(index: int) -> None:
            talk = self._talks[server.port][index]
            talk.append(user(f"Say more about {TOPICS[len(talk) % 8]}."))
            talk.append({"role": "assistant", "content": server.chat(talk, max_tokens=16, **self._options).text})

        return seconds_for(turn, range(9))


def editing(server: Running, number: int) -> float:
    """Decode rate of a reply that copies code and changes a name in it."""
    code = "".join(f"def scale_{name}(values):\n    return [value * 2 for value in values]\n\n" for name in "abcdef")
    request = [user(f"Rewrite this code with the argument named items, and change nothing else:\n\n{code}")]
    return server.chat(request, max_tokens=96, temperature=0).decode_rate


def at_depth(server: Running, number: int) -> float:
    """Decode rate after a prompt of about 2,000 tokens."""
    story = [system(f"{PASSAGE} " * 20), user(f"Write a long story about {TOPICS[number % 8]}.")]
    return server.chat(story, max_tokens=64, seed=number, **SAMPLED).decode_rate


def held_to(schema: object) -> dict[str, object]:
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}


def json_intent(server: Running, number: int) -> float:
    """Replies a minute, each a record of six fields."""
    fields = {
        "intent": {"enum": ["book_table", "order_food", "cancel_booking"]},
        "restaurant_name": {"type": "string", "maxLength": 20},
        "party_size": {"type": "integer", "minimum": 1, "maximum": 12},
        "day_of_week": {"enum": ["Monday", "Friday", "Saturday", "Sunday"]},
        "outdoor_seating": {"type": "boolean"},
        "needs_confirmation": {"type": "boolean"},
    }
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}

    def ask(guests: int) -> None:
        question = user(f"Book a table for {guests} at Harbour {number} on Friday, outside. Answer in JSON.")
        json.loads(server.chat([question], max_tokens=200, temperature=0, response_format=held_to(schema)).text)

    return 4 * 60 / seconds_for(ask, range(2, 6))


def intents(folder: Path, server: Running, number: int) -> float:
    """Replies a minute, one by one, for intents.jsonl with intents.system.txt and intents.schema.json."""
    prompts = [json.loads(line)["prompt"] for line in (folder / "intents.jsonl").read_text().splitlines()]
    schema = json.loads((folder / "intents.schema.json").read_text())
    # A new system prompt each round, so that no round learns from the one before.
    instructions = system(f"Round {number}. " + (folder / "intents.system.txt").read_text())

    def ask(index: int) -> None:
        server.chat([instructions, user(prompts[index])], max_tokens=80, temperature=0, response_format=held_to(schema))

    return len(prompts) * 60 / seconds_for(ask, range(len(prompts)))


def stopping(server: Running, number: int) -> float:
    """Seconds from hanging up during a long prompt until a one-word request has its token, less that request's own."""
    hello = [user("Hi")]
    server.chat(hello, max_tokens=1, **SAMPLED)
    alone = server.chat(hello, max_tokens=1, **SAMPLED).seconds
    server.hang_up_after(0.3 + 0.17 * (number % 5), long_chat(number))
    return server.chat(hello, max_tokens=1, **SAMPLED).seconds - alone
