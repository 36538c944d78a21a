"""Whether prompts are in English, which decides between the two default encoders."""

import re
from collections.abc import Sequence

# Frequent in English, and no frequent word of another language that is written in Latin letters.
_ENGLISH = re.compile(r"\b(the|and|of|to|my|you|your|it|is|for|with|what|how|this|that|not|please|from|at|on)\b")
_OTHER = re.compile(
    r"\b(der|das|und|ich|nicht|ein|eine|bitte|le|les|je|une|est|pour|el|los|una|que|por|para|il|che|di|het|een|ik"
    r"|och|jag|ikke|jeg|nie|yang|dan|saya|bir|de|la|en)\b"
)
_MOST_FOREIGN_LETTERS = 0.01


def is_english(prompts: Sequence[str]) -> bool:
    text = "\n".join(prompts).lower()
    letters = [character for character in text if character.isalpha()]
    foreign_letters = sum(not letter.isascii() for letter in letters)
    has_english_words = len(_ENGLISH.findall(text)) >= 3 * len(_OTHER.findall(text))
    return has_english_words and foreign_letters <= _MOST_FOREIGN_LETTERS * len(letters)
