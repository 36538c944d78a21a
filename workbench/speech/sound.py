"""From a recording's bytes to the stretches of 16 kHz sound in which somebody may be speaking. Nothing is written."""

import io
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from workbench.errors import LimitError
from workbench.prompts.request import MAX_SOUND_SECONDS, InvalidRequestError

Samples = NDArray[np.float32]
RATE = 16_000
WINDOW_SECONDS = 30
"""The most that Whisper hears at once."""

# FFmpeg also reads playlists, which would make it open other files and addresses.
_FORMATS = "wav,w64,aiff,caf,flac,mp3,aac,amr,asf,ogg,matroska,webm,mov,mp4,m4a,mpeg"
_FRAME = RATE // 50
_EARLIEST_CUT_SECONDS = 20
_QUIETEST_VOICE = 10 ** (-60 / 20)
# Even in a noisy room, syllables are this much louder than the gaps between them. A fan or a hum is not.
_RISE = 2.0
_FEWEST_LOUD_FRAMES = 6
_MARGIN_FRAMES = 25


def read_sound(recording: bytes) -> Samples:
    import av

    resampler = av.AudioResampler(format="flt", layout="mono", rate=RATE)
    pieces, length = [np.zeros(0, np.float32)], 0
    try:
        options = {"format_whitelist": _FORMATS}
        with av.open(io.BytesIO(recording), "r", container_options=options, metadata_errors="replace") as container:
            if not container.streams.audio:
                raise InvalidRequestError("The {name} has no sound track. Send a recording of speech.", name="file")
            for frame in container.decode(container.streams.audio[0]):
                for resampled in resampler.resample(frame):
                    pieces.append(np.asarray(resampled.to_ndarray()[0], np.float32))
                    length += resampled.samples
                if length > MAX_SOUND_SECONDS * RATE:
                    raise LimitError(
                        "The recording is over the limit of {seconds} seconds. Send it in parts.",
                        seconds=MAX_SOUND_SECONDS,
                    )
    except (av.FFmpegError, ValueError, OSError) as error:
        raise InvalidRequestError(
            "The {name} is damaged, or is not a recording. Send WAV, MP3, M4A, FLAC, Ogg or WebM.", name="file"
        ) from error
    return np.nan_to_num(np.concatenate(pieces), copy=False).clip(-1, 1)


def spoken_stretches(samples: Samples) -> Iterator[Samples]:
    """Each fits Whisper's window and is trimmed of silence. Whisper would invent words for what is left out."""
    while len(samples):
        end = _end_of_window(samples)
        window, samples = samples[:end], samples[end:]
        levels = _levels(window)
        if not (heard := levels[levels > 0]).size:
            continue
        # A microphone starts with exact zeros, which say nothing about the room.
        background = float(np.percentile(heard, 10))
        loud = np.flatnonzero(levels > max(_RISE * background, _QUIETEST_VOICE))
        if len(loud) >= _FEWEST_LOUD_FRAMES:
            yield window[max(0, loud[0] - _MARGIN_FRAMES) * _FRAME : (loud[-1] + _MARGIN_FRAMES) * _FRAME]


def _end_of_window(samples: Samples) -> int:
    """A long recording is cut at its quietest fifth of a second, so that no word is split."""
    if len(samples) <= WINDOW_SECONDS * RATE:
        return len(samples)
    start = _EARLIEST_CUT_SECONDS * RATE
    loudness = np.convolve(_levels(samples[start : WINDOW_SECONDS * RATE]), np.ones(10), "valid")
    return start + (int(loudness.argmin()) + 5) * _FRAME


def _levels(samples: Samples) -> Samples:
    """The loudness of each 20 ms. The difference of neighbours leaves out rumble, which hides a voice's rises."""
    frames = samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME)
    return np.sqrt(np.square(frames[:, 4:] - frames[:, :-4]).mean(axis=1))
