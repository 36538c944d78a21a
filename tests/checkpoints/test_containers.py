import json
import pickle
import struct
import zipfile

import gguf
import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save, save_file

from tests.checkpoints.builders import alarms, laya, only_alarm, raw_safetensors, weights, write_folder, write_gguf
from tests.checkpoints.test_schemes import FIXTURES, NAMES, config_of
from workbench.checkpoints import inspect_checkpoint
from workbench.errors import WorkbenchError
from workbench.models.formats.gguf_file import open_gguf
from workbench.models.identify import check_runnable

SEEDED = settings(max_examples=250, derandomize=True, deadline=None, database=None)
Q8_0 = gguf.GGMLQuantizationType.Q8_0
GGUF_START = b"GGUF" + struct.pack("<IQQ", 3, 0, 1)


def small_gguf_file(path, **options):
    tensors = {name: (gguf.quantize(np.ones((2, 64), np.float32), Q8_0), Q8_0) for name in ("one", "two", "end")}
    metadata = {"general.file_type": 7, "llama.block_count": 2, "llama.embedding_length": 64, "names": ["a", "b"]}
    return write_gguf(path, tensors, metadata | {"llama.attention.head_count": [2, 0]}, **options)


@pytest.mark.parametrize("suffix", [".gguf", ".safetensors"])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (pickle.dumps({"weights": [1.0] * 9}), "is a pickle"),
        (b"GGUF\3\0\0\0\1", "cut short"),
        (b"GGUF\0\0\0\3" + bytes(16), "big-endian"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 0), "impossible count"),
        (GGUF_START + struct.pack("<Q", 1 << 50), "over the limit"),
        (GGUF_START + struct.pack("<Q1sIIQ", 1, b"k", 9, 8, 1 << 40), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_for_what_it_is(content, words, suffix, tmp_path):
    (path := tmp_path / f"model{suffix}").write_bytes(content)
    for call in (inspect_checkpoint, check_runnable):
        with pytest.raises(WorkbenchError, match=words) as refusal:
            call(path)
        assert str(tmp_path) not in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (save(weights())[:50], "cut short"),
        (struct.pack("<Q", 1 << 40) + b"{}", "over the limit"),
        (struct.pack(">Q", 2) + b"{}", "big-endian"),
        (raw_safetensors('{"a":' * 5000), "not valid"),
        (raw_safetensors({"\ud800": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}}), "not valid"),
        (raw_safetensors({"a": {"dtype": "U8", "shape": [1 << 40] * 2, "data_offsets": [0, 1]}}), "impossible"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_safetensors_header_is_refused(content, words, tmp_path):
    (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(WorkbenchError, match=words):
        inspect_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("second", "shape", "offsets", "size", "words"),
    [
        ("b", 2, [8, 16], 15, "cut short"),
        ("b", 2, [4, 12], 12, "overlap"),
        ("b", 2, [12, 20], 20, "gap of 4"),
        ("b", 3, [8, 16], 16, "need 12"),
        ("a", 0, [8, 8], 8, "Duplicate"),
    ],
)
def test_faults_in_offsets_name_the_tensor(second, shape, offsets, size, words, tmp_path):
    entry = '"%s":{"dtype":"I32","shape":[%d],"data_offsets":%s}'
    header = f"{{{entry % ('a', 2, [0, 8])},{entry % (second, shape, offsets)}}}"
    (tmp_path / "m.safetensors").write_bytes(raw_safetensors(header, bytes(size)))
    only_alarm(inspect_checkpoint(tmp_path, scan=True), "error", second, words)


def test_shards_open_from_any_file_and_an_index_reaches_nothing_outside(tmp_path):
    (folder := tmp_path / "model").mkdir()
    stored = laya(weights(), "int8")[0]  # a weight and its scale land in different shards
    homes = {name: f"model-0000{1 + number % 2}-of-00002.safetensors" for number, name in enumerate(stored)}
    for home in set(homes.values()):
        save_file({name: stored[name] for name in homes if homes[name] == home}, folder / home)
    (index := folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    for ref in (folder, *folder.iterdir()):
        report = inspect_checkpoint(ref, scan=True)
        assert (report.parameters, alarms(report)) == (6565, [])
    save_file({"secret": np.ones(1)}, tmp_path / "outside.safetensors")
    index.write_text(json.dumps({"weight_map": homes | {"secret": "../outside.safetensors"}}))
    only_alarm(inspect_checkpoint(folder), "error", None, "outside.safetensors is missing")
    index.unlink()
    (folder / "model-00001-of-00002.safetensors").unlink()
    assert "model-00001-of-00002.safetensors is missing" in alarms(inspect_checkpoint(folder))[0][2]


def test_a_split_gguf_opens_from_any_part_and_misses_none(tmp_path):
    small_gguf_file(tmp_path / "m.gguf", split_max_tensors=1)
    first, second, last = sorted(tmp_path.iterdir())
    assert check_runnable(last) == first
    assert {inspect_checkpoint(ref).parameters for ref in (tmp_path, second)} == {384}
    second.unlink()
    only_alarm(inspect_checkpoint(first), "error", None, f"{second.name} of this split GGUF is missing")
    with pytest.raises(WorkbenchError, match="one of 3 parts"):
        check_runnable(first.rename(tmp_path / "renamed.gguf"))


def test_cut_mislabelled_and_newer_ggufs_are_reports(tmp_path):
    path = small_gguf_file(tmp_path / "m.gguf")
    whole = path.read_bytes()
    path.write_bytes(whole[:-40])
    only_alarm(inspect_checkpoint(path, scan=True), "error", "end", "cut short")
    path.write_bytes(whole.replace(b"file_type\4\0\0\0\7", b"file_type\4\0\0\0\2"))
    only_alarm(inspect_checkpoint(path), "warning", None, "says Q4_0, but the tensors are Q8_0")
    record = b"two" + struct.pack("<IQQ", 2, 64, 2)
    path.write_bytes(whole.replace(record + b"\x08", record + b"\x63"))
    report = inspect_checkpoint(path, scan=True)
    only_alarm(report, "warning", "two", "unknown(99)")
    assert (report.parameters, list(report.statistics)) == (384, ["one", "end"])


def test_metadata_agrees_with_the_gguf_package(tmp_path):
    words = [f"word{number}" * (number % 40) + "é" for number in range(3000)]  # longer than the first read
    path = write_gguf(tmp_path / "m.gguf", {"w": np.ones((2, 3), np.float32)}, {"words": words, "after": 1.5})
    ours, theirs = open_gguf(path), gguf.GGUFReader(path)
    assert (len(ours.metadata["words"]), ours.metadata["words"].first) == (3000, words[:8])
    assert ours.metadata["after"] == theirs.fields["after"].contents()
    assert (ours.tensors["w"].offset, ours.tensors["w"].shape) == (theirs.tensors[0].data_offset, (2, 3))


def test_hostile_archives_and_pickle_folders_are_refused(tmp_path):
    for member, words in (("../model.safetensors", "leaves its folder"), ("model/data.pkl", "is a pickle")):
        with zipfile.ZipFile(tmp_path / "release.zip", "w") as archive:
            archive.writestr(member, save(weights()))
        with pytest.raises(WorkbenchError, match=words):
            inspect_checkpoint(tmp_path / "release.zip")
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(WorkbenchError, match=r"pytorch_model\.bin is a pickle"):
        inspect_checkpoint(tmp_path)


def test_a_folder_of_variants_asks_which(tmp_path):
    for name in ("fp16", "int4"):
        write_folder(tmp_path / name, laya(weights(), name)[0])
    with pytest.raises(WorkbenchError, match="several models, in fp16, int4"):
        inspect_checkpoint(tmp_path)


def report_or_refusal(path):
    try:
        report = inspect_checkpoint(path, scan=True, memory="1GB")
        assert json.loads(msgspec.json.encode(report.to_dict()))["parameters"] >= 0
        assert report.to_csv().startswith("name,")
        inspect_checkpoint(path, against=path)
    except WorkbenchError as refusal:
        assert str(refusal)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("mutants")


@pytest.mark.slow
@SEEDED
@given(st.booleans(), st.lists(st.tuples(st.integers(0, 450), st.integers(0, 255)), max_size=3), st.integers(0, 9000))
def test_mutated_bytes_give_a_report_or_a_refusal(scratch, as_gguf, changes, length):
    path = scratch / "mutant"
    content = bytearray(small_gguf_file(path).read_bytes() if as_gguf else save(laya(weights(), "int4")[0]))
    for position, byte in changes:
        content[position] = byte
    path.write_bytes(content[:length])
    report_or_refusal(path)


ODD = st.sampled_from([None, -1, 0, 1, 3, 7, 64, 10**30, 2.5, "x", [], [0, 0], [1, 10**30], {}, {"a": 1}, True])


@pytest.mark.slow
@SEEDED
@given(st.sampled_from(NAMES), st.data())
def test_mutated_modules_and_configs_give_a_report_or_a_refusal(scratch, name, data):
    content, config = (FIXTURES / f"{name}.safetensors").read_bytes(), config_of(name)
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    entry = header[data.draw(st.sampled_from(sorted(key for key in header if key.startswith("proj"))))]
    count = int(np.prod(entry["shape"]))
    shapes = [entry["shape"], entry["shape"][::-1], [count], [1, count], [count, 1], [1, 1, count], [], [0], [0, 4]]
    entry["shape"] = data.draw(st.sampled_from(shapes))
    entry["dtype"] = data.draw(
        st.sampled_from([entry["dtype"]] * 6 + ["I32", "U32", "F32", "U8", "I8", "F8_E4M3", "F4"])
    )
    options = next(iter(config.values()))
    for place in (options, config, options.get("config_groups", {}).get("group_0", {}).get("weights", {})):
        keys = [*place, "num_hidden_layers", "layer_types", "id2label", "text_config"]
        place.update(data.draw(st.dictionaries(st.sampled_from(keys), ODD, max_size=1)))
    (folder := scratch / "module").mkdir(exist_ok=True)
    (folder / "model.safetensors").write_bytes(raw_safetensors(header, content[end:]))
    (folder / "config.json").write_text(json.dumps(config))
    report_or_refusal(folder)
