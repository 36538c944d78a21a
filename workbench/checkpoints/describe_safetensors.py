"""What safetensors headers and the files beside them say about their model."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from workbench.checkpoints import kv_cache
from workbench.checkpoints.metadata import flatten
from workbench.checkpoints.report import Report
from workbench.checkpoints.scales import missing_scales
from workbench.errors import LimitError
from workbench.messages import Message
from workbench.models.config import as_text, items, language_model, text, whole
from workbench.models.findings import Finding, warning
from workbench.models.formats import safetensors_file
from workbench.models.locate import Located
from workbench.models.precision import checkpoint_precision
from workbench.models.schemes import UNKNOWN, fold
from workbench.models.schemes.module import MAX_RECORD_BYTES, RECORD_SUFFIXES, Contents
from workbench.models.side_files import SideFiles
from workbench.models.stored import Container, StoredTensor
from workbench.models.tensor import Codes, Tensor

_MAX_REQUESTS = 2000
_SPAN_BYTES = 1 << 16


def describe_safetensors(found: Located, max_header_bytes: int) -> Report:
    container = safetensors_file.read_set(found.files, found.entry, max_header_bytes)
    side = SideFiles(found.files)
    config, dual, declared = side.model_config(), side.json("dual_config.json"), side.declared_precision()
    contents = Contents(container.tensors, config, declared, _record_reader(found, container))
    folded, model = fold(contents), language_model(config)
    precision = checkpoint_precision(folded.tensors)
    tokenizer, template, context = side.tokenizer_name(), side.chat_template(), side.context()
    model_id = side.text("MODEL_ID.txt").strip()
    labels = {"PRECISION.txt": declared, "MODEL_ID.txt": model_id}
    return Report(
        name=found.title,
        source=found.ref,
        format="safetensors",
        precision=precision,
        declared_precision=declared,
        parameters_exact=precision != UNKNOWN and all(tensor.decoder for tensor in folded.tensors),
        tensors=folded.tensors,
        findings=[
            *container.findings,
            *folded.findings,
            *missing_scales(folded.tensors, one_recipe=contents.has_one_recipe),
            *side.findings,
            *_check_labels(precision, folded.tensors, contents, model_id),
        ],
        files=container.file_sizes,
        architecture=next(map(as_text, items(config, "architectures")), None) or text(config, "model_type") or None,
        context=context,
        tokenizer=tokenizer,
        vocabulary=whole(model, "vocab_size"),
        chat_template=template,
        heads=side.heads(config, dual),
        metadata=flatten({name: label for name, label in labels.items() if label})
        | flatten(container.metadata, "header.")
        | flatten(config, "config.")
        | flatten(dual, "dual_config."),
        dimensions=kv_cache.from_config(config),
    )


def _check_labels(precision: str, tensors: list[Tensor], contents: Contents, model_id: str) -> Iterator[Finding]:
    suffix = model_id.rpartition("-")[2].lower()
    labels = {
        "PRECISION.txt": contents.declared_precision,
        "MODEL_ID.txt": suffix if suffix in ("fp32", "fp16", "bf16", "fp8", "int8", "int4") else None,
        "quant_method": contents.method if not any(t.scheme or t.type.startswith("fp8") for t in tensors) else None,
    }
    for source, label in labels.items():
        if label and label not in (precision, UNKNOWN):
            yield warning(
                Message(
                    "{source} says {label}, but the tensors are {found}. "
                    "Loaders follow the tensors: correct the label.",
                    source=source,
                    label=label,
                    found=precision,
                )
            )


def _record_reader(found: Located, container: Container) -> Callable[[StoredTensor], Codes]:
    """Some shapes are stored as data. On the hub, fetch those few bytes together, neighbours in one request."""
    records = [
        part
        for part in container.tensors.values()
        if part.path is None and part.intact and part.size <= MAX_RECORD_BYTES and part.name.endswith(RECORD_SUFFIXES)
    ]
    spans: list[list[StoredTensor]] = []
    for part in sorted(records, key=lambda part: (part.file, part.offset)):
        if not spans or spans[-1][0].file != part.file or part.offset - spans[-1][0].offset > _SPAN_BYTES:
            spans.append([])
        spans[-1].append(part)
    if len(spans) > _MAX_REQUESTS:
        raise LimitError(
            "Reading this model's shapes would take over {limit:,} requests. Download it and open the folder.",
            limit=_MAX_REQUESTS,
        )
    files = {file.name: file for file in found.files.values()}

    def fetch(span: list[StoredTensor]) -> dict[str, Codes]:
        start, end = span[0].offset, max(part.offset + part.size for part in span)
        content = np.frombuffer(files[span[0].file].read(start, max(1, end - start))[0], np.uint8)
        return {part.name: content[part.offset - start :][: part.size].copy() for part in span}

    with ThreadPoolExecutor(16) as pool:
        fetched = {name: data for read in pool.map(fetch, spans) for name, data in read.items()}
    return lambda part: fetched[part.name] if part.name in fetched else part.raw()
