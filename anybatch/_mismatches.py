"""The errors of the walk: samples whose structure differs, or doesn't suit the options."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from anybatch._errors import BatchError, Fix, StructureError, fault, grouped
from anybatch._kinds import ARRAY, EMPTY, GAP, KEPT, LIST, NONE, kind_of
from anybatch._paths import MAX_DEPTH, Site, nearest
from anybatch._read import keep_fix
from anybatch._rules import Concat, Drop, Pad

CHOOSE = "If these should match, fix the dataset. Otherwise choose one:"


def unmatched(path: str, paths: Iterable[str]) -> BatchError:
    advice = f'{nearest(path, paths)} A field that may be absent needs missing="keep" or "fill".'
    return fault(
        StructureError, path, "is named in the options, but matches nothing", advice=advice
    )


def too_deep(path: str, at: Sequence[int]) -> BatchError:
    problem = f"contains itself or nests deeper than {MAX_DEPTH}"
    return fault(StructureError, path, problem, groups={"in": at})


def no_sample(at: Sequence[int], kinds: list[str]) -> BatchError:
    lacking = [position for position, kind in zip(at, kinds, strict=True) if kind is NONE]
    fix = Fix({"skip_none": True}, "leave such samples out")
    return fault(StructureError, "", "is None", groups={"in": lacking}, fixes=[fix])


def missing(path: str, at: Sequence[int], kinds: list[str], none_is_value: bool) -> BatchError:
    gaps = (GAP,) if none_is_value else (GAP, NONE)
    groups = grouped((kind if kind in gaps else "present" for kind in kinds), at)
    fixes = [Fix({"missing": {path: "keep"}}, "keep a list, with None where it is missing")]
    if KEPT not in kinds:
        fixes.append(Fix({"missing": {path: "fill"}}, "batch it, with filler where it is missing"))
    lacking = [position for gap in gaps for position in groups.get(gap, ())]
    problem = "is missing from some samples"
    return fault(
        StructureError, path, problem, groups=groups, samples=lacking, advice=CHOOSE, fixes=fixes
    )


def mixed(path: str, values: list[Any], at: Sequence[int], kinds: list[str]) -> BatchError:
    lists = {ARRAY: "list of numbers", LIST: "list of arrays", KEPT: "other list", EMPTY: "[]"}
    labels = (
        lists[kind] if isinstance(value, list) and kind in lists else type(value).__name__
        for value, kind in zip(values, kinds, strict=True)
    )
    groups, fixes = grouped(labels, at), [keep_fix(path, "value")]
    problem = "holds different kinds of value"
    return fault(StructureError, path, problem, groups=groups, advice=CHOOSE, fixes=fixes)


def lengths(site: Site, values: list[Any], at: Sequence[int]) -> BatchError:
    path, advice, fixes = site.path, CHOOSE, []
    if isinstance(values[0], list):
        items = [item for value in values for item in value]
        arrays = site.depth and all(kind_of(item) is ARRAY for item in items)
        shapes = {tuple(getattr(item, "shape", ())) for item in items} if arrays else set()
        if len(set(map(len, shapes))) == 1:
            fixes.append(Fix.rule(path, Pad(), "make one array, padded to the longest list"))
        if len(shapes) == 1:
            fixes.append(Fix.rule(path, Concat(), "make one array of all the items"))
        else:
            advice = f"Below the root, Pad takes arrays of one rank, Concat of one shape.\n{advice}"
    groups = grouped((f"length {len(value)}" for value in values), at)
    fixes.append(keep_fix(path, type(values[0]).__name__))
    return fault(
        StructureError, path, "differs in length", groups=groups, advice=advice, fixes=fixes
    )


def not_arrays(site: Site, values: list[Any], at: Sequence[int]) -> BatchError:
    groups = grouped((type(value).__name__ for value in values), at)
    problem = f"holds no arrays for {site.rule!r} to work on"
    fixes = [keep_fix(site.path, "value")]
    return fault(StructureError, site.path, problem, groups=groups, samples=at, fixes=fixes)


def no_room(owner: Site, what: str, cls: type) -> BatchError:
    options: dict[str, Any] = {"return_layout": True}
    if what == "row_mask":
        options["row_mask"] = None
    else:
        options["rules"] = {owner.path: replace(owner.rule, **dict.fromkeys(dict(owner.added)))}
    problem = f"can't have {what} added beside it: the fields of {cls.__name__} are fixed"
    return fault(StructureError, owner.path, problem, fixes=[Fix(options, "ask the layout for it")])


def name_in_use(owner: Site, what: str, name: str, field: str | None) -> BatchError:
    fixes = [] if field is None else [Fix.rule(field, Drop(), "drop the samples' own")]
    problem = f"can't add {what} as {name!r}: that key is in use"
    advice = f"Give {what}= another name{', or:' if fixes else '.'}"
    return fault(StructureError, owner.path, problem, advice=advice, fixes=fixes)
