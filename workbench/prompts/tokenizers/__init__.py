"""One module for each kind of file that a vocabulary comes from."""
