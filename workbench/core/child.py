"""A Python function running in a process of its own, joined to its parent by one connection.

A fresh interpreter is started, not multiprocessing's, which would import the caller's main script again.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

GRACE_SECONDS = 2.0


class Child:
    """Calls `entry(connection, *args)` in a new process, which never outlives this one."""

    def __init__(self, entry: Callable[..., None], *args: object) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # never written: its closing tells the child that we are gone
                stdout=2,  # native libraries print, and standard output is for results
                env={**os.environ, "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)},  # noqa: PTH100
                start_new_session=True,  # Ctrl-C is for the parent, which then stops the child in order
            )
        self.connection = Connection(ours.detach())
        self.connection.send((entry, args))

    def stop(self) -> None:
        """Ask the process to unwind, and kill it if native code keeps it from doing so."""
        self.process.terminate()
        try:
            self.process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        assert self.process.stdin
        self.process.stdin.close()

    def cause_of_death(self) -> str:
        """How the process ended, once its connection has closed: "SIGSEGV", or "exit 1"."""
        self.stop()
        status = self.process.returncode
        return signal.Signals(-status).name if status < 0 else f"exit {status}"


def _unwind(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second request must not cut the clean-up short
    sys.exit(1)


def _follow_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def _main() -> None:
    signal.signal(signal.SIGTERM, _unwind)
    threading.Thread(target=_follow_parent, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    try:
        entry, args = connection.recv()
        entry(connection, *args)
    except (EOFError, ConnectionError):
        pass  # the parent has gone
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # already leaving; let exit handlers release devices


if __name__ == "__main__":
    _main()
