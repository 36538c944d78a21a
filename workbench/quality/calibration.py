"""Any file that a user may calibrate on. Cases are known only here, above the code that quantizes."""

from pathlib import Path

from workbench.convert import Calibration
from workbench.convert.calibration.imatrix import is_imatrix
from workbench.quality.cases import holds_cases
from workbench.quality.cases.reading import read_case_file
from workbench.quality.rows import find_header, is_json, read_rows_text
from workbench.quality.texts import read_examples
from workbench.settings import Settings, load_settings


def read_calibration(file: str | Path, settings: Settings | None = None) -> Calibration:
    """A text, a file of cases, or an importance matrix. A case is its messages followed by its expected answer."""
    path, limit = Path(file), (settings or load_settings()).limits.request_bytes
    if is_imatrix(path):
        return Calibration.from_file(path, limit)
    if holds_cases(path, limit):
        cases, columns = read_case_file(path, limit)
        return Calibration(
            conversations=[case.turns_with_answer() for case in cases], name=path.name, read_as=columns.describe()
        )
    text = read_rows_text(path, limit)
    if is_json(text, path.name) or (path.suffix.lower() in (".csv", ".tsv") and find_header(text, ["text"])):
        return Calibration(texts=[example.text for example in read_examples(path, limit)], name=path.name)
    return Calibration.from_file(path, limit)
