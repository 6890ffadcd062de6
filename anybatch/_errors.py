"""The errors, and the pieces that their messages are made of."""

import json
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

# A message stays short however large the batch.
_MOST_SPANS = 6
_MOST_GROUPS = 5
_MOST_CHARACTERS = 80

_PRIVATE = ("_preamble", "_fixes")


class Fix(NamedTuple):
    """Options that make a failed call succeed, and what they do."""

    options: Mapping[str, Any]
    effect: str

    @classmethod
    def rule(cls, path: str, rule: object, effect: str) -> Self:
        return cls({"rules": {path: rule}}, effect)


class BatchError(ValueError):
    """The base of all errors: bad options, no samples, a batch too large, unsupported arrays.

    Attributes:
        path: The field at fault, or `None`.
        samples: The positions in the batch of the samples at fault.
        problem: What is wrong with that field, in the words that follow its name in the message.
    """

    __module__ = "anybatch"
    problem = ""
    _preamble = ""  # the message, up to the fixes
    _fixes: tuple[Fix, ...] = ()

    # torch rebuilds a worker's error from one string, so the rest must be optional.
    def __init__(
        self, message: str = "", *, path: str | None = None, samples: Iterable[int] = ()
    ) -> None:
        super().__init__(message)
        self.path = path
        self.samples = tuple(map(int, samples))

    def __reduce__(self) -> tuple[Any, ...]:
        # The fixes stay behind: they are in the text, and a rule may hold what can't be pickled.
        return type(self), self.args, {k: v for k, v in vars(self).items() if k not in _PRIVATE}


class ShapeError(BatchError):
    """Sizes, ranks or axis names differ, or a sample is too long."""

    __module__ = "anybatch"


class DTypeError(BatchError):
    """A value or pad value would change, or there is no common dtype."""

    __module__ = "anybatch"


class StructureError(BatchError):
    """Keys, kinds or list lengths differ, a pattern matches nothing, or nesting is too deep."""

    __module__ = "anybatch"


def fault(
    kind: type[BatchError],
    path: str,
    problem: str,
    *,
    groups: Mapping[str, Iterable[int]] | None = None,
    samples: Iterable[int] | None = None,
    advice: str = "",
    fixes: Sequence[Fix] = (),
) -> BatchError:
    """Build the error for one field.

    Args:
        kind: The class of the error.
        path: The field.
        problem: What is wrong, to follow the field's name.
        groups: For each description, the samples that it fits. They are shown as a table.
        samples: The samples at fault. By default, those outside the largest group.
        advice: A line to follow the table.
        fixes: Options that would make the call succeed.
    """
    distinct = {label: set(members) for label, members in (groups or {}).items()}
    ranked = sorted(distinct.items(), key=lambda group: (-len(group[1]), group[0]))
    lines = [f"{field_name(path)} {problem}"]
    lines += _table([(shorten(label), spans(members)) for label, members in ranked[:_MOST_GROUPS]])
    if len(ranked) > _MOST_GROUPS:
        lines.append(f"  and {len(ranked) - _MOST_GROUPS} more")
    if advice:
        lines.append(advice)
    if samples is None:
        at_fault = ranked[1:] or ranked
        samples = (sample for _, members in at_fault for sample in members)
    built = kind(path=path, samples=sorted(set(samples)))
    built.problem = problem
    built._preamble = "\n".join(lines)
    offer(built, fixes)
    return built


def error(
    kind: type[BatchError],
    path: str,
    problem: str,
    *,
    samples: Iterable[int] = (),
    advice: str = "",
) -> BatchError:
    """Build an error that names a field, for the caller to raise.

    Args:
        kind: `BatchError` or one of its subclasses.
        path: The field at fault. The message starts with its name.
        problem: What is wrong, to follow that name, such as `"of sample 3 is empty"`.
        samples: The positions of the samples at fault.
        advice: What to do about it, for a line of its own.
    """
    built = fault(kind, path, problem, advice=advice)
    built.samples = tuple(map(int, samples))  # which `problem` names, so the message needn't
    return built


def over_a_limit(
    path: str, limit: str, most: int, indices: Any, lengths: list[int], fixes: list[Fix]
) -> BatchError:
    """Name the samples that are longer than `most`. `limit` says that in the rule's words."""
    pairs = zip(indices, lengths, strict=True)
    longer = {index: f"length {length}" for index, length in pairs if length > most}
    return fault(
        ShapeError,
        path,
        f"is longer than {limit}",
        groups=grouped(longer.values(), longer),
        samples=longer,
        advice="Raise the limit, or choose one:",
        fixes=fixes,
    )


def newer_release(stored: str, what: str) -> BatchError:
    """Return the error for something stored that has `what`, which this release doesn't know."""
    return BatchError(f"this {stored} has {what}: upgrade anybatch")


def offer(built: BatchError, fixes: Sequence[Fix]) -> None:
    """Set the fixes of an error from `fault`, and its message."""
    lines = _table([(as_arguments(fix.options), fix.effect) for fix in fixes], gap=3)
    preamble = built._preamble if lines else built._preamble.removesuffix("Otherwise:").rstrip()
    if built.samples:
        lines.append("To find such samples in the whole dataset: anybatch.diagnose(dataset)")
    built._fixes = tuple(fixes)
    built.args = ("\n".join([preamble, *lines]),)


def grouped(labels: Iterable[Hashable], samples: Iterable[int]) -> dict[str, list[int]]:
    """Collect the samples' indices under their labels."""
    groups: dict[str, list[int]] = {}
    for label, sample in zip(labels, samples, strict=True):
        groups.setdefault(str(label), []).append(sample)
    return groups


def field_name(path: str) -> str:
    return f"'{shorten(path)}'" if path else "the sample"


def shorten(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."


def spans(positions: Iterable[int]) -> str:
    """Write positions as `samples 0-2, 4-15`."""
    ordered = sorted(set(positions))
    runs: list[list[int]] = []
    for position in ordered:
        if runs and position == runs[-1][1] + 1:
            runs[-1][1] = position
        else:
            runs.append([position, position])
    text = ", ".join(str(a) if a == b else f"{a}-{b}" for a, b in runs[:_MOST_SPANS])
    if rest := sum(b - a + 1 for a, b in runs[_MOST_SPANS:]):
        text += f" and {rest} more"
    return f"sample {text}" if len(ordered) == 1 else f"samples {text}"


def as_arguments(options: Mapping[str, Any]) -> str:
    """Write options as keyword arguments, ready to paste."""
    return ", ".join(f"{name}={as_code(value)}" for name, value in options.items())


def as_code(value: object) -> str:
    """Write a value as Python, ready to paste."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_code(k)}: {as_code(v)}" for k, v in value.items()) + "}"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    return repr(value)


def _table(rows: Sequence[tuple[str, str]], gap: int = 2) -> list[str]:
    width = max((len(left) for left, _ in rows), default=0) + gap
    return [f"  {left:<{width}}{right}" for left, right in rows]
