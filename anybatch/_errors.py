"""The errors, and the pieces that their messages are made of."""

import json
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
    """

    __module__ = "anybatch"
    _preamble = ""  # the message, up to the fixes
    _fixes: tuple[Fix, ...] = ()

    # torch rebuilds a worker's error from one string, so the rest must be optional.
    def __init__(
        self, message: str = "", *, path: str | None = None, samples: Iterable[int] = ()
    ) -> None:
        super().__init__(message)
        self.path = path
        self.samples = tuple(samples)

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
    groups: Mapping[str, Sequence[int]] | None = None,
    samples: Iterable[int] | None = None,
    advice: str = "",
    fixes: Sequence[Fix] = (),
) -> BatchError:
    """Build the error for one field.

    `groups` maps a description to the samples that it fits. Unless `samples` is given, those at
    fault are the ones outside the largest group.
    """
    lines = [f"{field_name(path)} {problem}"]
    ranked = sorted((groups or {}).items(), key=lambda group: (-len(group[1]), group[0]))
    lines += _table([(shorten(label), spans(members)) for label, members in ranked[:_MOST_GROUPS]])
    if len(ranked) > _MOST_GROUPS:
        lines.append(f"  and {len(ranked) - _MOST_GROUPS} more")
    if advice:
        lines.append(advice)
    if samples is None:
        samples = (sample for _, members in ranked[1:] or ranked for sample in members)
    error = kind(path=path, samples=sorted(set(samples)))
    error._preamble = "\n".join(lines)
    offer(error, fixes)
    return error


def offer(error: BatchError, fixes: Sequence[Fix]) -> None:
    """Set the fixes of an error from `fault`, and its message."""
    lines = _table([(as_arguments(fix.options), fix.effect) for fix in fixes], gap=3)
    if error.samples:
        lines.append("To find such samples in the whole dataset: anybatch.diagnose(dataset)")
    error._fixes, error.args = tuple(fixes), ("\n".join([error._preamble, *lines]),)


def grouped(labels: Iterable[Hashable], positions: Iterable[int]) -> dict[str, list[int]]:
    """Collect the samples' positions under their labels."""
    groups: dict[str, list[int]] = {}
    for label, position in zip(labels, positions, strict=True):
        groups.setdefault(str(label), []).append(position)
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
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_code(k)}: {as_code(v)}" for k, v in value.items()) + "}"
    if isinstance(value, float) and value - value != 0:
        return f'float("{value}")'
    return repr(value)


def _table(rows: Sequence[tuple[str, str]], gap: int = 2) -> list[str]:
    width = max((len(left) for left, _ in rows), default=0) + gap
    return [f"  {left:<{width}}{right}" for left, right in rows]
