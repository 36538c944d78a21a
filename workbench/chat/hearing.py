"""Which of a service's models takes speech, and the names that it should listen for."""

import io
import wave
from contextlib import suppress

from workbench.chat.service import ChatService
from workbench.errors import WorkbenchError
from workbench.models.locate import find_model
from workbench.models.refs import names_server
from workbench.prompts.request import MAX_SPEECH_PROMPT, InvalidRequestError, TranscriptionRequest

# Each name costs time on every recording, and a long list makes Whisper recite it.
_NAME_CHARACTERS = 200


class Hearing:
    """Finding the model may ask the hub, so these methods block."""

    def __init__(self, chat: ChatService) -> None:
        self._chat = chat
        self._hears: dict[str, bool] = {}

    def find_model(self) -> str | None:
        """The reference of the first speech model that is served, loaded or not."""
        for ref, info in self._chat.model_infos().items():
            if info.hears if info else self._is_speech_model(ref):
                return ref
        return None

    def require_model(self) -> str:
        if ref := self.find_model():
            return ref
        raise InvalidRequestError(
            "This server has no speech model. Add one, such as openai/whisper-tiny, to the setting 'models'."
        )

    def request(self, recording: bytes, language: str | None = None, prompt: str = "") -> TranscriptionRequest:
        """The served models' names go before the prompt, since Whisper keeps the end of a long one."""
        names: list[str] = []
        for info in filter(None, self._chat.model_infos().values()):
            names += [name for name in info.names if name not in names]
        while len(listed := ", ".join(names)) > _NAME_CHARACTERS:
            names.pop()
        if listed and len(listed) + len(prompt) + 2 <= MAX_SPEECH_PROMPT:
            prompt = f"{listed}. {prompt}"
        return TranscriptionRequest(recording, language, prompt)

    def warm_up(self) -> None:
        """Start bringing the model into memory, while somebody is still speaking."""
        silence = io.BytesIO()
        with wave.open(silence, "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(bytes(3200))
        self._chat.submit(TranscriptionRequest(silence.getvalue()), self.require_model())

    def _is_speech_model(self, ref: str) -> bool:
        if ref not in self._hears and not names_server(ref):
            from workbench.models.identify import is_speech_model  # it brings numpy

            with suppress(WorkbenchError):  # as when the hub is out of reach; it is asked again next time
                self._hears[ref] = is_speech_model(find_model(ref, self._chat.settings))
        return self._hears.get(ref, False)
