"""Choosing the options with which any of the samples batch together, losing nothing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from anybatch._diagnose.census import Census, FieldCensus
from anybatch._diagnose.trial import (
    Conflict,
    common_target,
    find_padding,
    is_static,
    own_targets,
)
from anybatch._frameworks.adapter import Adapter
from anybatch._options.rules import Keep
from anybatch._trees.kinds import GAP


class Setting(NamedTuple):
    """One entry of the option `rules` or `missing`."""

    option: str
    path: str
    value: Any


def choose_options(census: Census) -> dict[str, Any]:
    """Return keyword arguments for a `Batcher`."""
    settings = _settings(census.root, own_targets(census), unnameable_paths(census))
    return as_options(census, common_target(census), settings)


def as_options(census: Census, to: Any, settings: Iterable[Setting]) -> dict[str, Any]:
    """Return keyword arguments for a `Batcher` with this target, if any, and these settings."""
    options: dict[str, Any] = {} if to is None else {"to": to}
    for setting in settings:
        options.setdefault(setting.option, {})[setting.path] = setting.value
    if census.none_samples.count:
        options["skip_none"] = True
    return options


def unnameable_paths(census: Census) -> set[str]:
    """Return the paths that, as a pattern, would match other fields too."""
    uses = Counter(field.path for field in census.root.all_fields())
    return {path for path, count in uses.items() if count > 1 or "*" in path}


def _settings(
    field: FieldCensus, targets: Sequence[Adapter], unnameable: set[str]
) -> list[Setting]:
    """Return what a field and those below it need."""
    keep = [Setting("rules", field.path, Keep())]
    if is_static(field, targets):
        return keep if len(field.static_values) > 1 else []
    found = find_padding(field, field.variants, targets)
    if field.has_kind(GAP) or (isinstance(found, Conflict) and found.is_missing):
        return [Setting("missing", field.path, "keep")]  # "fill" would pass zeros off as data
    if isinstance(found, Conflict) or field.too_many:
        return keep
    if found:
        return [Setting("rules", field.path, found)]
    settings = []
    for child in field.children.values():
        child_settings = _settings(child, targets, unnameable)
        if child_settings and child.path in unnameable:
            return keep
        settings += child_settings
    return settings
