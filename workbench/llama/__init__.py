"""Compiling llama.cpp, and every call into its bindings, which change between releases."""
