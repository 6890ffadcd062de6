"""What `diagnose` returns, and how it reads. Stored reports name this module."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from anybatch._diagnose.code import batcher_code, value_code
from anybatch._errors import field_name, shorten

# The text stays short however large the dataset.
_MOST_FIELDS = 25
_MOST_PROBLEMS = 15
_MOST_INDICES = 8
_MOST_NAMES = 3


@dataclass(frozen=True)
class Field:
    """What one field holds over the dataset.

    Attributes:
        kinds: The number of samples by type name, `"None"` and `"absent"` among them.
        dtypes: The number of samples by dtype name.
        min_shape: The least size on each axis, for the commonest rank; `None` if it has no shape.
        max_shape: The greatest size on each axis, likewise.
        ragged: Whether sizes vary by nature, rather than in a few samples.
        padding: The share of padding, were all samples padded to `max_shape`.
    """

    kinds: dict[str, int]
    dtypes: dict[str, int]
    min_shape: tuple[int, ...] | None
    max_shape: tuple[int, ...] | None
    ragged: bool
    padding: float


@dataclass(frozen=True)
class Problem:
    """Something wrong with some samples.

    Attributes:
        path: The field, or `""` for the whole sample.
        description: What is wrong with it.
        count: The number of samples.
        samples: The dataset indices of the first 100.
    """

    path: str
    description: str
    count: int
    samples: tuple[int, ...]

    def __str__(self) -> str:
        text = f"{field_name(self.path)} {self.description}"
        shown = self.samples[:_MOST_INDICES]
        if not shown:
            return text
        noun = "sample" if self.count == 1 else "samples"
        indices = ", ".join(map(str, shown))
        if self.count > len(shown):
            indices += f" and {self.count - len(shown):,} more"
        return f"{text} ({noun} {indices})"


class Note(Problem):
    """What a target changes in a field, or what would make a compiled step compile again.

    It holds for the field as a whole, so it names no samples.
    """


class Report:
    """What `diagnose` found. Print it to read it. Only `diagnose` makes one.

    Attributes:
        fields: By path, what each field holds: `kinds`, `dtypes`, `min_shape`, `max_shape`,
            `ragged` and `padding`.
        problems: What is wrong, each with `path`, `description`, `count` and `samples`. A field
            that is ragged by nature is not a problem.
        notes: Rules that may suit nested values better. With `to`, also what the target changes
            and what would make a compiled step compile again. Each has `path` and `description`.
        options: Keyword arguments for a `Batcher` that takes any of the samples together. Without
            `to`, they never drop, cut or round a value.
    """

    __module__ = "anybatch"

    fields: dict[str, Field]
    problems: list[Problem]
    notes: list[Note]
    options: dict[str, Any]
    _count: int

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"notes": [], **state})  # the first release had none

    def __repr__(self) -> str:
        head = f"{_counted(self._count, 'sample')}, {_counted(len(self.problems), 'problem')}"
        paragraphs = [
            [head],
            _table_lines(self),
            _problem_lines(self.problems, "problems"),
            ["Notes:", *_problem_lines(self.notes, "notes")] if self.notes else [],
            batcher_code(self.options),
        ]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def as_json(report: Report) -> dict[str, Any]:
    """Return a report as plain data, with each rule and the example as its code."""
    options = dict(report.options)
    if "rules" in options:
        options["rules"] = {path: repr(rule) for path, rule in options["rules"].items()}
    if "example" in options:
        options["example"] = value_code(options["example"], set())
    data = {
        "samples": report._count,
        "fields": {path: asdict(field) for path, field in report.fields.items()},
        "problems": list(map(asdict, report.problems)),
        "options": options,
    }
    if report.notes:
        data["notes"] = [{"path": one.path, "description": one.description} for one in report.notes]
    return data


def _problem_lines(problems: Sequence[Problem], attribute: str) -> list[str]:
    lines = [f"- {problem}" for problem in problems[:_MOST_PROBLEMS]]
    if len(problems) > _MOST_PROBLEMS:
        lines.append(f"and {len(problems) - _MOST_PROBLEMS:,} more, in .{attribute}")
    return lines


def _table_lines(report: Report) -> list[str]:
    """Return the table of fields. If there are many, those with problems or ragged sizes stay."""
    fields = report.fields
    # A container says nothing that its fields' paths don't, unless it is of several kinds.
    containers = {path.rpartition(".")[0] for path in fields if path}
    paths = [path for path in fields if path not in containers or len(fields[path].kinds) > 1]
    if not paths:
        return []
    with_problems = {problem.path for problem in report.problems}
    by_interest = sorted(paths, key=lambda p: (p not in with_problems, not fields[p].ragged))
    shown = set(by_interest[:_MOST_FIELDS])

    rows = [("field", "kind", "dtype", "shape", "padding")]
    rows += [_row(path, fields[path]) for path in paths if path in shown]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(paths) > len(shown):
        lines.append(f"and {len(paths) - len(shown):,} more, in .fields")
    return lines


def _row(path: str, field: Field) -> tuple[str, str, str, str, str]:
    shape = ""
    if field.min_shape is not None and field.max_shape is not None:
        ranges = zip(field.min_shape, field.max_shape, strict=True)
        shape = f"({', '.join(str(a) if a == b else f'{a}..{b}' for a, b in ranges)})"
    shape += " ragged" if field.ragged else ""
    padding = f"{field.padding:.1%}" if field.padding else ""
    return shorten(path) or "(sample)", _first(field.kinds), _first(field.dtypes), shape, padding


def _first(names: Iterable[str]) -> str:
    shown = list(names)
    return shorten(", ".join(shown[:_MOST_NAMES]) + (", ..." if shown[_MOST_NAMES:] else ""))


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
