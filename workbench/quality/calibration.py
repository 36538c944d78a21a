"""Any file that a user may calibrate on. Cases are known only here, above the code that quantizes."""

from pathlib import Path

from workbench.convert import Calibration
from workbench.convert.calibration.imatrix import is_imatrix
from workbench.quality.cases import holds_cases, read_cases
from workbench.settings import Settings, load_settings


def read_calibration(file: str | Path, settings: Settings | None = None) -> Calibration:
    """A text, a file of cases, or an importance matrix. A case is its messages followed by its expected answer."""
    path, limit = Path(file), (settings or load_settings()).limits.request_bytes
    if is_imatrix(path) or not holds_cases(path, limit):
        return Calibration.from_file(path, limit)
    return Calibration(conversations=[case.turns_with_answer() for case in read_cases(path, limit)], name=path.name)
