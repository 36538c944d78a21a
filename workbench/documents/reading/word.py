"""Word's .docx, by way of HTML. Page headers, comments and tracked deletions are left out."""

from collections.abc import Iterator
from pathlib import Path

from workbench.core.office import opened_office_file
from workbench.documents.reading.limits import MAX_FILE_BYTES
from workbench.documents.reading.markup import blocks_of
from workbench.documents.reading.outline import Block

_STYLES = [
    "p[style-name='Title'] => h1:fresh",
    *(f"p[style-name='Heading {level}'] => h{min(level + 1, 6)}:fresh" for level in range(1, 10)),
    *(f"p[style-name^='{contents}'] => !" for contents in ("toc", "Contents")),
    *(f"p[style-name^='List {kind}'] => ul > li:fresh" for kind in ("Bullet", "Number")),
]


def read_word(path: Path) -> Iterator[Block]:
    import mammoth

    with opened_office_file(path, MAX_FILE_BYTES) as file:
        converted = mammoth.convert_to_html(
            file, style_map="\n".join(_STYLES), include_embedded_style_map=False, convert_image=lambda _: []
        )
    return blocks_of(converted.value)
