"""The phrases that problems are made of."""

from collections.abc import Iterable

from anybatch._diagnose.report import Problem
from anybatch._diagnose.samples import Samples
from anybatch._diagnose.variant import Variant
from anybatch._errors import shorten
from anybatch._trees.kinds import ARRAY, EMPTY, LIST

_MOST_ALTERNATIVES = 3


def problem(path: str, description: str, samples: Samples) -> Problem:
    return Problem(path, description, samples.count, tuple(samples.indices))


def with_message(description: str, first_message: str, samples: Samples) -> str:
    """Add to a description what the error of the first of these samples said."""
    if not first_message:
        return description
    if samples.count == 1:
        return f"{description}: {first_message}"
    return f"{description}, the first with: {first_message}"


def contrast(odd: list[Variant], usual: Variant) -> str:
    """Say how some variants differ from the usual one, or return `""` if no short words can."""
    if all(variant.category != usual.category for variant in odd):
        return beside(odd, usual)
    odd_units, usual_units = _units(odd), _units([usual])
    if odd_units and usual_units and odd_units != usual_units:
        return f"{either(odd_units)} beside {either(usual_units)}"
    return ""


def beside(odd: Iterable[Variant], usual: Variant) -> str:
    """Contrast variants, as in `str or None beside int`."""
    return f"{either(sorted(map(_described, odd)))} beside {shorten(_described(usual))}"


def either(names: Iterable[str]) -> str:
    """Join a few names, as in `a, b or c`."""
    shown = list(dict.fromkeys(names))
    if len(shown) > _MOST_ALTERNATIVES:
        shown = [*shown[:_MOST_ALTERNATIVES], "others"]
    *others, last = shown
    return shorten(f"{', '.join(others)} or {last}" if others else last)


def _units(variants: list[Variant]) -> list[str]:
    return sorted({labels.unit or "no unit" for variant in variants for labels in variant.labels})


def _described(variant: Variant) -> str:
    name = variant.type_name
    if variant.unreadable:
        return f"unreadable {name}"
    if variant.non_number:
        return f"{name} holding {variant.non_number}"
    if variant.kind is ARRAY:
        return f"{variant.rank}-d {variant.dtype} {name}"
    if variant.kind is LIST:
        return f"{name} of arrays"
    if variant.kind is EMPTY:
        return "empty list"
    return name
