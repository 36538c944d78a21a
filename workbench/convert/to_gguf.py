"""The workbench's own conversion of a decoder, and of its projector if it has one. It needs no torch."""

from pathlib import Path

from workbench.convert import projector
from workbench.convert.architecture import read_decoder
from workbench.convert.gguf_writer import GgufPlan, Output, check_tensors, matrix_type
from workbench.convert.vocabulary import read_vocabulary
from workbench.core.progress import OnProgress
from workbench.messages import Message
from workbench.models.checkpoint import Checkpoint
from workbench.models.file_names import own_projector
from workbench.models.gguf_sampling import sampling_metadata


class DecoderConversion:
    """Making one checks the whole checkpoint, so that a refusal comes before anything is written."""

    def __init__(self, checkpoint: Checkpoint, *, wanted: str | None) -> None:
        """Matrices take the `wanted` type, or else keep the checkpoint's own precision."""
        self._name = checkpoint.name
        decoder = read_decoder(checkpoint.read("config.json"))
        stored, shapes = checkpoint.tensors(), decoder.shapes()
        if decoder.config.tie_word_embeddings and "lm_head.weight" not in stored:
            del shapes["lm_head.weight"]
        self._projector = None
        if decoder.sees:
            vision = {name: stored.pop(name) for name in list(stored) if name.startswith(projector.PREFIXES)}
            self._projector = projector.plan_projector(checkpoint, vision, decoder.config.hidden_size)
        check_tensors(stored, shapes)
        matrices = [stored[name] for name, shape in shapes.items() if len(shape) > 1]
        self.type = matrix_type(matrices, wanted)

        outputs = []
        for source_name, shape in shapes.items():
            name = decoder.layout.gguf_name(source_name) or ""
            order = decoder.layout.source_rows(name, shape[0])
            outputs.append(Output(name, stored[source_name], shape, self._type_of(shape), order, decoder.head_size))
        if (divisors := decoder.rope_divisors()) is not None:
            outputs.append(Output("rope_freqs.weight", divisors, divisors.shape, "F32"))
        metadata = decoder.metadata() | read_vocabulary(checkpoint, decoder.config.vocab_size)
        metadata |= sampling_metadata(checkpoint.configs.json("generation_config.json"))
        self._model = GgufPlan(decoder.layout.architecture, self._name, self.type, metadata, outputs)
        self.size = self._model.size + (self._projector.size if self._projector else 0)

    def write(self, path: Path, progress: OnProgress) -> None:
        self._model.write(path, Message("Converting {name} to {type} GGUF", name=self._name, type=self.type), progress)
        if self._projector:
            stage = Message("Converting the projector of {name}", name=self._name)
            self._projector.write(path.with_name(own_projector(path.name)), stage, progress)

    def _type_of(self, shape: tuple[int, ...]) -> str:
        if len(shape) == 1:
            return "F32"
        return "F16" if self.type == "Q8_0" and shape[-1] % 32 else self.type
