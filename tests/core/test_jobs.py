import ctypes
import os
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from tests.support import ROOT, wait_until
from workbench.core.jobs import Job
from workbench.core.progress import Progress
from workbench.errors import CancelledError, LimitError, WorkbenchError
from workbench.messages import Message

pytestmark = pytest.mark.slow


def add(a, b, progress):
    print("native libraries print")
    progress(Progress(Message("Adding {a}", a=a), 1, 2))
    return a + b


def refuse(progress):
    raise LimitError("Over {limit}.", limit=3)


def crash(progress):
    os.kill(os.getpid(), signal.SIGKILL)


def cancel(progress):
    raise CancelledError("Cancelled.")


def wait(marker, progress, deaf=False):
    if deaf:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        marker.with_suffix(".new").write_text(str(os.getpid()))
        marker.with_suffix(".new").rename(marker)
        time.sleep(600)
    finally:
        marker.unlink()


def stopped_in_a_callback(marker, progress):
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGTERM))()
    time.sleep(5)
    marker.touch()


def test_a_stop_inside_a_callback_from_c_still_stops_and_prints_nothing(tmp_path, capfd):
    with pytest.raises(WorkbenchError):
        Job(partial(stopped_in_a_callback, tmp_path / "went on")).result()
    assert ((tmp_path / "went on").exists(), capfd.readouterr().err) == (False, "")


def test_the_result_and_the_progress_arrive(capfd):
    seen = []
    assert Job(partial(add, 2, 3)).result(seen.append) == 5
    assert Progress(Message("Adding {a}", a=2), 1, 2) in seen
    assert capfd.readouterr().out == ""


def test_an_error_keeps_its_type_and_template():
    with pytest.raises(LimitError) as caught:
        Job(refuse).result()
    assert (caught.value.template, caught.value.values) == ("Over {limit}.", {"limit": 3})


def test_a_crash_is_named():
    with pytest.raises(WorkbenchError, match="SIGKILL"):
        Job(crash).result()


@pytest.mark.parametrize("deaf", [False, True])
def test_cancelling_unwinds_the_work_or_else_kills_it(deaf, tmp_path, monkeypatch):
    if deaf:
        monkeypatch.setattr("workbench.core.child.GRACE_SECONDS", 0.1)
    marker = tmp_path / "running"
    pids = []

    def cancel_once_it_runs(progress):
        wait_until(marker.exists)
        pids.append(int(marker.read_text()))
        cancel(progress)

    with pytest.raises(CancelledError):
        Job(partial(wait, marker, deaf=deaf)).result(cancel_once_it_runs)
    assert marker.exists() == deaf and not psutil.pid_exists(*pids)


def test_work_does_not_outlive_its_parent(tmp_path):
    marker = tmp_path / "running"
    script = f"from tests.core.test_jobs import *; Job(partial(wait, ROOT / {str(marker)!r})).result()"
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as parent:
        wait_until(marker.exists)
        parent.kill()
    wait_until(lambda: not marker.exists())
