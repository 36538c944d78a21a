"""What a GGUF's header says about its model."""

from collections.abc import Iterator

from workbench.checkpoints import kv_cache
from workbench.checkpoints.metadata import flatten
from workbench.checkpoints.report import Report
from workbench.checkpoints.scales import missing_scales
from workbench.messages import Message
from workbench.models.config import text, whole
from workbench.models.findings import Finding, info, warning
from workbench.models.formats import gguf_file
from workbench.models.gguf_layout import GgufLayout
from workbench.models.locate import Located
from workbench.models.precision import GgufPrecision, gguf_precision
from workbench.models.schemes import ggml


def describe_gguf(found: Located, max_header_bytes: int) -> Report:
    container = gguf_file.read_set(found.files, found.entry, max_header_bytes)
    metadata, architecture = container.metadata, text(container.metadata, "general.architecture")
    tokenizer = [text(metadata, f"tokenizer.ggml.{key}") for key in ("model", "pre")]
    precision = gguf_precision(container)
    report = Report(
        name=found.title,
        source=found.ref,
        format="gguf",
        precision=precision.name,
        declared_precision=precision.label,
        tensors=[ggml.tensor(stored) for stored in container.tensors.values()],
        findings=container.findings,
        files=container.file_sizes,
        architecture=architecture or None,
        context=whole(metadata, f"{architecture}.context_length"),
        tokenizer=" / ".join(filter(None, tokenizer)) or None,
        vocabulary=kv_cache.vocabulary_size(metadata),
        chat_template=text(metadata, "tokenizer.chat_template") or None,
        metadata=flatten(metadata),
        dimensions=kv_cache.from_gguf(metadata),
        gguf_layout=GgufLayout.from_metadata(metadata),
    )
    report.findings += [*_check_label(precision, report), *missing_scales(report.tensors)]
    for share in report.types:
        if not ggml.can_decode(share.type):
            message = Message(
                "The type {type} is not one that this release's llama.cpp has, so its tensors ({count:,}) "
                "are only listed. Upgrading the workbench may add it.",
                type=share.type,
                count=share.tensors,
            )
            report.findings.append(warning(message, next(t.name for t in report.tensors if t.type == share.type)))
    if not report.tensors:
        report.findings.append(info(Message("The file holds metadata and no tensors.")))
    return report


def _check_label(precision: GgufPrecision, report: Report) -> Iterator[Finding]:
    if precision.mislabelled:
        message = Message(
            "general.file_type says {label}, but the tensors are {found}. Correct the label, or quantize again.",
            label=precision.label,
            found=precision.main_type,
        )
        yield warning(message)
    elif precision.mostly_fallback:
        weights = sum(tensor.count for tensor in report.tensors if tensor.type == precision.main_type)
        message = Message(
            "Labelled {label}, but {share:.0%} of the weights are {found}, because rows that are not a multiple "
            "of 256 cannot use that type. Go by the bits per weight.",
            label=precision.label,
            share=weights / report.parameters,
            found=precision.main_type,
        )
        yield info(message)
