"""Loading a build's layers onto the NPU, and checking that they belong together."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from workbench.core.progress import OnProgress, Progress, no_progress
from workbench.engines.axera.architecture import LayerKind
from workbench.engines.axera.driver import Driver, Layer
from workbench.engines.axera.embeddings import map_embeddings, map_per_layer
from workbench.engines.axera.inputs import Inputs
from workbench.engines.axera.runtime import Device, Signature, signatures
from workbench.engines.axera.shapes import PostShapes, fits_with, read_layer, read_post
from workbench.engines.axera.source import Prepared
from workbench.errors import WorkbenchError
from workbench.messages import Message
from workbench.settings import Settings


def open_driver(
    prepared: Prepared,
    device: Device,
    progress: OnProgress,
    check_size: Callable[[int], object] = lambda size: None,
    read_post: Callable[[str, Sequence[Signature], int], PostShapes] = read_post,
) -> Driver:
    """One layer with attention and the post model give every size, so mismatches show before the slow part.

    `check_size` is told how many tokens the model scores, and may refuse that. An embedding model, whose post model
    need give no logits, has a `read_post` of its own.
    """
    architecture, paths = prepared.architecture, prepared.layers
    kinds = dict(zip(paths, architecture.layers, strict=True))
    layers: dict[Path, Layer] = {}

    def open_layer(path: Path) -> Layer:
        progress(Progress(Message("Loading the layers onto the NPU"), len(layers), len(paths)))
        session = device.open(path, first=not layers)
        layers[path] = Layer(session, kinds[path], read_layer(path.name, signatures(session), kinds[path]))
        return layers[path]

    first = next(path for path in paths if not kinds[path].recurrent)
    shapes = open_layer(first).shapes
    post = device.open(prepared.post, first=False)
    post_shapes = read_post(prepared.post.name, signatures(post), shapes.hidden_size)
    check_size(post_shapes.vocabulary_size)
    table = map_embeddings(prepared.embeddings, post_shapes.vocabulary_size, shapes.hidden_size)
    per_layer = None
    if width := shapes.per_layer_width:
        epsilon = architecture.norm_epsilon
        per_layer = map_per_layer(prepared.per_layer, table, layers=len(paths), width=width, epsilon=epsilon)
    for path in paths:
        layer = layers.get(path) or open_layer(path)
        lender = layer if layer.kind.cache_of is None else layers[paths[layer.kind.cache_of]]
        if not fits_with(layer.shapes, layer.kind, shapes) or lender.shapes.cache_width != layer.shapes.cache_width:
            raise WorkbenchError(
                "{name} has other shape groups than {first}. Use layers that are all from one build.",
                name=path.name,
                first=first.name,
            )
    is_qwen = architecture.vision is not None and architecture.vision.kind == "Qwen3VL"
    inputs = Inputs(table, shapes.context, per_layer, grid_positions=is_qwen and shapes.has_grid_positions)
    return Driver([layers[path] for path in paths], post, post_shapes, inputs)


def list_groups(
    prepared: Prepared, settings: Settings, progress: OnProgress = no_progress
) -> dict[str, list[Signature]]:
    """What the first layer of each kind, the post model and any encoder report, unchecked."""
    firsts: dict[LayerKind, Path] = {}
    for kind, path in zip(prepared.architecture.layers, prepared.layers, strict=True):
        firsts.setdefault(kind, path)
    found: dict[str, list[Signature]] = {}
    with closing(Device.choose(settings)) as device:
        for path in filter(None, (*firsts.values(), prepared.post, prepared.encoder)):
            progress(Progress(Message("Reading {name}", name=path.name)))
            found[path.name] = signatures(device.open(path, first=not found))
    return found
