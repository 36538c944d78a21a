"""Measuring how far variants stray from the first model."""
