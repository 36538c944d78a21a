import io
import tarfile
import zipfile

import pytest

from workbench.core import archives
from workbench.core.archives import unpack
from workbench.errors import LimitError, WorkbenchError


@pytest.fixture(params=["zip", "tar"])
def pack(request, tmp_path):
    def make(files):
        path = tmp_path / "packed"
        if request.param == "zip":
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in files.items():
                    archive.writestr(name, content)
        else:
            with tarfile.open(path, "w:gz") as archive:
                for name, content in files.items():
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        return path

    return make


def test_files_are_unpacked_without_mac_clutter(pack, tmp_path):
    clutter = dict.fromkeys(["__MACOSX/run/a", "run/._a", "run/.DS_Store"], b"x")
    written = unpack(pack({"run/a": b"one", "run\\b": b"two", **clutter}), tmp_path / "out", 100)
    assert {path.relative_to(tmp_path / "out").as_posix(): path.read_bytes() for path in written} == {
        "run/a": b"one",
        "run/b": b"two",
    }


@pytest.mark.parametrize("name", ["../escaped", "run/../../escaped", "..\\escaped", "{folder}/escaped"])
def test_a_path_that_leaves_the_folder_is_refused(name, pack, tmp_path):
    with pytest.raises(WorkbenchError, match="leaves its folder"):
        unpack(pack({name.format(folder=tmp_path): b"x"}), tmp_path / "out", 100)
    assert not (tmp_path / "escaped").exists()


def test_limits_are_checked_before_the_file_is_written(pack, tmp_path, monkeypatch):
    with pytest.raises(LimitError, match="1 kB"):
        unpack(pack({"big": bytes(1001)}), tmp_path / "out", 1000)
    assert not (tmp_path / "out").exists()
    monkeypatch.setattr(archives, "MAX_MEMBERS", 2)
    with pytest.raises(LimitError, match="2 files"):
        unpack(pack(dict.fromkeys("abc", b"")), tmp_path / "out", 1000)


def test_a_damaged_archive_is_named(pack, tmp_path):
    path = pack({"a": bytes(range(256)) * 99})
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(WorkbenchError, match="Cannot unpack packed"):
        unpack(path, tmp_path / "out", 10**6)


def test_an_error_shows_no_path_of_the_server(pack, tmp_path):
    with pytest.raises(WorkbenchError) as caught:
        unpack(pack({"a": b"", "a/b": b""}), tmp_path / "out", 100)
    assert str(tmp_path) not in str(caught.value)


def test_links_are_left_out(tmp_path):
    with tarfile.open(tmp_path / "packed", "w") as archive:
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE):
            link = tarfile.TarInfo("link")
            link.type, link.linkname = kind, str(tmp_path / "packed")
            archive.addfile(link)
    assert unpack(tmp_path / "packed", tmp_path / "out", 100) == []
