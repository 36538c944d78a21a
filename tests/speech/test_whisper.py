"""whisper-tiny from its checkpoint, in the real server, against transformers."""

import re
import tempfile

import httpx
import numpy as np
import openai
import pytest

from tests.engines.remote.scripted import scripted_server
from tests.speech.recordings import CLIPS, SATURDAY, WHISPER, clip, noises, saved
from tests.support import wait_until
from workbench.chat.service import ChatService
from workbench.core.progress import no_progress
from workbench.deploy.bundle_models import add_model
from workbench.deploy.doctor import try_model
from workbench.errors import WorkbenchError
from workbench.indexing.building import index
from workbench.models.fetch import fetch_weights
from workbench.models.locate import find_model
from workbench.models.refs import HubRef
from workbench.settings import Settings
from workbench.speech import SAMPLE, SAMPLE_WORDS
from workbench.speech.conversion import mel_filters
from workbench.speech.sound import RATE, read_sound

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(serve):
    with scripted_server() as model, serve(tabs=["chat"], model=f"{model.url}/v1", models=(WHISPER,)) as running:
        wait_until(lambda: running.chat.info)
        yield running


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0)


def heard(client, samples, **options):
    return client.audio.transcriptions.create(file=saved(samples), **{"model": WHISPER} | options).text


def words(text):
    return re.findall(r"\w+", text.lower())


def test_the_words_are_those_of_transformers(client):
    import transformers

    folder = fetch_weights(find_model(WHISPER, Settings())).folder
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    clips = [clip("saturday"), clip("printing"), read_sound(SAMPLE.read_bytes())]
    features = processor(clips, sampling_rate=RATE, return_tensors="pt").input_features
    expected = processor.batch_decode(model.generate(features, language="en"), skip_special_tokens=True)
    assert [words(heard(client, samples)) for samples in clips] == list(map(words, expected))
    assert words(expected[0]) == words(SATURDAY)
    for count in (80, 128):
        theirs = transformers.WhisperFeatureExtractor(feature_size=count).mel_filters
        np.testing.assert_allclose(mel_filters(count), theirs.T, atol=1e-7)


def test_silence_and_noise_give_no_words_even_with_a_prompt(client):
    texts = {name: heard(client, samples, prompt="Mill Lane.") for name, samples in noises().items()}
    assert texts == dict.fromkeys(texts, "")


def test_speech_is_heard_over_a_fan_and_when_it_is_faint(client):
    speech = np.pad(clip("saturday"), RATE)
    assert heard(client, speech + 0.1 * np.resize(noises()["fan"], len(speech))) == SATURDAY
    assert heard(client, speech / 50, language="en-GB") == SATURDAY


def test_a_large_recording_needs_no_model_name_and_never_reaches_the_disk(server, monkeypatch):
    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", lambda _: pytest.fail("written to disk"))
    recording = saved(np.concatenate([clip("saturday"), np.zeros(35 * RATE), clip("saturday")]))
    assert len(recording) > 2**20
    route = f"{server.url}/v1/audio/transcriptions"
    answer = httpx.post(route, files={"file": recording}, data={"response_format": "text"}, timeout=300)
    assert answer.text == f"{SATURDAY} {SATURDAY}\n"


@pytest.mark.parametrize(
    ("options", "param", "says"),
    [
        ({"file": b"not sound at all"}, "file", "not a recording"),
        ({"file": b""}, "file", "is empty"),
        ({"language": "english"}, "language", "It knows: af, am"),
        ({"response_format": "srt"}, "response_format", "json or text"),
        ({"prompt": "a" * 2001}, "prompt", "2,000"),
    ],
)
def test_a_bad_request_names_its_field(client, options, param, says):
    usual = {"file": (CLIPS / "saturday.ogg").read_bytes(), "model": WHISPER}
    with pytest.raises(openai.BadRequestError, match=says) as refusal:
        client.audio.transcriptions.create(**usual | options)
    assert refusal.value.param == param


def test_each_model_refuses_the_others_work(server, client):
    with pytest.raises(openai.BadRequestError, match="does not take speech"):
        heard(client, clip("saturday"), model=server.chat.info.model)
    with pytest.raises(openai.BadRequestError, match="turns speech into text and cannot chat"):
        client.chat.completions.create(model=WHISPER, messages=[{"role": "user", "content": "Hello"}])
    assert "multipart" in httpx.post(f"{server.url}/v1/audio/transcriptions", json={"file": "a.wav"}).text


def test_a_bundles_copy_hears_and_is_refused_once_it_is_cut_short(tmp_path):
    whole = add_model(HubRef(WHISPER), tmp_path, Settings(), no_progress)
    *_, check = try_model(Settings(model=str(whole)))
    assert SAMPLE_WORDS in str(check) and "The recording says" not in str(check)
    (tmp_path / "cut.bin").write_bytes(whole.read_bytes()[:30_000_000])
    with ChatService(Settings()) as chat, pytest.raises(WorkbenchError, match=r"cut\.bin could not be loaded"):
        chat.load(str(tmp_path / "cut.bin"))


def test_a_served_index_lends_the_spelling_of_its_names(server, client, tmp_path):
    assert "Kwillon" not in heard(client, clip("name"))
    (tmp_path / "rooms.md").write_text("Talks are in the Kwillon Room. Its door is on Mill Lane.\n")
    server.chat.load(str(index(tmp_path / "rooms.md", tmp_path / "rooms.index").path))
    assert "Kwillon" in heard(client, clip("name"))
