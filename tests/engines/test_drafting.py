from collections import deque

import pytest

from tests.engines.rig import Rig
from workbench.engines.worker.drafting import Drafter, StepCosts


def costs_of(seconds_for):
    costs = StepCosts()
    for tokens in [1, 9, 1, 5] * 5:
        costs.record(tokens, seconds_for(tokens))
    return costs


def test_the_cost_of_a_token_is_learned_from_step_times():
    assert costs_of(lambda tokens: 0.040 + 0.004 * (tokens - 1)).per_token == pytest.approx(0.1)


def test_a_draft_is_longer_where_checking_is_cheaper_and_absent_where_it_saves_nothing():
    passage = list(range(100))
    machines = [lambda tokens: 1 + 0.02 * tokens, lambda tokens: 1 + 0.5 * tokens, lambda tokens: tokens]
    cheap, dear, useless = (Drafter().propose(passage + passage[:40], 32, costs_of(machine)) for machine in machines)
    assert cheap == passage[40 : 40 + len(cheap)]
    assert len(cheap) > 16 > len(dear) > len(useless) == 0


def test_drafts_that_miss_become_rare():
    drafter, tokens, misses = Drafter(), [], 0
    for turn in range(60):  # the same six tokens, followed by a new one each time
        tokens += [1, 2, 3, 4, 5, 6]
        misses += bool(drafter.propose(tokens, 7, StepCosts()))
        tokens.append(100 + turn)
    assert 0 < misses <= 4


def test_earlier_replies_are_drafted_from_and_change_no_text():
    rig, earlier = Rig(), deque()
    first = rig.ask("count", max_tokens=60, earlier=earlier)
    steps = len(rig.run())
    assert rig.ask("count", max_tokens=60, earlier=earlier).text == first.text
    assert len(rig.run()) - steps < steps / 2


def test_a_reply_that_opens_with_a_quotation_is_guessed_further_than_one_that_drifts_into_it():
    prompt = list(range(100))
    replies = {"opens": prompt[10:13], "drifts": [500, *prompt[10:13]]}
    drafts = {name: Drafter(quotable=100).propose(prompt + reply, 63, StepCosts()) for name, reply in replies.items()}
    assert drafts["opens"][:8] == prompt[13:21]
    assert len(drafts["drifts"]) <= 1
