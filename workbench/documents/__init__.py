"""Answering from the user's documents: reading them, the index file, and search."""
