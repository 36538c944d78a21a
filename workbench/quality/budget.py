"""What a device has room for: a limit on memory, on the model's file, or on both."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core.formatting import format_bytes, format_need
from workbench.core.sizes import parse_size
from workbench.messages import Message


@dataclass(frozen=True)
class Budget:
    """In bytes. One with no limit is false."""

    memory: float | None = None
    size: float | None = None

    @classmethod
    def parse(cls, memory: str | None = None, size: str | None = None) -> "Budget":
        """From sizes as people type them. An empty one sets no limit."""
        return cls(*(parse_size(text) if text and text.strip() else None for text in (memory, size)))

    @classmethod
    def of(cls, budget: "BudgetOrMemory") -> "Budget":
        return budget if isinstance(budget, Budget) else cls(memory=budget)

    def __bool__(self) -> bool:
        return self.memory is not None or self.size is not None

    def fits(self, memory_bytes: int | None, size_bytes: int | None) -> bool:
        """A figure that is not known, such as a remote model's, is within no limit.

        A size as it is shown is always enough, though it may have been rounded down by some kilobytes.
        """
        pairs = ((memory_bytes, self.memory), (size_bytes, self.size))
        return all(
            limit is None or (taken is not None and (taken <= limit or parse_size(format_need(taken)) <= limit))
            for taken, limit in pairs
        )

    def describe(self) -> Message:
        memory, size = format_bytes(self.memory or 0), format_bytes(self.size or 0)
        if self.size is None:
            return Message("{memory} of memory", memory=memory)
        if self.memory is None:
            return Message("a file of {size}", size=size)
        return Message("{memory} of memory and a file of {size}", memory=memory, size=size)

    def nearest_miss(self, models: Sequence[tuple[str, int | None, int | None]]) -> Message:
        """For when none fits. Each model is its name, its memory and its file's size."""
        within_memory = [model for model in models if Budget(memory=self.memory).fits(model[1], None)]
        if within_memory:  # so the files are too large
            needs = [(size, name) for name, _, size in within_memory if size]
        else:
            needs = [(memory, name) for name, memory, _ in models if memory]
        if not needs:
            return Message("No model that ran fits the budget. A server's size is not known.")
        need, name = min(needs)
        return Message(
            "Nothing fits the budget. The smallest, {name}, needs {size}.", name=name, size=format_need(need)
        )

    def to_dict(self) -> dict[str, float | None]:
        return {"memory_budget_bytes": self.memory, "size_budget_bytes": self.size}


NO_BUDGET = Budget()
BudgetOrMemory = Budget | float | None
"""A plain number is a limit on memory, and None is no limit."""
