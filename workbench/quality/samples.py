"""The texts that models are compared on when the user gives none."""

from pathlib import Path

SAMPLE_PASSAGE = Path(__file__).parent / "data" / "sample.txt"
SAMPLE_SENTENCES = SAMPLE_PASSAGE.with_name("sentences.txt")
