"""The entry for a Hugging Face Space, and for `python app.py`."""

import sys
from pathlib import Path

from workbench.cli.main import exit_status
from workbench.deploy.space_settings import app_settings
from workbench.web.server import serve

if __name__ == "__main__":
    sys.exit(exit_status(lambda: serve(app_settings(Path(__file__).with_name("spaces.yaml")))))
