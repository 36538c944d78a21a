"""Whether the operator's system prompt leaves room in the context for anyone to be answered."""

from workbench.engines.contract import NoRoomError

# A short question and a short answer.
LEAST_ROOM = 64


def check_room(system_tokens: int, context: int) -> None:
    if system_tokens + LEAST_ROOM > context:
        raise NoRoomError(
            "The system_prompt takes {count:,} tokens, which leaves no room to answer in a context of {context:,}. "
            "Shorten it, or give the model a context of at least {needed:,}.",
            count=system_tokens,
            context=context,
            needed=system_tokens + LEAST_ROOM,
        )
