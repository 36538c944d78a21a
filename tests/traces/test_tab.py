"""The tab's handlers, called directly as a stranger could call them."""

import gradio as gr
import pytest

from tests.traces.fixtures import STEP_LOG
from workbench.core.policy import Policy
from workbench.settings import Settings
from workbench.web.downloads import Downloads
from workbench.web.i18n import Translator
from workbench.web.page import Page
from workbench.web.tabs import traces
from workbench.web.tabs.traces.state import Opened


def build(**settings):
    settings = Settings(**settings)
    with gr.Blocks(analytics_enabled=False) as blocks:
        return traces.build(Page(blocks, Translator("en"), settings, Policy(settings), None, None, Downloads()), None)


def shown(updates):
    return " ".join(value for value in list(updates)[-1].values() if isinstance(value, str))


@pytest.mark.parametrize(
    ("profile", "handler", "refusal"),
    [
        ("public", "open_path", "only in the local profile"),
        ("kiosk", "open_upload", "takes no uploads"),
        ("kiosk", "open_before", "takes no uploads"),
    ],
)
def test_profiles_are_enforced(profile, handler, refusal):
    opener = build(profile=profile).open_log.__self__
    given = str(STEP_LOG) if handler == "open_path" else [str(STEP_LOG)]
    assert refusal in shown(getattr(opener, handler)(given, Opened()))


def test_another_tab_can_open_a_step_log_within_the_limit():
    tab = build(profile="kiosk", max_unpacked_bytes=2000)
    *_, last = tab.open_log("<b>../chat</b>", STEP_LOG.read_bytes())
    assert set(last) <= set(tab.outputs)
    assert "<h2>&lt;b&gt;../chat&lt;/b&gt;</h2>" in shown([last])
    assert "limit of 2 kB" in shown(tab.open_log("chat", STEP_LOG.read_bytes() * 2))
