"""Speech to text beside whisper.cpp's defaults, alternating, and its words beside those of transformers.

python -m benchmarks.speech [CLIP]... [--model REF] [--rounds N] [--threads N] [--words]

Ours is timed through the service, from a file's bytes to its text, with the language detected. whisper.cpp runs the
same Q8_0 file and threads in this process, on samples that are already decoded. Its defaults assume English.
With --words nothing is timed. Word errors are counted against transformers, and against CLIP's .txt if there is one.
"""

import argparse
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from benchmarks.timing import alternate
from workbench.chat.service import ChatService
from workbench.core.machine import usable_threads
from workbench.core.memory import peak_memory
from workbench.models.fetch import fetch_weights
from workbench.models.locate import find_model
from workbench.prompts.request import TranscriptionRequest
from workbench.settings import Settings
from workbench.speech.sound import RATE, read_sound

CLIPS = sorted((Path(__file__).parents[1] / "tests" / "speech" / "clips").glob("*.ogg"))


def ours(chat: ChatService, clips: Sequence[Path]) -> list[str]:
    return [chat.submit(TranscriptionRequest(clip.read_bytes())).collect().text for clip in clips]


def of_transformers(ref: str, clips: Sequence[Path]) -> list[str]:
    import transformers

    folder = fetch_weights(find_model(ref, Settings())).folder
    processor = transformers.WhisperProcessor.from_pretrained(folder)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    features = (processor(read_sound(clip.read_bytes()), sampling_rate=RATE, return_tensors="pt") for clip in clips)
    return [processor.decode(model.generate(one.input_features, language="en")[0], True) for one in features]


def word_errors(text: str, reference: str) -> tuple[int, int]:
    """The words to insert, delete or replace, and the reference's length."""
    heard, said = (re.findall(r"[\w']+", one.lower()) for one in (text, reference))
    row = list(range(len(said) + 1))
    for word in heard:
        above, row = row, [row[0] + 1]
        for place, wanted in enumerate(said):
            row.append(min(above[place + 1] + 1, row[-1] + 1, above[place] + (word != wanted)))
    return row[-1], len(said)


def compare_words(chat: ChatService, ref: str, clips: Sequence[Path]) -> None:
    texts = {"workbench": ours(chat, clips), "transformers": of_transformers(ref, clips)}
    pairs = [("workbench", "transformers")]
    if all(clip.with_suffix(".txt").exists() for clip in clips):
        texts["what was said"] = [clip.with_suffix(".txt").read_text(encoding="utf-8") for clip in clips]
        pairs += [("workbench", "what was said"), ("transformers", "what was said")]
    for name, reference in pairs:
        wrong, total = map(sum, zip(*map(word_errors, texts[name], texts[reference]), strict=True))
        print(f"{name} against {reference}: {wrong} of {total} words differ")


def seconds_each(work: Callable[[], object], count: int) -> float:
    started = time.perf_counter()
    work()
    return (time.perf_counter() - started) / count


def compare_speed(chat: ChatService, clips: Sequence[Path], rounds: int) -> None:
    from pywhispercpp.model import Model

    peer = Model(
        chat.require_info().path,
        n_threads=chat.settings.threads,
        redirect_whispercpp_logs_to=None,
        print_progress=False,
    )
    sounds = [read_sound(clip.read_bytes()) for clip in clips]
    work = {"workbench": partial(ours, chat, clips), "whisper.cpp": lambda: list(map(peer.transcribe, sounds))}
    seconds = alternate({name: partial(seconds_each, one, len(clips)) for name, one in work.items()}, rounds)
    shown = "; ".join(f"{name} {value:.2f}" for name, value in seconds.items())
    length = sum(map(len, sounds)) / len(sounds) / RATE
    print(f"Seconds for a clip of {length:.1f} s: {shown} ({seconds['workbench'] / seconds['whisper.cpp']:.2f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, nargs="*", default=CLIPS)
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=usable_threads())
    parser.add_argument("--words", action="store_true")
    arguments = parser.parse_args()
    with ChatService(Settings(threads=arguments.threads)) as chat:
        chat.load(arguments.model)
        if arguments.words:
            compare_words(chat, arguments.model, arguments.clips)
        else:
            compare_speed(chat, arguments.clips, arguments.rounds)
        print(f"The engine's peak memory: {(peak_memory(chat.pid) or 0) / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
