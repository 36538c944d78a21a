"""The options that a conversation keeps beside its messages."""

import msgspec

from workbench.messages import Message
from workbench.prompts.request import DEFAULT_SAMPLING, InvalidRequestError, Sampling


class Options(msgspec.Struct, frozen=True, omit_defaults=True):
    """As they were typed, so that a mistake in one loses nothing."""

    sampling: dict[str, float] = {}
    """Only the options that were set. The rest follow the loaded model."""
    max_tokens: str = ""
    seed: str = ""
    thinking: bool = True
    colour: bool = False
    """Whether to ask for each token's probability."""
    require_tool: bool = False

    def read_sampling(self, of_model: Sampling) -> Sampling:
        """Options beyond OpenAI's are sent only once changed, since a remote server may refuse them."""
        defaults = of_model.over(DEFAULT_SAMPLING).given()
        chosen = {name: defaults[name] for name in ("temperature", "top_p")}
        chosen |= {name: value for name, value in self.sampling.items() if value != defaults.get(name)}
        try:
            sampling = msgspec.convert(chosen, Sampling, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidRequestError("{name} must be a whole number, or empty.", name="top_k") from error
        return Sampling(seed=_whole_number(Message("Seed"), self.seed)).over(sampling)

    def read_max_tokens(self) -> int | None:
        return _whole_number(Message("Max tokens"), self.max_tokens)


def _whole_number(name: Message, typed: str) -> int | None:
    text = typed.strip().replace(",", "")
    try:
        return int(text) if text else None
    except ValueError:
        raise InvalidRequestError("{name} must be a whole number, or empty.", name=name) from None
