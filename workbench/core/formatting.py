"""Numbers as people read them, spelled one way on the page, in the terminal and in reports."""


def format_bytes(count: float) -> str:
    """A size in decimal units, as disks and downloads state it: 1,500,000 is "1.5 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if abs(count) < 999.95:
            return f"{count:.1f}".removesuffix(".0") + f" {unit}"
        count /= 1000
    return f"{count:,.1f}".removesuffix(".0") + " TB"
