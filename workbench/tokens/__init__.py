"""The exact cost of a prompt: tokenizers, chat templates and vision families."""
