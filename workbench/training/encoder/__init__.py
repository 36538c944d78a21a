"""Fine-tuning a small encoder with heads, for answers that are labels and pieces of the prompt."""
