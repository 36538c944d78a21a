"""The speech engine, for Whisper's checkpoints and whisper.cpp's files."""

from collections.abc import Generator
from functools import partial
from pathlib import Path

from workbench.core.machine import threads_for
from workbench.core.memory import release_freed_memory
from workbench.core.progress import OnProgress
from workbench.engines.contract import EngineInfo
from workbench.engines.events import Accepted, Event, Finished, Text
from workbench.models.locate import Located
from workbench.prompts.request import InvalidRequestError, Request, TranscriptionRequest
from workbench.settings import Settings
from workbench.speech.sound import read_sound, spoken_stretches
from workbench.speech.transcriber import Transcriber
from workbench.speech.whisper_cpp import Whisper, library


def prepare(found: Located, settings: Settings, progress: OnProgress) -> Path:
    library()  # say that the extra is missing before a long download, not after
    return runnable_file(found, settings, progress)


def runnable_file(found: Located, settings: Settings, progress: OnProgress) -> Path:
    # The engine's own process does without the converter.
    from workbench.convert.cache import cached_conversion
    from workbench.models.fetch import fetch_files, fetch_weights
    from workbench.speech.conversion import WhisperConversion

    if found.format == "whisper":
        return fetch_files(found, [found.path], progress=progress) / found.path
    checkpoint = fetch_weights(found, progress)
    assert not isinstance(checkpoint, Path)
    return cached_conversion(
        checkpoint, settings.cache, "Q8_0", partial(WhisperConversion, checkpoint), progress, ".bin"
    )


def load(prepared: Path, settings: Settings, progress: OnProgress) -> "Listener":
    return Listener(prepared, settings)


class Listener:
    def __init__(self, path: Path, settings: Settings) -> None:
        self._model = Whisper(path, threads_for(settings.threads))
        self._transcriber = Transcriber(self._model)
        self._language = settings.speech_language
        self.info = EngineInfo(
            engine="whisper.cpp",
            model=path.name,
            slots=1,
            chats=False,
            hears=True,
            generates_tokens=False,
            path=str(path),
        )

    def answer(self, request: Request) -> Generator[Event, None, None]:
        assert isinstance(request, TranscriptionRequest)
        language = self._known_language(request.language or self._language)
        samples, tokens = read_sound(request.recording), 0
        yield Accepted()
        for stretch in spoken_stretches(samples):
            heard = self._transcriber.hear(stretch, language, request.prompt)
            if heard.is_speech:
                yield Text(heard.text if tokens else heard.text.lstrip())
                tokens += heard.tokens
        yield Finished(finish_reason="stop", prompt_tokens=0, cached_tokens=0, completion_tokens=tokens)
        release_freed_memory()

    def close(self) -> None:
        self._model.close()

    def _known_language(self, given: str | None) -> str | None:
        if not given:
            return None
        code, known = given.lower().replace("_", "-").partition("-")[0], sorted(self._model.languages) or ["en"]
        if code not in known:
            raise InvalidRequestError(
                "This model does not know the {name} '{given}'. It knows: {known}.",
                name="language",
                given=given[:40],
                known=", ".join(known),
            )
        return code
