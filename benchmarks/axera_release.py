"""Host time per decoded token on the Axera engine, beside that of another checkout, such as the last release.

python -m benchmarks.axera_release PATH/TO/CHECKOUT [--rounds N]

Each figure comes from a new process, which runs the decode step of that checkout's own benchmarks/axera.py.
"""

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.timing import alternate

_MEASURE = """
import statistics, sys
import numpy as np
from ml_dtypes import bfloat16
from benchmarks import axera

random = np.random.default_rng(0)
logits = random.normal(0, 2, axera.VOCABULARY)
logits[random.integers(0, axera.VOCABULARY, 10)] += float(sys.argv[1])
table = np.zeros((axera.VOCABULARY, axera.HIDDEN), bfloat16)
print(statistics.median(axera.milliseconds(lambda: axera.our_step(logits, table)) for _ in range(5)))
"""


def milliseconds(checkout: Path, lead: float) -> float:
    """`lead` is how far ten of the logits stand above the rest."""
    command = [sys.executable, "-c", _MEASURE, str(lead)]
    return float(subprocess.check_output(command, cwd=checkout, env={**os.environ, "PYTHONPATH": str(checkout)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="the checkout to compare with")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    checkouts = {"ours": Path(__file__).resolve().parents[1], "other": arguments.other.resolve()}
    print("| Logits | This checkout, ms | The other, ms | Ratio |\n|---|---|---|---|")
    for name, lead in (("A few likely tokens", 20), ("No clear favourite", 0)):
        times = alternate({who: partial(milliseconds, path, lead) for who, path in checkouts.items()}, arguments.rounds)
        print(f"| {name} | {times['ours']:.3f} | {times['other']:.3f} | {times['ours'] / times['other']:.2f} |")


if __name__ == "__main__":
    main()
