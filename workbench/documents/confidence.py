"""How likely the best passage is to answer the question.

The reranker's score alone will not do: a visitor's "Where's the loo?" scores lower on the right passage than a question
with no answer does on an article about its subject.
"""

import math
from typing import NamedTuple

DEFAULT_THRESHOLD = 0.5


class Evidence(NamedTuple):
    score: float
    """The reranker's logit for the passage."""
    sentence_score: float
    """And for its best sentence."""
    lead: float
    """Of the passage's score over the runner-up's."""
    cosine: float
    coverage: float
    """The share of the question's key words that the passage holds, with rare words counting for more."""
    length: float
    """The logarithm of the passage's number of words."""
    unknown: float
    cosine_lead: float
    lead_mean: float
    words: float


def confidence(evidence: Evidence) -> float:
    return 1 / (1 + math.exp(-evidence.score / 2))
