import pickle

import pytest

from workbench.core.policy import Policy
from workbench.errors import LimitError, NotAllowedError, WorkbenchError
from workbench.messages import Message
from workbench.models.access import look_up
from workbench.models.refs import HubRef, LocalRef, RemoteRef, parse_ref
from workbench.settings import Settings, load_settings


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    config = tmp_path / "workbench.yaml"
    config.write_text("version: 1\nport: 1\ncontext: 100\nGpu-Layers: 3\n")
    environ = {"WORKBENCH_PORT": "2", "WORKBENCH_CONTEXT": "200", "WORKBENCH_MODELS": "a/b, c/d"}
    settings = load_settings({"port": 3, "context": None}, config, environ)
    assert (settings.port, settings.context, settings.gpu_layers, settings.models) == (3, 200, 3, ("a/b", "c/d"))


def test_choices_in_capitals_and_a_quoted_version_are_understood(tmp_path):
    (tmp_path / "c.yaml").write_text('version: "1"\nprofile: KIOSK\n')
    settings = load_settings({}, tmp_path / "c.yaml", {"WORKBENCH_LANGUAGE": "Zh"})
    assert (settings.profile, settings.language) == ("kiosk", "zh")


def test_paths_in_a_config_follow_the_file(tmp_path):
    (tmp_path / "m.gguf").touch()
    (tmp_path / "c.yaml").write_text("model: m.gguf\nmodels: [a/b]\n")
    settings = load_settings({}, tmp_path / "c.yaml", {})
    assert (settings.model, settings.models) == (str(tmp_path / "m.gguf"), ("a/b",))


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("prot: 1", "'prot'"),
        ("port: high", "'port'"),
        ("- a", "name: value"),
        ("a: [", "Cannot read"),
        ("version: 9", "newer"),
    ],
)
def test_a_bad_config_names_the_cause(tmp_path, text, named):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(WorkbenchError, match=named):
        load_settings({}, tmp_path / "c.yaml", {})


@pytest.mark.parametrize(
    ("host", "profile", "waiting"), [("localhost", "local", 64), ("::1", "local", 64), ("0.0.0.0", "public", 32)]
)
def test_the_address_chooses_the_profile_and_its_limits(host, profile, waiting):
    settings = Settings(host=host)
    assert (settings.active_profile, settings.limits.waiting_requests) == (profile, waiting)


def test_keys_stay_out_of_the_settings_text():
    assert "secret" not in repr(Settings(api_key="secret", remote_key="secret"))


@pytest.mark.parametrize(
    ("typed", "ref"),
    [
        (" owner/name ", HubRef("owner/name")),
        ("owner/name-GGUF:Q4_K_M", HubRef("owner/name-GGUF", quant="Q4_K_M")),
        ("owner/name/sub/file.gguf", HubRef("owner/name", "sub/file.gguf")),
        ("hf.co/owner/name:Q8_0", HubRef("owner/name", quant="Q8_0")),
        ("https://huggingface.co/owner/name/resolve/main/a%20b.gguf?download=true", HubRef("owner/name", "a b.gguf")),
        ("https://huggingface.co/owner/name/tree/v2", HubRef("owner/name", revision="v2")),
        ("http://127.0.0.1:8000/v1/", RemoteRef("http://127.0.0.1:8000/v1")),
    ],
)
def test_references_as_people_paste_them(typed, ref):
    assert parse_ref(typed) == ref


def test_a_quoted_path_opens_and_a_mistyped_one_is_not_sent_to_the_hub(tmp_path):
    assert parse_ref(f'"{tmp_path}"') == LocalRef(tmp_path)
    with pytest.raises(WorkbenchError, match="no file or folder"):
        parse_ref("models/typo.gguf")


def test_a_public_visitor_can_name_only_hub_ids_and_listed_models(tmp_path, monkeypatch):
    (tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path)
    policy = Policy(Settings(profile="public", models=(str(tmp_path / "a"),)))
    assert look_up("a/b", policy) == HubRef("a/b", anonymous=True)
    assert look_up(str(tmp_path / "a"), policy) == LocalRef(tmp_path / "a")
    for refused in (str(tmp_path), "./a", "a", "~/a", "http://127.0.0.1:1/v1"):
        with pytest.raises(NotAllowedError):
            look_up(refused, policy)


def test_an_error_keeps_its_template_and_values_apart_across_processes():
    error = pickle.loads(pickle.dumps(LimitError("Over {limit}: {why}", limit="{4}", why=Message("too big"))))
    assert (type(error), error.template, str(error)) == (LimitError, "Over {limit}: {why}", "Over {4}: too big")
    assert error.message.render({"Over {limit}: {why}": "{why}>{limit}", "too big": "太大"}) == "太大>{4}"
