import os
import resource
import signal
import stat
from contextlib import contextmanager

import pytest

from workbench.core.staging import check_not_an_input, check_vacant, staged, write_output
from workbench.errors import WorkbenchError


@contextmanager
def room_for(size):
    """The system refuses to let a file grow past `size`, as a full disk does."""
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("size", [200, 200_000])  # within the file object's buffer, and past it
def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path, size):
    (tmp_path / "old.csv").write_text("old")
    for name in ("old.csv", "new.csv"):
        with pytest.raises(WorkbenchError, match=f"Cannot write {name}"), room_for(100):
            write_output(tmp_path / name, "x" * size)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.csv": "old"}


def test_a_link_and_the_permissions_outlive_the_replacement(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.touch(0o600)
    link.symlink_to(real)
    write_output(link, "a\r\n你")
    assert link.is_symlink()
    assert (real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (b"a\r\n\xe4\xbd\xa0", 0o600)


def test_a_pipe_is_written_to_and_a_folder_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_output(tmp_path / "pipe", b"through")
        assert reader.read() == b"through"
    with pytest.raises(WorkbenchError, match="Is a directory"):
        write_output(tmp_path, "x")


def test_an_output_is_never_one_of_the_inputs(tmp_path):
    (tmp_path / "in.txt").touch()
    (tmp_path / "link").symlink_to(tmp_path / "in.txt")
    check_not_an_input([None, tmp_path / "out"], [None, "640x480", tmp_path / "in.txt"])
    with pytest.raises(WorkbenchError, match="one of the inputs"):
        check_not_an_input([tmp_path / "link"], [str(tmp_path / "in.txt")])


def test_only_the_command_line_is_told_of_a_flag(tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(WorkbenchError, match="--overwrite") as caught:
        check_vacant(tmp_path / "a")
    assert "--overwrite" not in str(caught.value.message)


def test_a_cache_that_cannot_be_written_is_not_blamed_on_the_output(tmp_path):
    (cache := tmp_path / "cache").write_text("a file, so that not even root can make a folder in it")
    with pytest.raises(WorkbenchError, match="Cannot write to the cache"), staged(tmp_path / "out", cache):
        pass
