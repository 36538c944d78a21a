"""Numbers and long texts as people read them, spelled one way on the page, in the terminal and in reports."""

import math

MISSING = "–"


def format_number(value: float | None, spec: str = "") -> str:
    """In a format `spec` such as ".1%", or else with the digits that matter: 1,234 or 12.3 or 0.012."""
    if value is None:
        return MISSING
    if spec:
        return format(value, spec)
    if abs(value) >= 100 or value % 1 == 0:
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 1 else f"{value:.2g}"


def format_estimate(estimate: tuple[float, float] | None, *, percent: bool = False) -> str:
    """A value and its standard error. Unless it is a percentage, it is rounded to the error's first two digits."""
    if estimate is None:
        return MISSING
    value, error = estimate
    if percent:
        return f"{100 * value:.1f} ± {error:.1%}" if error > 0 else f"{value:.1%}"
    if not 0 < error < math.inf or value >= 1e7:
        return f"{value:.4g}"
    places = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.{places}f} ± {error:.{places}f}" if places <= 5 else f"{value:.1e} ± {error:.0e}"


def format_bytes(count: float) -> str:
    """A size in decimal units, as disks and downloads state it: 1,500,000 is "1.5 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < 999.95:
            return f"{count:.1f}".removesuffix(".0") + f" {unit}"
        count /= 1000
    return f"{count:,.1f}".removesuffix(".0") + " TB"


def format_need(count: int) -> str:
    """For a size that users copy into a budget. Gigabytes round up, since their last digit is worth 100 MB."""
    return format_bytes(count if count < 10**9 else math.ceil(count / 10**8) * 10**8)


def short_name(name: str, length: int) -> str:
    """Variants of a model differ at the end of their names, so the middle gives way."""
    kept = (length - 1) // 2
    return name if len(name) <= length else f"{name[:kept]}…{name[-kept:]}"


def one_line(text: str, length: int = 70) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"
