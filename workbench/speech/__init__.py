"""Speech to text: reading a recording, converting Whisper's checkpoint, and running it on whisper.cpp."""
