"""msServiceProfiler: raw captures and every export. Exports repeat their capture, so only one form is read."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.traces.readers.context import Reading
from workbench.traces.readers.msprofiler import chrome, exports
from workbench.traces.readers.msprofiler.capture import record_capture
from workbench.traces.readers.msprofiler.database import MAGIC, lacks_journal, open_database, table_names
from workbench.traces.readers.msprofiler.process import Processes
from workbench.traces.readers.msprofiler.raw import read_raw
from workbench.traces.readers.msprofiler.sheets import CsvRows, Sheet, find_header
from workbench.traces.recorder import Recorder
from workbench.traces.sources import Source

FORMAT = "msserviceprofiler"
# The forms that hold batches, the fullest first.
_FORMS = ("raw", "profiler.db", "batch", "dump", "chrome")


def read(reading: Reading, refusals: list[WorkbenchError]) -> set[Source]:
    """Read the files that are msServiceProfiler's, and return them."""
    by_form = defaultdict(list)
    for source in reading.sources:
        try:
            if form := _form_of(source, reading):
                by_form[form].append(source)
        except WorkbenchError as error:
            refusals.append(error)
            by_form["refused"].append(source)
    chosen = next((form for form in _FORMS if _read_batches(form, by_form[form], reading, refusals)), None)
    if chosen in (None, "profiler.db", "batch", "chrome"):
        _read_companions(by_form, chosen, reading)
    if chosen is None:
        del by_form["chrome"]  # it may be another profiler's
    else:
        recorder = reading.recorders[FORMAT]
        unread = {source.name for form in (*_FORMS, "request", "kvcache") for source in by_form[form]}
        if unread := unread - set(recorder.files):
            recorder.note(
                Message(
                    "Taken for exports of the same capture, and not counted again: {names}.",
                    names=", ".join(sorted(unread)),
                )
            )
    return {source for sources in by_form.values() for source in sources}


def _form_of(source: Source, reading: Reading) -> str | None:
    if source.name.removesuffix(".gz").endswith((".db-wal", ".db-shm")):
        return "journal"
    if chrome.recognises(source.head):
        return "chrome"
    if not source.head.startswith(MAGIC):
        header = None if source.head.lstrip().startswith((b"{", b"[")) else find_header(source.head)
        return header[0] if header else None
    with _database(source, reading) as database:
        tables = table_names(database)
    if "batch" in tables:
        return "profiler.db"
    if tables & {"mstx", "slice"}:
        return "raw"
    if "msproftxex" in tables:
        raise WorkbenchError(
            "{name} is the oldest msServiceProfiler form (msproftx.db), timed in CPU ticks. Export the capture with "
            "the profiler's own parser, ms_service_profiler.parse, and open its output folder.",
            name=source.name,
        )
    if lacks_journal(source, reading):
        raise WorkbenchError(
            "{name} holds no batch information; it may be in {name}-wal. Give both files.", name=source.name
        )
    return None


@contextmanager
def _database(source: Source, reading: Reading) -> Iterator[sqlite3.Connection]:
    try:
        with open_database(source, reading) as database:
            yield database
    except (sqlite3.Error, UnicodeDecodeError, MemoryError) as error:
        raise WorkbenchError(
            "Cannot read the database {name}: {reason}. Copy it again, with its -wal file, once profiling has stopped.",
            name=source.name,
            reason=str(error),
        ) from error


def _read_batches(form: str, sources: list[Source], reading: Reading, refusals: list[WorkbenchError]) -> bool:
    files, timed = [], True
    for source in sources:
        processes = Processes(source, reading.with_requests)
        try:
            timed &= _read_events(form, processes, reading)
        except WorkbenchError as error:
            if type(error) is not WorkbenchError:
                raise
            refusals.append(error)
            continue
        processes.flush()
        files.append(processes)
    everyone = [process for processes in files for process in processes.by_key.values()]
    found = any(process.batches for process in everyone)
    if form == "chrome" and not found:
        return False  # it may be another profiler's
    for processes in files:
        recorder = reading.recorder(FORMAT, processes.source)
        if count := processes.unreadable + sum(process.unreadable for process in processes.by_key.values()):
            recorder.unreadable[processes.source.name] += count
        if processes.unnamed:
            recorder.note(
                Message(
                    "{name} has no name column, so every row counts as a batch. "
                    "Keep that column to count each batch once.",
                    name=processes.source.name,
                )
            )
    if found:
        record_capture(everyone, recorder, timed)
        if not timed:
            recorder.note(
                Message("The start times are missing, or a spreadsheet rounded them; steps are in the file's order.")
            )
    return found


def _read_events(form: str, processes: Processes, reading: Reading) -> bool:
    """Returns whether the times are real."""
    if form == "chrome":
        chrome.read_chrome(processes)
    elif form == "raw":
        with _database(processes.source, reading) as database:
            read_raw(database, table_names(database), processes)
    else:
        add = exports.add_dumped_event if form == "dump" else exports.add_batch
        unreadable, timed = _each_row(processes.source, "batch", reading, partial(add, processes=processes))
        processes.unreadable += unreadable
        return timed
    return True


def _read_companions(by_form: dict[str, list[Source]], chosen: str | None, reading: Reading) -> None:
    """Requests and the KV cache have tables of their own, which are used where the batches came without them."""
    for table, add in (("request", exports.add_request), ("kvcache", exports.add_cache_status)):
        known = reading.recorders.get(FORMAT)
        if known is not None and len(known.requests if table == "request" else known.samples):
            continue
        for source in by_form["profiler.db" if chosen == "profiler.db" else table]:
            recorder = reading.recorder(FORMAT, source)
            if table == "kvcache" or reading.with_requests or not chosen:
                _read_companion(source, table, add, recorder, reading)
    if not chosen and (recorder := reading.recorders.get(FORMAT)) is not None and len(recorder.requests):  # type: ignore[assignment]
        recorder.set_fidelity(
            "concurrency",
            Message("request.csv times requests, not batches. Add batch.csv or the raw capture to see them."),
        )


def _read_companion(source: Source, table: str, add: Callable[..., None], recorder: Recorder, reading: Reading) -> None:
    lane = recorder.shared_lane(source)
    unreadable, timed = _each_row(source, table, reading, lambda sheet, row, _: add(sheet, row, lane, recorder))
    if unreadable:
        recorder.unreadable[source.name] += unreadable
    if not timed:
        recorder.note(
            Message(
                "The times in {name} are rounded or not written year first, so they are not used.", name=source.name
            )
        )


def _each_row(source: Source, table: str, reading: Reading, add: Callable[[Sheet, Any, int], None]) -> tuple[int, bool]:
    """Returns how many rows were unreadable, and whether the times are real."""
    header = None if source.head.startswith(MAGIC) else find_header(source.head)
    in_csv = CsvRows(source, *header[1:]) if header else None
    unreadable, timed = 0, True
    for place, (sheet, row) in enumerate(in_csv or _table_rows(source, table, reading)):
        try:
            add(sheet, row, place)
        except (ValueError, OverflowError):
            if in_csv and in_csv.at_cut:
                source.cut_off = True
            else:
                unreadable += 1
                if unreadable == 1:
                    reading.first_bad_cell = reading.first_bad_cell or _bad_cell(source, sheet, row)
        timed = not sheet.times_lost
    return unreadable + (in_csv.unreadable if in_csv else 0), timed


def _bad_cell(source: Source, sheet: Sheet, row: Any) -> Message:
    column = sheet.last_column
    value = (sheet.text(row, column) or "")[:60]
    return Message("In {name}, '{value}' under {column} cannot be read.", name=source.name, value=value, column=column)


def _table_rows(source: Source, table: str, reading: Reading) -> Iterator[tuple[Sheet, Any]]:
    with _database(source, reading) as database:
        if table in table_names(database):
            try:
                cursor = database.execute(f"SELECT * FROM {table}")
                sheet = Sheet([column[0] for column in cursor.description])
                yield from ((sheet, row) for row in cursor)
            except sqlite3.DatabaseError:
                source.cut_off = True
