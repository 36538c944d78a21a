"""Sound for the tests. The clips were spoken by Piper's voice en_US-ljspeech-medium, whose data is public domain."""

import io
from pathlib import Path

import av
import numpy as np

from workbench.speech.sound import RATE, read_sound

WHISPER = "openai/whisper-tiny"
CLIPS = Path(__file__).with_name("clips")
SATURDAY = "What time does the library close on Saturday?"


def clip(name):
    return read_sound((CLIPS / f"{name}.ogg").read_bytes())


def saved(samples, container="wav", codec="pcm_s16le", rate=RATE, layout="mono"):
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.asarray(samples, np.float32)[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = RATE, 0
        output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def noises():
    time = np.arange(3 * RATE) / RATE
    hiss = np.random.default_rng(7).normal(size=len(time))
    return {
        "silence": 0 * time,
        "fan": 0.1 * hiss,
        "hum": 0.2 * np.sin(2 * np.pi * 120 * time),
        "beeps": 0.3 * np.sin(2 * np.pi * 1000 * time) * (time % 0.5 < 0.2) + 0.002 * hiss,
        "claps": 0.4 * hiss * np.exp(-20 * (time % 0.7)) + 0.002 * hiss,
    }
