"""What a GGUF's header says about its model."""

from collections import Counter

from workbench.checkpoints import kv_cache
from workbench.checkpoints.metadata import flatten
from workbench.checkpoints.report import Report
from workbench.messages import Message
from workbench.models.config import Config, text, whole
from workbench.models.findings import info, warning
from workbench.models.formats import gguf_file
from workbench.models.gguf_layout import GgufLayout
from workbench.models.locate import Place
from workbench.models.schemes import ggml

# What llama-quantize writes for a label's own type when the rows are not whole blocks of 256.
_FALLBACKS = {"Q2_K": "Q4_0 IQ4_NL", "Q3_K": "Q4_0 IQ4_NL", "Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}


def describe_gguf(place: Place, max_header_bytes: int) -> Report:
    container = gguf_file.read_set(place.files, place.entry, max_header_bytes)
    metadata, architecture = container.metadata, text(container.metadata, "general.architecture")
    tokens = metadata.get("tokenizer.ggml.tokens")
    vocabulary = len(tokens) if isinstance(tokens, list | gguf_file.LongArray) else None
    tokenizer = [text(metadata, f"tokenizer.ggml.{key}") for key in ("model", "pre")]
    report = Report(
        name=place.title,
        source=place.ref,
        format="gguf",
        precision="unknown",
        declared_precision=_label(metadata),
        tensors=[ggml.tensor(stored) for stored in container.tensors.values()],
        findings=container.findings,
        files=container.file_sizes,
        architecture=architecture or None,
        context=whole(metadata, f"{architecture}.context_length"),
        tokenizer=" / ".join(filter(None, tokenizer)) or None,
        vocabulary=vocabulary,
        chat_template=text(metadata, "tokenizer.chat_template") or None,
        metadata=flatten(metadata),
        dimensions=kv_cache.from_gguf(metadata, vocabulary or 0),
        gguf_layout=GgufLayout.from_metadata(metadata),
    )
    _settle_precision(report)
    for share in report.types:
        if not ggml.can_decode(share.type):
            message = Message(
                "The type {type} is unknown to the gguf package or has no decoder there, so its tensors ({count:,}) "
                "are only listed. Upgrading gguf may add it.",
                type=share.type,
                count=share.tensors,
            )
            report.findings.append(warning(message, next(t.name for t in report.tensors if t.type == share.type)))
    if not report.tensors:
        report.findings.append(info(Message("The file holds metadata and no tensors.")))
    return report


def _label(metadata: Config) -> str | None:
    from gguf import LlamaFileType

    names = {kind.value: kind.name.partition("_")[2] for kind in LlamaFileType}
    number = metadata.get("general.file_type")
    return names.get(number) or None if isinstance(number, int) else None


def _settle_precision(report: Report) -> None:
    """The label, since it alone tells Q4_K_M from Q4_K_S, unless the tensors belie it."""
    held = Counter[str]()
    for tensor in report.tensors:
        held[tensor.type] += tensor.count
    if not report.parameters:
        return
    label, (main, most) = report.declared_precision, held.most_common(1)[0]
    report.precision = main
    if label is None:
        return
    matrices = {tensor.type for tensor in report.tensors if len(tensor.shape or ()) > 1} or set(held)
    family = label[:3] if label.startswith("IQ") else label[:4] if "_K" in label else label.removesuffix("_MOE")
    fallbacks = _FALLBACKS.get(family, "IQ4_NL Q4_0" if label.startswith(("IQ", "TQ")) else "").split()
    fell_back = any(t.type in fallbacks and t.shape and t.shape[-1] % 256 for t in report.tensors)
    if not fell_back and not any(name.startswith(family) for name in matrices):
        message = Message(
            "general.file_type says {label}, but the tensors are {found}. Correct the label, or quantize again.",
            label=label,
            found=main,
        )
        report.findings.append(warning(message))
        return
    report.precision = label
    if fell_back and not main.startswith(family):
        message = Message(
            "Labelled {label}, but {share:.0%} of the weights are {found}, because rows that are not a multiple "
            "of 256 cannot use that type. Go by the bits per weight.",
            label=label,
            share=most / report.parameters,
            found=main,
        )
        report.findings.append(info(message))
