import os

import psutil
import pytest

from workbench.core.machine import usable_threads


@pytest.fixture(autouse=True)
def large_host(monkeypatch):
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 32)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(24), raising=False)


@pytest.mark.parametrize(
    ("files", "environ", "threads"),
    [
        ({"cpu.max": "max 100000\n"}, {}, 24),
        ({"cpu.max": "250000 100000\n"}, {}, 2),
        ({"cpu.max": "50000 100000\n"}, {}, 1),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, {}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, {}, 24),
        ({}, {"CPU_CORES": "2"}, 2),
    ],
)
def test_threads_follow_the_containers_quota(tmp_path, files, environ, threads):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_threads(environ, tmp_path) == threads
