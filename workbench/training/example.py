"""A job to try training on."""

from pathlib import Path

EXAMPLE_JOB = Path(__file__).parent / "data" / "front-desk.jsonl"
"""What guests ask of a hotel's front desk, with the department and the details. Model-written and model-labelled."""
