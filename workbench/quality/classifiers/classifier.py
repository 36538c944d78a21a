"""Loading a sequence classifier from any of its variants. Quantized weights are decoded to floats as they load."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workbench.convert.resolve import source_weights
from workbench.core.progress import OnProgress
from workbench.errors import WorkbenchError, import_extra
from workbench.models.checkpoint import Checkpoint
from workbench.models.file_names import TOKENIZER_FILES, name_some
from workbench.models.identify import writes_text
from workbench.models.tensor import Tensor
from workbench.quality.classifiers.heads import find_layout
from workbench.settings import Settings

DTYPES = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}
MULTI_HEAD_CONFIG = "dual_config.json"
_VOCABULARY_FILES = set(TOKENIZER_FILES) - {"merges.txt", "added_tokens.json"}


def load_classifier(folder: str | os.PathLike[str], device: Any = "cpu", dtype: Any = "float32") -> tuple[Any, Any]:
    """`(model, tokenizer)` in eval mode, whichever variant the folder holds. Every tensor must find its place.

    `device` and `dtype` are torch's, or their names. A multi-head model also has `assumptions`.
    """
    path = Path(folder).expanduser().absolute()
    if not path.exists():
        raise WorkbenchError("There is no folder at {path}. Check the path.", path=str(folder))
    return load_checkpoint(Checkpoint(path, path.name), device, dtype)


def find_classifier(ref: str | Path, settings: Settings, progress: OnProgress) -> Path | Checkpoint:
    return source_weights(ref, settings, progress, _refuse_generator)[1]


def load_checkpoint(checkpoint: Checkpoint, device: Any, dtype: Any) -> tuple[Any, Any]:
    tensors = checkpoint.tensors()
    _refuse_generator(checkpoint.read("config.json"))
    if not any((checkpoint.folder / name).is_file() for name in _VOCABULARY_FILES):
        # transformers would make an empty tokenizer, and every text would get the same answer.
        raise WorkbenchError(
            "{model} has no {name}. Put that file beside the weights.", model=checkpoint.name, name="tokenizer.json"
        )
    torch, transformers = import_extra("torch", "torch"), import_extra("transformers", "torch")
    device, dtype = _device(torch, device), _dtype(torch, dtype)
    with quiet_loading(transformers, checkpoint.name):
        options = {"trust_remote_code": False, "local_files_only": True}
        config = transformers.AutoConfig.from_pretrained(checkpoint.folder, **options)
        config._attn_implementation = None  # a config may name a kernel to download
        tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.folder, **options)
        if (checkpoint.folder / MULTI_HEAD_CONFIG).is_file():
            model = _load_multi_head(checkpoint, tensors, config, dtype)
        else:
            model = _load_strictly(transformers.AutoModelForSequenceClassification, config, tensors, dtype)
        return model.to(device).eval(), tokenizer


def _load_multi_head(checkpoint: Checkpoint, tensors: Mapping[str, Tensor], config: Any, dtype: Any) -> Any:
    from transformers import AutoModel

    from workbench.quality.classifiers.multi_head import MultiHeadClassifier

    encoder_names = [name for name, _ in _skeleton(AutoModel, config).named_parameters()]
    layout = find_layout(tensors, encoder_names, config.to_dict(), checkpoint.read(MULTI_HEAD_CONFIG))
    own = {name.removeprefix(layout.encoder_prefix): tensors[name] for name in layout.encoder_tensors}
    # BERT's own pooler is not used, and `find_layout` has refused a file that holds one.
    encoder = _load_strictly(AutoModel, config, own, dtype, unused="pooler.")
    weights = {name: _decode(tensors[name], shape, dtype) for name, shape in layout.head_shapes.items()}
    return MultiHeadClassifier(encoder, layout, weights)


def _skeleton(auto_class: Any, config: Any) -> Any:
    import torch

    with torch.device("meta"):
        return auto_class.from_config(config, trust_remote_code=False)


def _load_strictly(auto_class: Any, config: Any, tensors: Mapping[str, Tensor], dtype: Any, unused: str = "") -> Any:
    skeleton = _skeleton(auto_class, config)
    shapes = {name: tuple(tensor.shape) for name, tensor in skeleton.state_dict().items()}
    state = {name: _decode(tensor, shapes.get(name), dtype) for name, tensor in tensors.items()}
    # transformers ties shared weights and reads old names, but only reports what did not fit.
    model, report = type(skeleton).from_pretrained(
        None, config=config, state_dict=state, dtype=dtype, output_loading_info=True, ignore_mismatched_sizes=True
    )
    missing = [name for name in report["missing_keys"] if not (unused and name.startswith(unused))]
    misfits = [missing, report["unexpected_keys"], [name for name, *_ in report["mismatched_keys"]]]
    if any(misfits):
        absent, extra, misshapen = (name_some(sorted(names)) for names in misfits)
        raise WorkbenchError(
            "The weights do not fit {model}. Missing: {missing}. Unexpected: {extra}. Wrong shape: {misshapen}. "
            "Check that config.json is the model's own.",
            model=type(skeleton).__name__,
            missing=absent,
            extra=extra,
            misshapen=misshapen,
        )
    return model


def _decode(tensor: Tensor, shape: Sequence[int] | None, dtype: Any) -> Any:
    """`shape` is the model's, for int4, which records none."""
    import torch

    if not tensor.is_weight:
        return torch.from_numpy(tensor.parts[0].array())
    values = tensor.array()
    if tensor.shape is None and shape and math.prod(shape) == tensor.count:
        values = values.reshape(shape)
    return torch.from_numpy(values).to(dtype)


def _refuse_generator(config: Mapping[str, Any]) -> None:
    if writes_text(config):
        raise WorkbenchError("This is a model that writes text. Give a sequence classifier.")


def _device(torch: Any, name: Any) -> Any:
    try:
        device = torch.device(name or "cpu")
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        raise WorkbenchError("torch cannot use the device '{device}' here. Try cpu.", device=str(name)) from error
    return device


def _dtype(torch: Any, given: Any) -> Any:
    typed = str(given or "float32").lower().removeprefix("torch.")
    for name, short in DTYPES.items():
        if typed in (name, short):
            return getattr(torch, name)
    raise WorkbenchError("A classifier cannot run in '{dtype}'. Choose float32, bfloat16 or float16.", dtype=typed)


@contextmanager
def quiet_loading(transformers: Any, name: str) -> Iterator[None]:
    """Keep transformers' reports and bars off the terminal, and turn its failures into one line."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:  # a stranger's config can make it fail in any way
        reason = str(error).strip().partition("\n")[0][:300].rstrip(".") or type(error).__name__
        raise WorkbenchError(
            "transformers cannot load {name}: {reason}. Check its config and tokenizer files.", name=name, reason=reason
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
