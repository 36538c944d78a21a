"""gpt-oss's experts: blocks of 32 E2M1 codes, each with a power-of-two scale."""

from workbench.models.schemes.module import Module
from workbench.models.schemes.packing import NibbleGroups
from workbench.models.tensor import Decoder


def read(module: Module) -> Decoder | None:
    codes = module.codes
    if not module.suffix.endswith("blocks") or codes.dtype != "U8" or len(codes.shape) < 3 or codes.shape[-1] != 16:
        return None
    scales = module.suffix.removesuffix("blocks") + "scales"
    module.name = codes.name[: -len(".blocks")]
    module.transposed = module.suffix != "blocks"  # transformers' layout; OpenAI's own is not turned
    module.claim("mxfp4", scales)
    module.reshape(*codes.shape[:-2], 32 * codes.shape[-2])
    return NibbleGroups(codes, module.need(scales, ("U8", "F8_E8M0"), codes.shape[:-1]), 32, "F8_E8M0")
