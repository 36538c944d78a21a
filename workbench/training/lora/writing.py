"""From a trained adapter to a quantized GGUF."""

from collections.abc import Mapping
from pathlib import Path

from workbench.convert.adapters import Change, merge
from workbench.convert.calibration.mix import Budget
from workbench.convert.calibration.sample import Calibration
from workbench.convert.converters import plan_conversion
from workbench.convert.gguf_variants import GgufVariants
from workbench.core.progress import OnProgress
from workbench.core.staging import check_disk
from workbench.models.checkpoint import Checkpoint
from workbench.settings import Settings


def write_merged(
    base: Checkpoint, changes: Mapping[str, Change], target: Path, settings: Settings, progress: OnProgress
) -> None:
    """In the base's own precision. The model is named after the file, and a checkpoint is left beside it."""
    merged = Checkpoint(target.with_name("merged"), target.stem)
    merge(base, changes, merged.path, progress)
    conversion = plan_conversion(merged, settings.cache, progress, wanted=None, offline=False)
    check_disk(target, conversion.size)
    conversion.write(target, progress)


def quantize_within(
    source: Path, target: Path, size: int | None, calibration: Calibration, settings: Settings, progress: OnProgress
) -> None:
    """As Q8_0 if that fits, which loses too little to be worth calibrating. Otherwise as the best mix of types."""
    eight_bits = GgufVariants(source, ["q8_0"], settings, progress)
    check_disk(target, eight_bits.disk_bytes(None))
    eight_bits.write("q8_0", target)
    if size is not None and target.stat().st_size > size:
        target.unlink()
        mix = GgufVariants(source, [Budget(size)], settings, progress)
        check_disk(target, mix.disk_bytes(calibration))
        with mix.calibrated(calibration, target.parent):
            mix.write(Budget(size), target)
