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
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

# numpy's own threads take cores from llama.cpp's, and on some ARM systems they spin for ever while they are idle.
DEFAULT_VARIABLES = {"OPENBLAS_NUM_THREADS": "1"}
GRACE_SECONDS = 2.0
# Killing a process that holds an NPU loses that memory until a reboot, so only one that hangs is killed.
DEVICE_GRACE_SECONDS = 120.0
_HOLDS_DEVICE = "--holds-device"
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGINT)


class Child:
    """Calls `entry(connection, *args)` in a new process, which ends when this one does.

    One that `holds_device` is given the time that it needs to free the device's memory.
    """

    def __init__(self, entry: Callable[..., None], *args: object, holds_device: bool = False) -> None:
        self._flags = [_HOLDS_DEVICE] if holds_device else []
        ours, theirs = socket.socketpair()
        modules = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)  # noqa: PTH100
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), *self._flags],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # never written: its closing tells the child that we are gone
                stdout=2,  # native libraries print, and standard output is for results
                env={**DEFAULT_VARIABLES, **os.environ, "PYTHONPATH": modules},
                start_new_session=True,  # Ctrl-C is for the parent, which then stops the child in order
            )
        self.connection = Connection(ours.detach())
        with suppress(ConnectionError):  # it has died already, which the first read will show
            self.connection.send((entry, args))

    def stop(self) -> None:
        """Ask the process to unwind, and kill it if native code keeps it from doing so."""
        self.process.terminate()
        try:
            self.process.wait(_grace(self._flags))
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


def signal_children(number: int) -> None:
    """All of this process's descendants."""
    import psutil  # every child imports this module, and should start quickly

    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            child.send_signal(number)


def kill_children() -> None:
    """End every descendant now, but for those that hold a device, which may first free it."""
    import psutil

    holders = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if _HOLDS_DEVICE in child.cmdline():
                holders.append(child)
                child.terminate()
            else:
                child.kill()
    deadline = time.monotonic() + DEVICE_GRACE_SECONDS
    for child in holders:
        with suppress(psutil.NoSuchProcess):
            while child.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.05)
            child.kill()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A stop signal that arrives inside the block takes effect at its end."""
    if threading.current_thread() is not threading.main_thread():  # the only one that signals interrupt
        yield
        return
    received: list[int] = []
    handlers = {number: signal.signal(number, lambda sent, _: received.append(sent)) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def _grace(arguments: list[str]) -> float:
    return DEVICE_GRACE_SECONDS if _HOLDS_DEVICE in arguments else GRACE_SECONDS


def _ignore_stop_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _unwind(*_: object) -> None:
    _ignore_stop_signals()  # a second request must not cut the clean-up short
    sys.exit(1)


def _unwind_later(unraisable: "sys.UnraisableHookArgs") -> None:
    """A stop that lands in a callback from C, such as llama.cpp's log, is dropped there with a traceback."""
    if isinstance(unraisable.exc_value, SystemExit):
        signal.signal(signal.SIGALRM, _unwind)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
    else:
        sys.__unraisablehook__(unraisable)


def _follow_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_grace(sys.argv))
    os._exit(1)


def _main() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, _unwind)
    sys.unraisablehook = _unwind_later
    threading.Thread(target=_follow_parent, daemon=True).start()
    connection = Connection(int(sys.argv[1]))
    try:
        entry, args = connection.recv()
        entry(connection, *args)
    except (EOFError, ConnectionError):
        pass  # the parent has gone
    finally:
        _ignore_stop_signals()  # already leaving; let exit handlers release devices


if __name__ == "__main__":
    _main()
