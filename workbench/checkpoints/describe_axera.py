"""What can be told about an Axera model without the device. Each compiled file stands as one opaque tensor."""

import posixpath
from concurrent.futures import ThreadPoolExecutor

from workbench.checkpoints.metadata import flatten
from workbench.checkpoints.report import Report
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.config import text
from workbench.models.files import File
from workbench.models.findings import error, info, warning
from workbench.models.formats import axera_folder
from workbench.models.formats.axera_folder import AxeraFolder
from workbench.models.formats.axera_tokenizer import read_tokenizer_file
from workbench.models.formats.axera_tokenizer_types import tokenizer_type
from workbench.models.formats.bad_files import HEAD_BYTES, refuse_impostor
from workbench.models.locate import Located
from workbench.models.schemes import plain
from workbench.models.side_files import SideFiles
from workbench.models.stored import StoredTensor
from workbench.models.tensor import Tensor


def describe_axera(found: Located, max_header_bytes: int) -> Report:
    files, parts = found.listing, found.axera
    beside = SideFiles(found.files if parts.tokenizer_directory is not None else {})
    tokenizer, template = beside.tokenizer_name(), beside.chat_template()
    build = {"layout": parts.layout, "layers": len(parts.layers), "prefill_slice": parts.slice_tokens}
    opaque = Message(
        "The .axmodel files are compiled for the NPU. Their precision, parameters and context can be read only on it."
    )
    report = Report(
        name=found.title,
        source=found.ref,
        format="axera",
        precision="unknown",
        parameters_exact=False,
        tensors=[],
        findings=[*map(error, parts.missing), info(opaque)],
        files={},
        architecture=text(parts.model, "model_type") or parts.prefix,
        tokenizer=tokenizer,
        vocabulary=parts.vocabulary_size,
        chat_template=template,
        metadata=flatten({"axera": build, "package": parts.package, "config": parts.model, "post": parts.sampling}),
    )
    if found.package_tokenizer:
        _add_package_tokenizer(report, files[found.package_tokenizer], parts)
    elif tokenizer is None:
        report.findings.append(info(Message("No Hugging Face tokenizer is among these files. Chat will need one.")))
    with ThreadPoolExecutor(8) as pool:
        heads = pool.map(lambda name: files[name].read(0, HEAD_BYTES), parts.weights)
    for name, (head, size) in zip(parts.weights, heads, strict=True):
        _add_file(report, parts, name, files[name], head, size)
    sizes = sorted(report.files[files[name].name] for name in parts.layers)
    for name in parts.layers:
        if 0 < report.files[files[name].name] < sizes[len(sizes) // 2] / 2:
            message = Message(
                "It is under half the size of the other layers, so it may be cut short. Download it again."
            )
            report.findings.append(warning(message, posixpath.basename(name)))
    return report


def _add_package_tokenizer(report: Report, file: File, parts: AxeraFolder) -> None:
    try:
        read = read_tokenizer_file(file)
        report.tokenizer = f"{text(parts.package, 'tokenizer_type')} ({read.form}, {len(read.tokens):,} tokens)"
        report.chat_template = tokenizer_type(parts.package).template
    except WorkbenchError as failure:  # only a warning, since the model runs with the original's tokenizer
        report.findings.append(warning(failure.message, posixpath.basename(file.name)))


def _add_file(report: Report, parts: AxeraFolder, name: str, file: File, head: bytes, size: int) -> None:
    short, is_table = posixpath.basename(name), name in (parts.embeddings, *parts.per_layer)
    report.files[file.name] = size
    stored = StoredTensor(short, "embeddings" if is_table else "axmodel", (size,), file.name, file.path, 0, size)
    tensor = Tensor(short, stored.dtype, None, 0, (stored,), None, "axera")
    try:
        if not is_table or size <= HEAD_BYTES:  # a table is raw numbers, which can look like anything
            refuse_impostor(short.removesuffix(".bin"), head)
    except WorkbenchError as failure:
        report.findings.append(error(failure.message, short))
    else:
        rows, width = parts.vocabulary_size, parts.hidden_size
        if name == parts.embeddings and rows and width:
            if mismatch := axera_folder.embedding_mismatch(name, size, rows, width):
                report.findings.append(error(mismatch, short))
            else:
                each = axera_folder.embedding_value_bytes(name)
                dtype, length = "BF16" if each == 2 else "F32", rows * width * each
                tensor = plain.tensor(
                    StoredTensor(short, dtype, (rows, width), file.name, file.path, size - length, length)
                )
    report.tensors.append(tensor)
