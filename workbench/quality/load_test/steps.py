"""The part of an engine's step log that a load test caused, and the latencies in it."""

from dataclasses import dataclass
from itertools import pairwise

import msgspec

from workbench.core.steplog import Header, RequestRecord, Step


@dataclass(frozen=True)
class Excerpt:
    header: Header
    steps: list[Step]
    requests: list[RequestRecord]

    @classmethod
    def since(cls, log: bytes, start: float) -> "Excerpt":
        first, _, rest = log.partition(b"\n")
        records = msgspec.json.Decoder(Step | RequestRecord).decode_lines(rest)
        return cls(
            msgspec.structs.replace(msgspec.json.decode(first, type=Header), dropped_steps=0),
            [record for record in records if isinstance(record, Step) and record.start >= start],
            [record for record in records if isinstance(record, RequestRecord) and record.ended >= start],
        )

    def first_token_seconds(self) -> list[float]:
        return [request.first_token - request.arrived for request in self.requests if request.first_token]

    def token_gaps(self) -> list[float]:
        """Every decoding reply gets a token from every step; the drafts that it accepts come with that token."""
        gaps: list[float] = []
        for before, step in pairwise(self.steps):
            gap = step.start + step.seconds - before.start - before.seconds
            gaps += [gap] * step.decode_requests + [0.0] * step.accepted_tokens
        return gaps


def as_one_log(excerpts: list[Excerpt]) -> bytes:
    steps = [step for excerpt in excerpts for step in excerpt.steps]
    requests = [request for excerpt in excerpts for request in excerpt.requests]
    return msgspec.json.Encoder().encode_lines([excerpts[0].header, *steps, *requests])
