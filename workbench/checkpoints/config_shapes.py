"""The shapes that laya-ad's int4 does not record, from an empty model built from config.json.

That needs torch and transformers, so it happens in a child process with a deadline and no network.
"""

import importlib.util
import math
import os
import time
from functools import partial
from typing import Any

from workbench.checkpoints.report import Report
from workbench.core.jobs import Job
from workbench.core.progress import OnProgress, Progress
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.config import Config, items
from workbench.models.findings import warning

_DEADLINE_SECONDS = 120
# Keys through which a config can name code to load, or other repositories to fetch.
_UNSAFE = ("implementation", "auto_map", "quantization", "backbone", "kernel", "name_or_path")
_REPEATS = ("layer", "label", "expert", "block", "depth")


def can_fill_shapes(report: Report) -> bool:
    wanted = any(tensor.shape is None and tensor.decoder for tensor in report.tensors)
    has_extra = wanted and all(map(importlib.util.find_spec, ("torch", "transformers")))
    return has_extra and "config.model_type" in report.metadata


def fill_shapes(report: Report, config: Config, progress: OnProgress) -> None:
    wanted = [tensor for tensor in report.tensors if tensor.shape is None and tensor.decoder]
    stage, deadline = Message("Working out the int4 shapes from config.json"), time.monotonic() + _DEADLINE_SECONDS

    def watch(_: Progress) -> None:
        progress(Progress(stage))
        if time.monotonic() > deadline:
            raise TimeoutError

    try:
        shapes = Job(partial(_model_shapes, _defused(config, len(report.tensors)))).result(watch)
    except (WorkbenchError, TimeoutError, ValueError):
        return  # the caller says that the shapes are unknown
    # A multi-head model holds the same encoder under another first name.
    unwrapped = {name.partition(".")[2]: shape for name, shape in shapes.items() if name.count(".") > 1}
    for tensor in wanted:
        shape = shapes.get(tensor.name) or unwrapped.get(tensor.name.partition(".")[2]) or unwrapped.get(tensor.name)
        if shape and math.prod(shape) == tensor.count:
            tensor.shape = shape
        elif shape and tensor.name in shapes:
            message = Message(
                "It holds {count:,} values where config.json implies {expected:,}. "
                "The config is another model's, or a __pad__ is missing.",
                count=tensor.count,
                expected=math.prod(shape),
            )
            report.findings.append(warning(message, tensor.name))


def _defused(config: Config, tensor_count: int, depth: int = 4) -> dict[str, Any]:
    """Raises ValueError for a config that asks for far more modules than the file could hold."""
    kept = {}
    for key, value in config.items():
        counts = key.startswith(("num_", "n_")) and any(word in key for word in _REPEATS)
        if not depth or (counts and isinstance(value, int) and value > max(1000, tensor_count)):
            raise ValueError(key)
        if not any(word in key for word in _UNSAFE) or key == "id2label":
            nested = isinstance(value, dict) and key not in ("id2label", "label2id")
            kept[key] = _defused(value, tensor_count, depth - 1) if nested else value
    return kept


def _model_shapes(config: dict[str, Any], progress: OnProgress) -> dict[str, tuple[int, ...]]:
    os.environ |= {"HF_HUB_OFFLINE": "1", "TRANSFORMERS_VERBOSITY": "error"}
    try:
        import torch
        import transformers

        settings = transformers.CONFIG_MAPPING[config["model_type"]].from_dict(config)
        named = (getattr(transformers, str(name), None) for name in items(config, "architectures"))
        classes = (kind for kind in named if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel))
        with torch.device("meta"):
            model = next(classes, transformers.AutoModelForSequenceClassification.from_config)(settings)
        return {name: tuple(value.shape) for name, value in model.state_dict().items()}
    except Exception:  # noqa: BLE001 - a config that transformers rejects can fail in any way
        return {}
