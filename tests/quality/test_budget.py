import random

from workbench.core.formatting import format_need, short_name
from workbench.quality.budget import Budget


def test_a_size_as_shown_is_a_budget_that_it_fits_and_little_more_does():
    chance = random.Random(0)
    for size in (91_726_752, *(int(10 ** chance.uniform(6, 10)) for _ in range(300))):
        budget = Budget.parse(size=format_need(size))
        assert budget.fits(None, size)
        assert not budget.fits(None, budget.size + 50_001)
    assert Budget.parse(size="91.7 MB").fits(None, 91_726_752)


def test_long_names_keep_the_ends_where_variants_differ():
    names = [f"acme-SmolLM2-135M-Instruct-tuned-for-bookings-{kind}.gguf" for kind in ("q4_0", "q8_0")]
    assert [short_name(name, 24)[-9:] for name in names] == ["q4_0.gguf", "q8_0.gguf"]
