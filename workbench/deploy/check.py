"""One line of the doctor's report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    name: str
    found: str
    fix: str = ""
    """Empty when nothing is missing."""
