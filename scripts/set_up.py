"""Brings .venv up to date for the Makefile: `python -m scripts.set_up [EXTRA]... [--test-tools] [--node-tools]`.

This file also runs on a Python that is too old for the rest, in order to say so.
"""

import argparse
import subprocess
import sys

OLDEST_PYTHON = (3, 11)


def main() -> None:
    if sys.version_info[:2] < OLDEST_PYTHON:
        sys.exit(
            f"error: The workbench needs Python 3.11 or newer, and {sys.executable} is {sys.version.split()[0]}. "
            "Name another, as in: make run PYTHON=python3.11 (docs/deployment.md says how to get one)."
        )
    from scripts import node_tools, packages, tools

    parser = argparse.ArgumentParser()
    parser.add_argument("extras", nargs="*")
    parser.add_argument("--test-tools", action="store_true")
    parser.add_argument("--node-tools", action="store_true")
    arguments = parser.parse_args()
    try:
        packages.install(set(" ".join(arguments.extras).replace(",", " ").split()), for_tests=arguments.test_tools)
        if arguments.test_tools:
            tools.install()
        if arguments.node_tools:
            node_tools.install()
    except subprocess.CalledProcessError as error:
        sys.exit(f"error: This step failed; mend the cause shown above and run make again: {' '.join(error.cmd)}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
