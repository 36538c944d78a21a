"""Sentences for people, kept as a template and its values so that the page can translate them."""

from collections.abc import Mapping


class Message:
    """An English `str.format` template and its values. A value may be another message."""

    __slots__ = ("template", "values")

    def __init__(self, template: str, /, **values: object) -> None:
        self.template = template
        self.values = values

    def render(self, catalog: Mapping[str, str]) -> str:
        """The sentence in the catalog's language, or in English where the catalog lacks it."""
        values = {
            name: value.render(catalog) if isinstance(value, Message) else value for name, value in self.values.items()
        }
        return catalog.get(self.template, self.template).format(**values)

    def __str__(self) -> str:
        return self.render({})

    def __repr__(self) -> str:
        return f"Message({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Message) and (self.template, self.values) == (other.template, other.values)

    def __hash__(self) -> int:
        return hash(self.template)
