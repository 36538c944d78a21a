"""The tab's handlers, called directly as a stranger could call them."""

import pytest

from tests.traces.fixtures import STEP_LOG
from workbench.errors import WorkbenchError
from workbench.settings import Settings
from workbench.traces import read_trace
from workbench.web.downloads import Downloads
from workbench.web.interface import page_maker
from workbench.web.jobs import Run
from workbench.web.tabs import traces
from workbench.web.tabs.traces.state import NamedTrace, OpenTraces

pytestmark = pytest.mark.slow


def build(**settings):
    page = page_maker(Settings(**settings), None, Downloads())("en")
    with page.blocks:
        return traces.build(page, None), Run(page)


@pytest.mark.parametrize(
    ("profile", "handler", "refusal"),
    [
        ("public", "open_path", "only in the local profile"),
        ("kiosk", "open_upload", "takes no uploads"),
        ("kiosk", "open_before", "takes no uploads"),
    ],
)
def test_profiles_are_enforced(profile, handler, refusal):
    opener, run = build(profile=profile)
    given = str(STEP_LOG) if handler == "open_path" else [str(STEP_LOG)]
    with pytest.raises(WorkbenchError, match=refusal):
        getattr(opener, handler)(run, given, OpenTraces())


def test_an_example_keeps_the_trace_to_compare_with_and_drops_one_that_came_with_an_example():
    opener, run = build()

    def after_example(opened, name):
        return opener.open_example(run, opened, name)[opener.results.state]

    kept = NamedTrace("kept", read_trace(STEP_LOG))
    beside = after_example(OpenTraces(None, kept), "chunked")
    assert [side.name for side in beside.sides] == ["kept", "Chunked prefill, compared"]
    pair = after_example(OpenTraces(), "chunked")
    assert (len(pair.sides), len(pair.showing(kept).sides)) == (2, 1)


def test_another_tab_can_open_a_step_log_within_the_limit():
    opener, run = build(profile="kiosk", max_unpacked_bytes=2000)
    updates = opener.open_log(run, "<b>../chat</b>", STEP_LOG.read_bytes())
    assert set(updates) <= set(opener.results.outputs)
    assert any("<h2>&lt;b&gt;../chat&lt;/b&gt;</h2>" in value for value in updates.values() if isinstance(value, str))
    kept = NamedTrace("kept", read_trace(STEP_LOG))
    beside = opener.open_log(run, "load test", STEP_LOG.read_bytes(), OpenTraces(None, kept))[opener.results.state]
    assert [side.name for side in beside.sides] == ["kept", "load test"]
    with pytest.raises(WorkbenchError, match="limit of 2 kB"):
        opener.open_log(run, "chat", STEP_LOG.read_bytes() * 2)
