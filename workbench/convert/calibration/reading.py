"""Any file that a user may calibrate on."""

from pathlib import Path

from workbench.cases.reading import holds_cases, read_job
from workbench.cases.rows import find_header, is_json, read_rows_text
from workbench.cases.task import Task
from workbench.cases.texts import read_examples
from workbench.convert.calibration.imatrix import is_imatrix
from workbench.convert.calibration.sample import Calibration
from workbench.settings import Settings, load_settings


def read_calibration(file: str | Path, settings: Settings | None = None) -> Calibration:
    """A text, a file of cases, or an importance matrix."""
    settings = settings or load_settings()
    path, limit = Path(file), settings.limits.request_bytes
    if is_imatrix(path):
        return Calibration.from_file(path, limit)
    if holds_cases(path, limit):
        task, (cases, columns) = read_job(path, Task(), settings)
        return Calibration(cases=cases, task=task, name=path.name, read_as=columns.describe())
    text = read_rows_text(path, limit)
    if is_json(text, path.name) or (path.suffix.lower() in (".csv", ".tsv") and find_header(text, ["text"])):
        return Calibration(texts=[example.text for example in read_examples(path, limit)], name=path.name)
    return Calibration.from_file(path, limit)
