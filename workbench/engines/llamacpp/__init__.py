"""The llama.cpp engine, for GGUF files and the checkpoints that convert to one."""

from contextlib import suppress
from pathlib import Path

from workbench.core.progress import OnProgress
from workbench.engines.encoder.form import KEY as ENCODER_KEY
from workbench.engines.llamacpp.backend import LlamaBackend
from workbench.engines.worker.answering import Answerer
from workbench.engines.worker.backend import Backend
from workbench.engines.worker.embedding import Embedder
from workbench.errors import WorkbenchError
from workbench.llama.embedding import gives_scores, makes_embeddings
from workbench.llama.install_note import install_under_way, wait_for_install
from workbench.llama.kernels import uses_amx
from workbench.llama.library import library
from workbench.llama.model import Model
from workbench.models.classifier_head import CLASSIFIER_KEY
from workbench.models.formats.gguf_file import open_gguf
from workbench.models.identify import projector_of
from workbench.models.locate import Located
from workbench.models.repacking import is_better_mapped
from workbench.settings import Settings


def prepare(found: Located, settings: Settings, progress: OnProgress) -> Path:
    from workbench.convert.resolve import runnable_gguf  # the engine's own process does without the converter

    if not install_under_way():
        library()  # say that the extra is missing before a long download, not after
    path = runnable_gguf(found, settings, progress)
    wait_for_install(progress)
    return path


def load(prepared: Path, settings: Settings, progress: OnProgress) -> Backend | Embedder | Answerer:
    amx, mapped = uses_amx(settings.amx), True
    with suppress(WorkbenchError):  # llama.cpp will say what is wrong with it
        mapped = is_better_mapped(open_gguf(prepared, settings.limits.header_bytes).tensors.values(), amx=amx)
    model = Model(prepared, gpu_layers=settings.gpu_layers, amx=amx, mapped=mapped, progress=progress)
    if model.metadata(ENCODER_KEY) or model.metadata(CLASSIFIER_KEY):
        from workbench.engines.encoder.answerer import PublishedClassifier, TrainedEncoder

        return (TrainedEncoder if model.metadata(ENCODER_KEY) else PublishedClassifier)(model, prepared, settings)
    if makes_embeddings(model):
        from workbench.engines.llamacpp.embedder import LlamaEmbedder  # chat does without its tokenizer library

        return LlamaEmbedder(model, prepared, settings)
    if gives_scores(model):
        from workbench.engines.llamacpp.reranker import LlamaReranker

        return LlamaReranker(model, prepared, settings)
    if not model.generates_text:
        raise WorkbenchError("{name} is not a model that generates text. Pick a chat model.", name=prepared.name)
    if projector := projector_of(prepared):
        from workbench.engines.llamacpp.vision import SeeingBackend  # a model that cannot see does without Pillow

        return SeeingBackend(model, prepared, projector, settings)
    return LlamaBackend(model, prepared, settings)
