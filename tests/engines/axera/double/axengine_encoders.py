"""The double's vision encoders: a checkpoint's own, behind the preprocessing that Pulsar2 compiles in."""

from functools import cache

import numpy as np

IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@cache
def load_encoder(folder):
    import torch
    from transformers import AutoModelForImageTextToText

    return AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32).eval()


def encode(spec, pixels):
    """The rows for the language model, and then any deepstack features."""
    if spec.get("plain"):  # pixels as features, for a test whose engine should start without importing torch
        count, width = spec["rows"]
        return [pixels.reshape(count, -1)[:, :width] / 255 - 0.5] * spec["count"]
    import torch

    model = load_encoder(spec["encoder"])
    kind = model.config.model_type
    if pixels.dtype == np.uint8:
        mean, deviation = IMAGENET if kind == "internvl" else (np.full(3, 0.5), np.full(3, 0.5))
        pixels = pixels if pixels.shape[-1] == 3 else np.moveaxis(pixels, 1, -1)
        pixels = np.moveaxis((pixels / 255 - mean) / deviation, -1, 1)
    pixels = torch.tensor(pixels, dtype=torch.float32)
    with torch.no_grad():
        if kind.startswith("qwen"):
            patches = pixels[0].transpose(0, 1).flatten(1)
            found = model.model.visual(patches, grid_thw=torch.tensor([[1, *spec["patches"]]]), return_dict=True)
            return [rows.numpy() for rows in (found.pooler_output, *getattr(found, "deepstack_features", ()))]
        found = model.model.get_image_features(pixels if kind == "internvl" else pixels[None], return_dict=True)
        return [found.pooler_output[0].numpy()]
