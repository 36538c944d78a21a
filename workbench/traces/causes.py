"""Naming the main cause of a request's time: its largest part, or nothing if the trace does not explain that part.

Unexplained are a warm-up step, a pause with no recorded reason, a client's wait for the first token, and a prompt or
reply of under 8 tokens. Where no steps show stalls, so is decoding slower than the fastest tenth of requests, and a
stall that every request shared counts as output.

While a request decodes, its stall is what steps with a prefill took beyond the median decode step. While it prefills,
it is other prompts' share of those steps, by tokens.
"""

from typing import NamedTuple

import numpy as np

from workbench.messages import Message
from workbench.traces.breakdown import decode_ms
from workbench.traces.table import Column, Table

# Fewer tokens than this explain no time.
FEWEST_TOKENS = 8


class Cause(NamedTuple):
    name: Message
    advice: Message


CAUSES = {
    "queued": Cause(Message("queued"), Message("It waited for room to run. Run more at once, or send fewer.")),
    "cache miss": Cause(
        Message("cache miss"),
        Message(
            "Almost none of its prompt was cached, so all of it was read. Keep the start of prompts the same from one "
            "request to the next, and give the cache room to keep them."
        ),
    ),
    "long prompt": Cause(Message("long prompt"), Message("Reading its prompt took the time. Send less new text.")),
    "encoding pictures": Cause(
        Message("encoding pictures"), Message("Its pictures took the time. Send fewer or smaller ones.")
    ),
    "stalled by another's prefill": Cause(
        Message("stalled by another's prefill"),
        Message("Its steps were reading other requests' prompts. Prefill in smaller chunks."),
    ),
    "pushed out": Cause(
        Message("pushed out"),
        Message("It lost its cache to other requests and had to wait again. Give the cache more memory."),
    ),
    "long output": Cause(Message("long output"), Message("Writing its reply took the time. Ask for a shorter one.")),
}


def elapsed_ms(requests: Table) -> Column:
    """The whole time, or as much of it as is known."""
    return np.fmax(requests["total_ms"], np.fmax(requests["first_token_ms"], requests["queue_ms"]))


def main_causes(requests: Table, until_first_token: bool = False) -> list[str | None]:
    """For each request, a key of `CAUSES`, or None."""

    def part(name: str) -> Column:
        return np.nan_to_num(requests[name])

    whole = np.nan_to_num(requests["first_token_ms"] if until_first_token else elapsed_ms(requests))
    decode = np.nan_to_num(decode_ms(requests))
    # What its decoding is too short to hold of the time pushed out fell before its first token.
    out_late = np.minimum(part("pushed_out_ms"), decode)
    out_early = part("pushed_out_ms") - out_late
    own_prefill = np.maximum(part("prefill_ms") - part("prefill_stalled_ms") - part("warm_up_ms") - out_early, 0)
    own_decode = np.maximum(decode - part("decode_stalled_ms") - part("paused_ms") - out_late, 0)
    later = 0 if until_first_token else 1

    prefilled = np.fmin(requests["prefilled_tokens"], requests["prompt_tokens"])
    missed = requests["lost_tokens"] > prefilled / 2
    steps = requests["last_step"] - requests["first_step"] + 1
    written = np.where(np.isnan(requests["output_tokens"]), steps, requests["output_tokens"])
    own_prefill *= prefilled >= FEWEST_TOKENS
    parts: dict[str | None, Column] = {
        "queued": part("queue_ms"),
        "cache miss": own_prefill * missed,
        "long prompt": own_prefill * ~missed,
        "encoding pictures": part("encode_ms"),
        "stalled by another's prefill": part("prefill_stalled_ms") + later * part("decode_stalled_ms"),
        "pushed out": out_early + later * out_late,
        "long output": later * own_decode * (written >= FEWEST_TOKENS),
    }
    # Listed first, the unexplained rest also wins a tie, as when nothing is known.
    parts = {None: np.maximum(whole - sum(parts.values()), 0), **parts}
    names = list(parts)
    return [names[place] for place in np.argmax(list(parts.values()), axis=0).tolist()]
