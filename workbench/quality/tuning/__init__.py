"""Finding the engine settings that are fastest on this machine."""
