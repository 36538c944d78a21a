"""Reading recordings, and what is decided without a model."""

import numpy as np
import pytest

from tests.speech.recordings import clip, noises, saved
from workbench.errors import LimitError
from workbench.prompts.request import MAX_SOUND_SECONDS, InvalidRequestError
from workbench.speech.names import names_in
from workbench.speech.sound import RATE, WINDOW_SECONDS, read_sound, spoken_stretches
from workbench.speech.transcriber import echoes, without_loop


@pytest.mark.parametrize(
    "form",
    [
        ("wav", "pcm_s24le", 44_100, "stereo"),
        ("wav", "pcm_mulaw", 8_000, "mono"),
        ("mp3", "libmp3lame", 44_100, "stereo"),
        ("mp4", "aac", 48_000, "mono"),
        ("flac", "flac", 22_050, "mono"),
        ("webm", "libopus", 48_000, "mono"),
    ],
)
def test_a_tone_is_read_from_any_usual_file(form):
    samples = read_sound(saved(0.3 * np.sin(2 * np.pi * 440 * np.arange(RATE) / RATE), *form))
    assert len(samples) == pytest.approx(RATE, rel=0.08)
    assert np.abs(np.fft.rfft(samples, RATE)).argmax() == 440


def test_a_playlist_does_not_open_the_files_that_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(saved(clip("saturday")))
    with pytest.raises(InvalidRequestError, match="not a recording"):
        read_sound(b"ffconcat version 1.0\nfile other.wav\n")


def test_a_small_file_of_too_many_minutes_is_refused():
    with pytest.raises(LimitError, match=f"{MAX_SOUND_SECONDS} seconds"):
        read_sound(saved(np.zeros((MAX_SOUND_SECONDS + 2) * RATE), "flac", "flac"))


@pytest.mark.parametrize("name", ["silence", "fan", "hum"])
def test_steady_sound_never_reaches_the_model(name):
    assert not list(spoken_stretches(np.pad(noises()[name].astype(np.float32), (RATE, 0))))


def test_a_long_recording_is_cut_between_sentences_and_loses_none():
    sentence = np.pad(clip("printing"), RATE // 2)
    whole = np.tile(sentence, 16)
    stretches = list(spoken_stretches(whole))
    assert len(stretches) > 1 and max(map(len, stretches)) <= WINDOW_SECONDS * RATE
    sentences = [np.square(stretch).sum() / np.square(sentence).sum() for stretch in stretches]
    assert sentences == pytest.approx(np.round(sentences), abs=0.01) and round(sum(sentences)) == 16


def test_a_loop_is_cut_to_its_first_round_and_a_word_said_twice_is_not():
    assert without_loop([9, *[1, 2, 3, 4, 5, 6, 7, 8] * 3]) == [9, 1, 2, 3, 4, 5, 6, 7, 8]
    assert without_loop([9, 1, 1, 1]) == [9, 1, 1, 1]
    assert echoes([1, 2, 1, 2]) and echoes([9, 1, 2, 3, 4, 5, 1, 2, 3, 4])
    assert not echoes([1]) and not echoes([1, 2, 3, 4, 5, 1])


def test_names_are_told_from_words_that_open_a_sentence():
    texts = [
        "Parking is free on Monday. The Kwillon Room is beside Mill Lane.",
        "Enter from Mill Lane, and I will show the way to Ångström's desk.",
    ]
    assert names_in(texts) == ("Mill Lane", "Kwillon Room", "Ångström's")
