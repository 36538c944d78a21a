"""Quantizing with knowledge of what a model does on a sample of text: better rounding, and a type for each tensor."""
