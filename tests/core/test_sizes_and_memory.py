import subprocess
import sys

import numpy as np
import psutil
import pytest

from workbench.core.memory import peak_memory, release_mapped_files
from workbench.core.sizes import parse_size
from workbench.errors import WorkbenchError


def test_sizes_as_people_type_them():
    typed = (" 4 gb", "1,5G", "512MiB", "2000000000 B", "4.1MB", "100\xa0MB", "\uff11\uff15\uff10\uff2d\uff22")
    assert list(map(parse_size, typed)) == [4e9, 15e8, 512 * 2**20, 2e9, 4_100_000, 1e8, 15e7]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *((text, "has no unit") for text in ("512", "4", "1.5", "2000000000")),
        *((text, "not a size") for text in ("lots", "0MB", "-1GB", "4,096 MB", "4iB", "")),
    ],
)
def test_a_size_that_could_be_misread_is_refused(text, words):
    with pytest.raises(WorkbenchError, match=words):
        parse_size(text)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux records a peak")
def test_the_peak_outlasts_the_memory_and_not_the_process():
    script = "held = b'x' * 80_000_000; del held; print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-S", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        assert 80e6 < peak_memory(child.pid) < 110e6
        child.communicate(b"\n")
    assert peak_memory(child.pid) is None


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists the mappings")
def test_a_mapped_file_is_let_go_and_a_changed_copy_of_one_is_kept(tmp_path):
    def is_resident(path):
        return any(one.rss for one in psutil.Process().memory_maps() if one.path == str(path))

    content, weights, scratch = bytes(range(256)) * 64, tmp_path / "weights", tmp_path / "scratch"
    for path in (weights, scratch):
        path.write_bytes(content)
    read, changed = np.memmap(weights, mode="r"), np.memmap(scratch, mode="c")
    changed[0] = 99
    assert read.tobytes() == content and is_resident(weights)
    release_mapped_files()
    assert not is_resident(weights)
    assert read.tobytes() == content and changed[0] == 99
