"""Finding the encoder and the heads of a multi-head classifier among tensors whose names are not published.

A head is one linear layer, which may follow a dense layer and a norm as in ModernBERT. Anything else is refused.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.models.config import items, text, whole
from workbench.models.tensor import Tensor, format_shape

EXTRA_HEADS = ("kind", "scope", "severity")
_BINARY_NAME = re.compile(r"binary|(^|[._])(classifier|bin|ad|main)($|[._])")
_ANY_ROLE = ""


@dataclass(frozen=True)
class Head:
    linear: str
    """The module's name, without `.weight`."""
    transform: str | None
    """The prefix of the `dense` and `norm` that come before it."""
    labels: list[str]


@dataclass(frozen=True)
class Layout:
    encoder_prefix: str
    encoder_tensors: list[str]
    pooling: str
    heads: dict[str, Head]
    """The active ones: "binary", "kind", and those of "scope" and "severity" that have labels."""
    head_shapes: dict[str, tuple[int, ...]]
    labels: dict[str, list[str]]
    """As dual_config.json lists them."""
    assumptions: list[Message]


class _AmbiguousLayout(Exception):
    """Carries the reason, as a Message."""


def find_layout(
    tensors: Mapping[str, Tensor], encoder_names: Sequence[str], config: Mapping[str, Any], dual: Mapping[str, Any]
) -> Layout:
    """`encoder_names` are the parameters of the bare encoder that `config` describes."""
    rest = dict(tensors)
    try:
        prefix = _encoder_prefix(tensors, [name for name in encoder_names if not name.startswith("pooler.")])
        encoder = [prefix + name for name in encoder_names if not name.startswith("pooler.")]
        encoder += [name for name, tensor in tensors.items() if name.startswith(prefix) and not tensor.is_weight]
        rest = {name: tensor for name, tensor in tensors.items() if name not in set(encoder)}
        labels = {role: _labels(dual, role) for role in EXTRA_HEADS}
        binary = [str(label) for _, label in sorted(config["id2label"].items(), key=lambda item: int(item[0]))]
        heads, shapes = _find_heads(rest, whole(config, "hidden_size", "dim") or 1, {"binary": binary, **labels})
        pooling = text(config, "classifier_pooling") or "cls"
        if pooling not in ("cls", "mean"):
            raise _AmbiguousLayout(Message("the pooling '{pooling}' is not known", pooling=pooling))
    except _AmbiguousLayout as unclear:
        listed = [f"{name} [{format_shape(tensor.shape or (tensor.count,))}]" for name, tensor in rest.items()]
        raise WorkbenchError(
            "This multi-head model's layout is ambiguous: {reason}. Load it with the code that trained it. "
            "Tensors in question: {tensors}",
            reason=unclear.args[0],
            tensors=", ".join(listed[:60]) + (", …" if len(listed) > 60 else ""),
        ) from None
    active = {role: head for role, head in heads.items() if head.labels or role == "kind"}
    assumptions = _assumptions(prefix, pooling, heads, active, labels)
    return Layout(prefix, encoder, pooling, active, shapes, labels, assumptions)


def _labels(dual: Mapping[str, Any], role: str) -> list[str]:
    key = f"{role}_labels"
    if not isinstance(dual.get(key), list | None):
        raise WorkbenchError("{key} in dual_config.json must be a list. Correct it.", key=key)
    return [str(label) for label in items(dual, key)]


def _encoder_prefix(tensors: Mapping[str, Tensor], names: Sequence[str]) -> str:
    starts = {name.removesuffix(names[0]) for name in tensors if name.endswith(names[0])}
    complete = [prefix for prefix in starts if all(prefix + name in tensors for name in names)]
    if len(complete) != 1:
        raise _AmbiguousLayout(Message("it holds {count} complete encoders, not one", count=len(complete)))
    return complete[0]


def _find_heads(
    tensors: Mapping[str, Tensor], width: int, labels: Mapping[str, list[str]]
) -> tuple[dict[str, Head], dict[str, tuple[int, ...]]]:
    modules = [name.removesuffix(".weight") for name in tensors if name.endswith(".weight")]
    prefixes = [name.removesuffix("dense") for name in modules if name.endswith("dense")]
    transforms = [prefix for prefix in prefixes if f"{prefix}norm" in modules]
    shapes: dict[str, tuple[int, ...]] = {}
    for prefix in transforms:
        shapes |= {f"{prefix}dense.weight": (width, width), f"{prefix}norm.weight": (width,)}
    outputs = {name: tensors[f"{name}.weight"].count // width for name in modules if f"{name}.weight" not in shapes}
    shapes |= {f"{name}.weight": (count, width) for name, count in outputs.items()}
    shapes |= {name.removesuffix("weight") + "bias": shape[:1] for name, shape in shapes.items()}
    for name, tensor in tensors.items():
        shape = shapes.get(name)
        flat = tensor.shape is None and shape and len(shape) == 2 and tensor.count == shape[0] * shape[1]
        if not (flat or (shape and tensor.shape == shape)):
            raise _AmbiguousLayout(Message("{tensor} is not part of a linear head", tensor=name))
    linears = _assign_roles(outputs, labels)
    owned = _assign_transforms(transforms, list(linears))
    heads = {role: Head(name, owned[role], labels[role]) for role, name in linears.items()}
    return heads, {name: shapes[name] for name in tensors}


def _role_by_name(name: str) -> str:
    named = [role for role in EXTRA_HEADS if role in name.lower()]
    if len(named) > 1:
        raise _AmbiguousLayout(Message("{name} could be more than one head", name=name))
    if named:
        return named[0]
    return "binary" if _BINARY_NAME.search(name.lower()) else _ANY_ROLE


def _assign_roles(outputs: Mapping[str, int], labels: Mapping[str, list[str]]) -> dict[str, str]:
    """By name first. A layer whose name says nothing gets the one free role that has as many labels as it has rows."""
    roles = {name: _role_by_name(name) for name in outputs}
    free = [role for role in labels if role not in roles.values()]
    linears: dict[str, str] = {}
    for name, role in roles.items():
        fitting = [role] if role else [other for other in free if len(labels[other]) == outputs[name]]
        if len(fitting) != 1 or fitting[0] in linears:
            raise _AmbiguousLayout(Message("neither name nor shape tells which head {name} is", name=name))
        if (count := len(labels[fitting[0]])) not in (0, outputs[name]):
            raise _AmbiguousLayout(
                Message("{name} has {rows} outputs for {count} labels", name=name, rows=outputs[name], count=count)
            )
        linears[fitting[0]] = name
    for role in ("binary", "kind"):
        if role not in linears:
            raise _AmbiguousLayout(Message("it has no {role} head", role=role))
    return {role: linears[role] for role in labels if role in linears}


def _assign_transforms(transforms: Sequence[str], roles: Sequence[str]) -> dict[str, str | None]:
    """There is none, one that all heads share, or one for each head."""
    by_role = {_role_by_name(prefix) or "binary": prefix for prefix in transforms}
    if not transforms:
        return dict.fromkeys(roles)
    if len(transforms) == 1 and _role_by_name(transforms[0]) == _ANY_ROLE:
        return dict.fromkeys(roles, transforms[0])
    if len(transforms) == len(roles) and set(by_role) == set(roles):
        return dict(by_role)
    raise _AmbiguousLayout(Message("only some of the heads have a dense layer of their own"))


def _assumptions(
    prefix: str, pooling: str, heads: Mapping[str, Head], active: Mapping[str, Head], labels: Mapping[str, list[str]]
) -> list[Message]:
    layers = [
        f"{role} = " + (f"{head.transform}dense → {head.transform}norm → " if head.transform is not None else "")
        for role, head in active.items()
    ]
    found = [
        Message(
            "This layout is unpublished, so it was assumed from the tensors' names and shapes: "
            "one encoder ({prefix}*), then {heads}, each with a softmax.",
            prefix=prefix,
            heads="; ".join(start + head.linear for start, head in zip(layers, active.values(), strict=True)),
        ),
        Message("Assumed pooling: the mean over the text's tokens, from classifier_pooling in config.json.")
        if pooling == "mean"
        else Message("Assumed pooling: the first token (cls), since config.json asks for no other."),
    ]
    for role in EXTRA_HEADS:
        if role in heads and role not in active:
            found.append(Message("The {role} head is off: dual_config.json lists no labels for it.", role=role))
        elif labels[role] and role not in heads:
            found.append(Message("The {role} head is off: it has labels and no weights.", role=role))
    return found
