"""A program that was written against the first release still finds all that it names."""

import json
from pathlib import Path

import pytest

from tests.stored.interface import interface

pytestmark = pytest.mark.slow


def test_nothing_released_is_gone_moved_or_newly_required():
    released = json.loads(Path(__file__).with_name("interface-v1.json").read_bytes())
    assert sorted(set(released) - set(interface())) == []
