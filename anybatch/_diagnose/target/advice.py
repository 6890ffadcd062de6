"""What is said and chosen for a field under a target."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from anybatch._diagnose.options import Setting
from anybatch._diagnose.report import Note, Problem


class NoExample(Enum):
    """Why a field has no value for the example."""

    DROPPED = auto()
    UNWRITABLE = auto()  # no code that could be printed builds it


@dataclass
class Advice:
    """The advice for a field and all below it.

    Attributes:
        example: What the example has here, should there be one.
        needs_example: Whether only an example keeps the field the same in all batches.
    """

    example: Any = None
    needs_example: bool = False
    settings: list[Setting] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def include(self, child: "Advice") -> None:
        """Add all but the example from the advice for a field below this one."""
        self.needs_example |= child.needs_example
        self.settings += child.settings
        self.problems += child.problems
        self.notes += child.notes

    def note(self, path: str, description: str) -> None:
        self.notes.append(Note(path, description, count=0, samples=()))
