"""What `diagnose` returns, and how it reads."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from anybatch._errors import as_code, field_name, shorten

# The text stays short however large the dataset.
_MOST_FIELDS = 25
_MOST_PROBLEMS = 15
_MOST_INDICES = 8
_MOST_LABELS = 3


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
        shown = self.samples[:_MOST_INDICES]
        where = f"sample{'s' * (self.count > 1)} {', '.join(map(str, shown))}"
        if self.count > len(shown):
            where += f" and {self.count - len(shown):,} more"
        return f"{field_name(self.path)} {self.description}" + (f" ({where})" if shown else "")


class Report:
    """What `diagnose` found. Print it to read it. Only `diagnose` makes one.

    Attributes:
        fields: By path, what each field holds: `kinds`, `dtypes`, `min_shape`, `max_shape`,
            `ragged` and `padding`.
        problems: What is wrong, each with `path`, `description`, `count` and `samples`. A field
            that is ragged by nature is not a problem.
        options: Keyword arguments for a `Batcher` that takes any of the samples together. They
            never drop, cut or round a value.
    """

    __module__ = "anybatch"

    fields: dict[str, Field]
    problems: list[Problem]
    options: dict[str, Any]
    _count: int

    def __repr__(self) -> str:
        head = f"{_counted(self._count, 'sample')}, {_counted(len(self.problems), 'problem')}"
        problems = [f"- {problem}" for problem in self.problems[:_MOST_PROBLEMS]]
        if len(self.problems) > _MOST_PROBLEMS:
            problems.append(f"and {len(self.problems) - _MOST_PROBLEMS:,} more, in .problems")
        parts = [[head], _table(self), problems, _code(self.options)]
        return "\n\n".join("\n".join(lines) for lines in parts if lines)


def make_report(
    count: int, fields: dict[str, Field], problems: list[Problem], options: dict[str, Any]
) -> Report:
    """Build a report. A constructor would be public, and so fixed for good."""
    report = Report()
    report._count, report.fields, report.problems, report.options = count, fields, problems, options
    return report


def as_json(report: Report) -> dict[str, Any]:
    """Return a report as plain data, with each rule as its code."""
    options = dict(report.options)
    if "rules" in options:
        options["rules"] = {path: repr(rule) for path, rule in options["rules"].items()}
    return {
        "samples": report._count,
        "fields": {path: asdict(field) for path, field in report.fields.items()},
        "problems": list(map(asdict, report.problems)),
        "options": options,
    }


def _table(report: Report) -> list[str]:
    fields = report.fields
    troubled = {problem.path for problem in report.problems}
    # A container says nothing that its fields' paths don't.
    parents = {path.rpartition(".")[0] for path in fields if path}
    paths = [path for path in fields if path not in parents or len(fields[path].kinds) > 1]
    shown = set(
        sorted(paths, key=lambda path: (path not in troubled, not fields[path].ragged))[
            :_MOST_FIELDS
        ]
    )
    rows = [("field", "kind", "dtype", "shape", "padding")]
    rows += [_row(path, fields[path]) for path in paths if path in shown]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(paths) > len(shown):
        lines.append(f"and {len(paths) - len(shown):,} more, in .fields")
    return lines if paths else []


def _row(path: str, field: Field) -> tuple[str, str, str, str, str]:
    shape = ""
    if field.min_shape is not None and field.max_shape is not None:
        pairs = zip(field.min_shape, field.max_shape, strict=True)
        shape = f"({', '.join(str(a) if a == b else f'{a}..{b}' for a, b in pairs)})"
    return (
        shorten(path) or "(sample)",
        _labels(field.kinds),
        _labels(field.dtypes),
        shape + " ragged" * field.ragged,
        f"{field.padding:.1%}" if field.padding else "",
    )


def _labels(labels: Iterable[str]) -> str:
    names = list(labels)
    return shorten(", ".join(names[:_MOST_LABELS] + ["..."] * (len(names) > _MOST_LABELS)))


def _code(options: Mapping[str, Any]) -> list[str]:
    rules = {type(rule).__name__ for rule in options.get("rules", {}).values()}
    arguments = []
    for name, value in options.items():
        if isinstance(value, dict) and len(value) > 1:
            entries = [f"        {as_code(path)}: {as_code(one)}," for path, one in value.items()]
            arguments += [f"    {name}={{", *entries, "    },"]
        else:
            arguments.append(f"    {name}={as_code(value)},")
    call = ["collate = Batcher(", *arguments, ")"] if options else ["collate = Batcher()"]
    return [f"from anybatch import {', '.join(['Batcher', *sorted(rules)])}", *call]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
