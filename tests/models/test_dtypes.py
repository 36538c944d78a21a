import subprocess
import sys

from tests.checkpoints.builders import laya, weights, write_folder
from workbench.models.dtypes import DTYPES, VALUE_BYTES

HEADERS_THEN_VALUES = """
import sys
from workbench.checkpoints import inspect_checkpoint
report = inspect_checkpoint(sys.argv[1])
assert report.precision == "bf16" and "ml_dtypes" not in sys.modules
print(report.tensor("norm.weight").array()[0].item())
"""


def test_the_sizes_are_numpys():
    assert {name: dtype.itemsize for name, dtype in DTYPES.items()} == VALUE_BYTES


def test_ml_dtypes_is_not_imported_until_values_need_it(tmp_path):
    stored, rounded = laya(weights(), "bf16")
    printed = subprocess.check_output([sys.executable, "-c", HEADERS_THEN_VALUES, write_folder(tmp_path, stored)])
    assert float(printed) == rounded["norm.weight"][0]
