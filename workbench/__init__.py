"""A workbench for language models on small machines: chat, tokens, checkpoints and traces."""
