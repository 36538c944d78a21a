"""An index of documents in Inspect: what it holds, whether it is intact, and the memory of all that it needs."""

from contextlib import closing
from dataclasses import replace

from workbench.checkpoints.describe_gguf import describe_gguf
from workbench.checkpoints.describe_safetensors import describe_safetensors
from workbench.checkpoints.fit import IndexNeeds, NeededModel, as_converted
from workbench.checkpoints.metadata import flatten
from workbench.checkpoints.report import Report
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.findings import Finding, error, info
from workbench.models.formats.index_file import Role, connect, header_in, naming_damage, needed_models
from workbench.models.locate import Located, find_model
from workbench.models.refs import names_server
from workbench.settings import Settings

_DESCRIBERS = {"gguf": describe_gguf, "safetensors": describe_safetensors}


def describe_index(found: Located, settings: Settings) -> Report:
    path = found.listing[found.path].path
    assert path
    with naming_damage(path), closing(connect(path)) as database:
        header = header_in(database)
        database.execute("SELECT count(text) FROM passages").fetchone()  # a file that is cut short fails here
    holds = Message(
        "An index of {documents:,} documents in {passages:,} passages. It needs {models}.",
        documents=header.documents,
        passages=header.passages,
        models=", ".join(header.models.values()),
    )
    findings: list[Finding] = [info(holds)]
    models: dict[Role, NeededModel] = {}
    for role, ref in needed_models(path).items():
        try:
            if model := _needed(role, ref, settings):
                models[role] = model
        except WorkbenchError as problem:
            findings.append(error(problem.message))
    facts = {name: getattr(header, name) for name in ("models", "documents", "passages", "threshold", "decline")}
    return Report(
        name=found.title,
        source=found.ref,
        format="index",
        precision="int8",
        architecture="documents",
        tensors=[],
        findings=findings,
        files={path.name: path.stat().st_size},
        metadata=flatten({"index": facts}),
        index=IndexNeeds(header.passages * header.dimensions, models),
    )


def _needed(role: Role, ref: str, settings: Settings) -> NeededModel | None:
    """None for a model that takes none of this machine's own memory, being on a server or an NPU."""
    if names_server(ref) or (found := find_model(ref, settings)).format not in _DESCRIBERS:
        return None
    report = _DESCRIBERS[found.format](found, settings.limits.header_bytes)
    if not report.dimensions:
        return None
    tensors = [part for tensor in report.tensors for part in tensor.parts]
    if found.format == "safetensors":
        halved = [replace(tensor, size=2 * tensor.count) for tensor in tensors]  # an encoder is converted to F16
        tensors = as_converted(report.tensors) if role == "writer" else halved
    return NeededModel(tensors, report.dimensions)
