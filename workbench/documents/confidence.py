"""How likely the best passage is to answer the question.

The reranker's score alone will not do: a visitor's "Where's the loo?" scores lower on the right passage than a question
with no answer does on an article about its subject.
"""

import math
from typing import NamedTuple

DEFAULT_THRESHOLD = 0.4
# A logistic regression on `Evidence.features`. `python -m benchmarks.documents weights` fits it.
_WEIGHTS = (4.88, 0.21, 0.45, 6.62, -1.35)


class Evidence(NamedTuple):
    names_heading: bool
    """The question is a section's heading, in other words or not, and the answer is that section."""
    sentence_score: float
    """The reranker's logit for the passage's best sentence."""
    score_lead: float
    """Of the passage over the runner-up, by the reranker."""
    cosine_lead: float
    """And by the embedder."""
    words: int
    """In the passage. A long one matches more questions by chance."""

    def features(self) -> tuple[float, ...]:
        lead = math.log(max(self.score_lead, 0) + 0.3)  # the first point of a lead says the most
        return (1.0, self.sentence_score, lead, self.cosine_lead, math.log1p(self.words))


def confidence(evidence: Evidence) -> float:
    if evidence.names_heading:
        return 1.0
    logit = sum(weight * value for weight, value in zip(_WEIGHTS, evidence.features(), strict=True))
    return (1 + math.tanh(logit / 2)) / 2
