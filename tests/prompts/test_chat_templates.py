import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from workbench.errors import WorkbenchError
from workbench.prompts import templates
from workbench.prompts.templates import ChatTemplate

pytestmark = pytest.mark.slow

SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}
CHAT = [{"role": role, "content": f"{role} <é> & {{{{ 1 }}}}"} for role in ("user", "assistant", "user")]


def test_real_templates_render_as_in_transformers(llama_source):
    compared = 0
    for path in sorted((llama_source / "models" / "templates").glob("*.jinja"))[::3]:
        source = path.read_text()
        try:
            expected = render_jinja_template([CHAT], chat_template=source, add_generation_prompt=True, **SPECIAL)[0][0]
        except Exception:  # noqa: BLE001 - some need tools, and then there is nothing to compare
            continue
        if "%S" not in source:  # the clock moves between the two
            assert ChatTemplate(source, SPECIAL).render(CHAT) == expected, path.name
            compared += 1
    assert compared > 15


def test_the_thinking_switch_reaches_qwen3s_template(llama_source):
    template = ChatTemplate((llama_source / "models" / "templates" / "Qwen-Qwen3-0.6B.jinja").read_text())
    assert template.has_thinking_switch
    assert template.render(CHAT, thinking=False).endswith("assistant\n<think>\n\n</think>\n\n")
    assert template.render(CHAT, thinking=True).endswith("assistant\n")


@pytest.mark.parametrize(
    "source",
    [
        "{{ ''.__class__.__mro__[1].__subclasses__() }}",
        "{% include 'other' %}",
        "{{ messages.append(1) }}",
        "{{ 'a' * 10**10 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% if %}",
    ],
)
def test_a_template_cannot_leave_the_sandbox_or_run_away(source, monkeypatch):
    monkeypatch.setattr(templates, "_RENDER_SECONDS", 0.1)
    with pytest.raises(WorkbenchError, match="chat template"):
        ChatTemplate(source).render(CHAT)
