"""Every call into llama.cpp's bindings, which change between releases."""
