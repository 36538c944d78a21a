"""Opening msServiceProfiler's SQLite files without ever writing to them or beside them."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from workbench.traces.readers.context import Reading
from workbench.traces.sources import Source

MAGIC = b"SQLite format 3\0"


@contextmanager
def open_database(source: Source, reading: Reading) -> Iterator[sqlite3.Connection]:
    journal = _journal_of(source, reading.sources)
    if journal or source.gzipped:
        # SQLite folds a write-ahead log into its database, so it gets copies.
        address = (copy := Path(tempfile.mkdtemp(dir=reading.scratch), "capture.db")).as_uri()
        for part, target in ((source, copy), (journal, copy.with_name("capture.db-wal"))):
            if part:
                with part.open() as content, target.open("wb") as output:
                    shutil.copyfileobj(content, output)
    else:
        address = f"{source.path.absolute().as_uri()}?mode=ro&immutable=1"
    with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as database:
        database.text_factory = lambda data: data.decode(errors="replace")
        database.execute("PRAGMA trusted_schema = OFF")
        database.execute("PRAGMA writable_schema = ON")  # lets SQLite read a file that is shorter than it claims
        yield database


def table_names(database: sqlite3.Connection) -> set[str]:
    """Real tables only: a view could compute without end."""
    rows = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
    return {str(name).lower() for (name,) in rows}


def lacks_journal(source: Source, reading: Reading) -> bool:
    return source.head[18:20] == b"\2\2" and not _journal_of(source, reading.sources)


def _journal_of(source: Source, sources: list[Source]) -> Source | None:
    """The -wal file beside the database or, as uploads each get a folder of their own, the only one of its name."""
    name = source.name.removesuffix(".gz")
    named = [other for other in sources if other.name.removesuffix(".gz") == f"{name}-wal" and other.size]
    beside = [other for other in named if other.path.parent == source.path.parent]
    unique = len(named) == 1 and sum(other.name == source.name for other in sources) == 1
    return next(iter(beside or (named if unique else [])), None)
