import pytest

from workbench.configuration.file import read_card_section
from workbench.errors import WorkbenchError
from workbench.settings import Settings, load_settings


def load(tmp_path, text, environ=None):
    (tmp_path / "c.yaml").write_text(text)
    return load_settings({}, tmp_path / "c.yaml", environ or {})


@pytest.mark.parametrize(
    "typed", ["12345678", "012345", "1e5", "0x1F", "1_000", "1.10", "12:30", "no", "True", "2026-13-45", "=", "a#b"]
)
def test_text_stays_as_it_was_typed(tmp_path, typed):
    settings = load(tmp_path, f"api_key: {typed}\ntitle: {typed}\nmodels:\n- {typed}\n")
    assert (settings.api_key, settings.title, settings.models) == (typed, typed, (typed,))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("api_key: abc\nsettings:\n  port: 7952\n", {"api_key": "abc", "port": 7952}),
        ("Settings:\n  API Key: abc\ncard:\n  title: Card\nport: 1\n", {"api_key": "abc", "port": 1}),
        ("settings:\nport: 1\n---\ncontext: 100\n---\n", {"port": 1, "context": 100}),
        ("port: 1\nport: 1\napi_key: # none yet\ndevice_name: null\n", {"port": 1}),
        ("base: &base {port: 1, slots: 2}\nsettings:\n  <<: *base\n  port: 3\n", {"port": 3, "slots": 2}),
        ("version: 1.0\nmodels: a/b\n", {"models": ("a/b",)}),
        ("models: a/b, c/d\n", {"models": ("a/b", "c/d")}),
        ("flash_attention: Off\nremote_timeout: 1e2\n", {"flash_attention": False, "remote_timeout": 100}),
        ("context: 2,048\nport: 08080\nslots: 2.0\n", {"context": 2048, "port": 8080, "slots": 2}),
        ("max_upload_bytes: 1_000_000\nthreads: '4'\n", {"max_upload_bytes": 10**6, "threads": 4}),
        ("max_upload_bytes: 1,5 GB\n", {"max_upload_bytes": 1_500_000_000}),
        ("prefix_cache_bytes: 256MiB\nlanguage: zh-CN\n", {"prefix_cache_bytes": 268_435_456, "language": "zh"}),
        ("idle_seconds: 5 min\nremote_timeout: 2,5\n", {"idle_seconds": 300, "remote_timeout": 2.5}),
        ("temperature: 0,7\nprofile: Ｋｉｏｓｋ\n", {"temperature": 0.7, "profile": "kiosk"}),
        (
            "tabs: Chat, TOKENS\nreply_choices: [yes, no]\n",
            {"tabs": ("chat", "tokens"), "reply_choices": ("yes", "no")},
        ),
        ("example_prompts: Hi, who are you?\n", {"example_prompts": ("Hi, who are you?",)}),
        ("api_key:\xa0abc\nsettings:\n  port:\xa01\n", {"api_key": "abc", "port": 1}),
        ("allowed_hosts: LLM.Example.com\n", {"allowed_hosts": ("llm.example.com",)}),
        ("allowed_hosts: ['https://A.b:8443/x', 'C:80', 'FE80::1']\n", {"allowed_hosts": ("a.b", "c", "fe80::1")}),
    ],
)
def test_files_as_people_write_them(tmp_path, text, expected):
    assert load(tmp_path, text) == Settings(**expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("api_key: a\nport: 1\nAPI-key: b\n", "'api_key' twice, on lines 1 and 3"),
        ("port: 1\nsettings:\n  port: 2\n", "'port' twice"),
        ("server:\n  api_key: a\nsettings:\n  port: 1\n", "no setting called 'server'"),
        ("apiKey:\n", "Did you mean 'api_key'"),
        ("card:\n  title: a\n  api_key: b\n", "Line 3 .* 'api_key' in the card"),
        ("api_key: #x1\n", "line 1 .* quotes"),
        ("port: 1\napi_key: &x1\n", "line 2 .* quotes"),
        ("api_key: !x1\n", "quotes"),
        ("api_key: [x1]\n", "'api_key' is not valid"),
        ("context: 4k\n", "'context' is not valid: it takes a whole number in digits"),
        ("context: 0x800\n", "'context' is not valid: it takes a whole number in digits"),
        ("profile: kiosk.\n", "'profile' is not valid: it takes one of local, public, kiosk"),
        ("tabs: [chat, trace]\n", "one of chat, tokens, inspect, compare, teach, traces"),
        ("example_prompts:\n- Translate: hello\n", "'example_prompts' is not valid: .* holds a colon"),
        ("idle_seconds: 1.500\n", "thousands or a decimal"),
        ("context: 4.000\n", "thousands or a decimal"),
        ("allowed_hosts: ['*.example.com']\n", "not a host name"),
        ("settings:\n  version: 2\n", "newer"),
        ("version: one\n", "Write 'version: 1'"),
        ("models: " + "[" * 2000, "Cannot read"),
        ("#" * 1_000_001, "over 1 MB"),
    ],
    ids=lambda text: text[:30],
)
def test_nothing_is_dropped_in_silence(tmp_path, text, words):
    with pytest.raises(WorkbenchError, match=words):
        load(tmp_path, text)


def test_a_syntax_error_gives_the_line_and_not_the_key_on_it(tmp_path):
    with pytest.raises(WorkbenchError, match="line 2") as caught:
        load(tmp_path, "port: 1\napi_key: hunter2: x\n")
    assert "hunter2" not in str(caught.value)


def test_a_card_is_read_beside_any_settings(tmp_path):
    (tmp_path / "c.yaml").write_text("card: {title: 2026-13-45, pinned: true}\nsettings: {api_key: =}\n")
    assert read_card_section(tmp_path / "c.yaml") == {"title": "2026-13-45", "pinned": True}


@pytest.mark.parametrize(
    ("typed", "meant"), [("APIKEY", "API_KEY"), ("PROT", "PORT"), ("ALLOWED_HOST", "ALLOWED_HOSTS")]
)
def test_a_slip_in_a_variables_name_is_refused(typed, meant):
    with pytest.raises(WorkbenchError, match=f"Did you mean 'WORKBENCH_{meant}'"):
        load_settings(environ={f"WORKBENCH_{typed}": "1"})


def test_another_programs_variable_is_named_and_passed_over(caplog):
    environ = {"WORKBENCH_WEB_BASE": "x", "WORKBENCH_URL": "x", "workbench_api_key": "007"}
    assert load_settings(environ=environ | {"WORKBENCH_FLASH_ATTENTION": "no"}) == Settings(
        api_key="007", flash_attention=False
    )
    assert [record.getMessage().split()[0] for record in caplog.records] == ["WORKBENCH_WEB_BASE"]
