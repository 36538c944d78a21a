"""The unit that is searched and quoted: a short piece of a document, with its place in it."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["prose", "row", "pair"]


@dataclass(frozen=True, slots=True)
class Passage:
    """`text` depends on `kind`.

    - prose: a paragraph, or a list with an item on each line. A long one is cut between sentences.
    - row: a table's row with its column names, as in "Day: Monday; Opens: 9:30 am".
    - pair: the answer in a question-and-answer list. Its question is the last of `headings`.
    """

    document: str
    """The file's name, after the folders that lead to it from the folder or archive that was given."""
    headings: tuple[str, ...]
    """Outermost first."""
    page: int | None
    """Counting from 1, in a format that has pages."""
    text: str
    kind: Kind = "prose"
