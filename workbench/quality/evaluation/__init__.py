"""Scoring models on the user's own cases."""
