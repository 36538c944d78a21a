"""How much is read. docs/documents.md states the same figures."""

MAX_FILE_BYTES = 100 * 2**20
MAX_UNPACKED_BYTES = 2**30
MAX_FILES = 20_000
MAX_PAGES = 5_000
MAX_PASSAGES = 500_000
