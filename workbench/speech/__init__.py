"""Speech to text: reading a recording, converting Whisper's checkpoint, and running it on whisper.cpp."""

from pathlib import Path

SAMPLE = Path(__file__).with_name("sample.ogg")
"""Spoken by Piper's voice en_US-ljspeech-medium, whose data is public domain."""
SAMPLE_WORDS = "Is there anywhere to park my car near the building?"
