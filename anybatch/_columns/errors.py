"""The errors of the first stage: samples that differ in structure, or that can't be read."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from anybatch._columns.columns import Column, Holders
from anybatch._columns.tree import Branch
from anybatch._dtypes.names import DType, dtype_name
from anybatch._errors import (
    BatchError,
    DTypeError,
    Fix,
    ShapeError,
    StructureError,
    fault,
    field_name,
    grouped,
    over_a_limit,
)
from anybatch._kernel.python import Shape
from anybatch._options.fixes import CHOOSE, drop_fix, keep_fix, null_items_fix
from anybatch._options.rules import Concat, Pad
from anybatch._options.sites import Site
from anybatch._trees.containers import Container
from anybatch._trees.kinds import ARRAY, EMPTY, GAP, KEPT, LIST, MAPPING, NONE, NUMBERS, kind_of
from anybatch._trees.paths import MAX_FIELDS, MAX_GAPS, nearest

MOST_SORTS = 8  # of value that `Same` tells apart, since each is compared with all the others

_LISTS = {
    ARRAY: "list of numbers",
    LIST: "list of arrays",
    MAPPING: "list of mappings",
    KEPT: "other list",
    EMPTY: "[]",
}

# The samples as a whole


def no_samples() -> BatchError:
    return BatchError("there are no samples to batch")


def too_many_samples(indices: Sequence[int], rows: Any, most: int) -> BatchError:
    problem = f"comes in a batch of {len(indices)}, more than rows={rows}"
    enough = [*rows, len(indices)] if isinstance(rows, tuple) else len(indices)
    fixes = [Fix({"rows": enough}, "make room for all")]
    return fault(BatchError, "", problem, samples=indices[most:], fixes=fixes)


def unequal_groups(lengths: list[int], row_mask: str | None) -> BatchError:
    problem = f"is in groups of {min(lengths)} to {max(lengths)} samples, which need the same rows"
    options = {"rows": max(lengths), "row_mask": row_mask or "row_mask"}
    fix = Fix(options, "add filler rows, and mark the real ones")
    return fault(ShapeError, "", problem, fixes=[fix])


def sample_is_none(indices: Sequence[int], kinds: list[str]) -> BatchError:
    lacking = [index for index, kind in zip(indices, kinds, strict=True) if kind is NONE]
    fix = Fix({"skip_none": True}, "leave such samples out")
    return fault(StructureError, "", "is None", groups={"in": lacking}, fixes=[fix])


# Limits


def too_many_fields(path: str) -> BatchError:
    problem = f"brings the batch to more than {MAX_FIELDS:,} fields"
    advice = "A container that is held twice counts twice. Make one array of many small fields."
    return fault(StructureError, path, problem, advice=advice)


def too_many_gaps(path: str) -> BatchError:
    problem = f"has keys that differ so much that samples lack one over {MAX_GAPS:,} times"
    return fault(StructureError, path, problem, fixes=[keep_fix(path, "mapping")])


def lists_too_large(path: str, size: int, largest: int) -> BatchError:
    problem = f"holds lists that would take {size:,} bytes to read: more than max_bytes allows"
    advice = "Use smaller batches, or arrays in place of lists."
    return fault(BatchError, path, problem, groups={"most in": [largest]}, advice=advice)


# Structure


def unmatched(path: str, paths: Iterable[str]) -> BatchError:
    problem = "is named in the options, but matches nothing"
    advice = f'{nearest(path, paths)} A field that may be absent needs missing="keep" or "fill".'
    return fault(StructureError, path, problem, advice=advice)


def missing(path: str, indices: Sequence[int], kinds: list[str], none_is_value: bool) -> BatchError:
    gaps = (GAP,) if none_is_value else (GAP, NONE)
    groups = grouped((kind if kind in gaps else "present" for kind in kinds), indices)
    fixes = [Fix({"missing": {path: "keep"}}, "keep a list, with None where it is missing")]
    if KEPT not in kinds:
        fixes.append(Fix({"missing": {path: "fill"}}, "batch it, with filler where it is missing"))
    lacking = [index for gap in gaps for index in groups.get(gap, ())]
    problem = "is missing from some samples"
    return fault(
        StructureError, path, problem, groups=groups, samples=lacking, advice=CHOOSE, fixes=fixes
    )


def missing_in_items(site: Site, indices: Any, kinds: list[str]) -> BatchError:
    """`indices` and `kinds` have an entry for each mapping in the samples' lists."""
    path, lacking = site.path, [i for i, kind in zip(indices, kinds, strict=True) if kind is GAP]
    fixes = [Fix({"missing": {path: "keep"}}, "keep lists, with None where it is missing")]
    if not site.whole and set(kinds) <= {GAP, *NUMBERS}:
        fixes.append(null_items_fix(site))
    fixes.append(drop_fix(path))
    problem = "is missing from some mappings of a list"
    return fault(StructureError, path, problem, groups={"in": lacking}, advice=CHOOSE, fixes=fixes)


def inside_a_kept_list(site: Site, inside: str) -> BatchError:
    problem = f"is a list of mappings that is kept per sample, so nothing reaches {inside!r} in it"
    fixes = [site.fix("read it as a mapping of lists, and pad those", Pad())]
    return fault(StructureError, site.path, problem, fixes=fixes)


def keys_out_of_step(path: str, keys: list[Site]) -> BatchError:
    problem = "is a list of mappings whose keys would be cut or padded in different places"
    by_rule = {repr(site.rule): site.path for site in keys}
    lines = [f"  {field_name(key)} is under {rule}" for rule, key in list(by_rule.items())[:5]]
    advice = f"Give all keys the same side, limit and truncate, as one rule for {path!r} does."
    return fault(StructureError, path, problem, advice="\n".join([*lines, advice]))


def only_some_keys_joined(site: Site, joined: Site) -> BatchError:
    problem = (
        f"is a list of mappings in which {joined.path!r} is concatenated, but not all keys are"
    )
    fixes = [
        Fix.rule(site.path, Concat(), "concatenate the other keys too"),
        drop_fix(f"{site.path}.*", "leave the other keys out"),
    ]
    return fault(StructureError, site.path, problem, fixes=fixes)


def null_items(path: str, indices: Any, kinds: list[str]) -> BatchError:
    lacking = [index for index, kind in zip(indices, kinds, strict=True) if kind is NONE]
    fixes = [Fix({"missing": {path: "fill"}}, "batch it, with filler for those items")]
    return fault(
        StructureError, path, "has items that are None", groups={"in": lacking}, fixes=fixes
    )


def no_items(site: Site, indices: Sequence[int]) -> BatchError:
    problem = f"can't be split into items for {site.rule!r}"
    fixes = [keep_fix(site.path, "value")]
    return fault(StructureError, site.path, problem, groups={"in": indices}, fixes=fixes)


def step_for_items(path: str, pattern: str, meant: str, rule: Any) -> BatchError:
    problem = f"is a list of mappings, whose items have no step in a path, as in {pattern!r}"
    advice = f'In its place, write rules={{"{meant}": {rule!r}}}'
    return fault(StructureError, path, problem, advice=advice)


def longer_than_max_length(site: Site, indices: Any, lengths: list[int]) -> BatchError:
    most = site.rule.max_length
    fixes = [
        site.fix("cut off the end", truncate="right"),
        site.fix("keep them whole", max_length=None),
    ]
    return over_a_limit(site.path, f"max_length={most}", most, indices, lengths, fixes)


def mixed(path: str, values: list[Any], indices: Sequence[int], kinds: list[str]) -> BatchError:
    def label(value: Any, kind: str) -> str:
        if not (isinstance(value, list) and kind in _LISTS):
            return type(value).__name__
        is_mixed = kind is MAPPING and len(set(map(kind_of, value)) - {NONE}) > 1
        return "list of mappings and other items" if is_mixed else _LISTS[kind]

    problem = "holds different kinds of value"
    groups = grouped(map(label, values, kinds), indices)
    fixes = [keep_fix(path, "value")]
    return fault(StructureError, path, problem, groups=groups, advice=CHOOSE, fixes=fixes)


def lengths(site: Site, values: list[Any], indices: Sequence[int]) -> BatchError:
    path, advice, fixes = site.path, CHOOSE, []
    if isinstance(values[0], list):
        items = [item for value in values for item in value]
        all_arrays = site.depth > 0 and all(kind_of(item) is ARRAY for item in items)
        shapes = {tuple(getattr(item, "shape", ())) for item in items} if all_arrays else set()
        if len(set(map(len, shapes))) == 1:
            fixes.append(site.fix("make one array, padded to the longest list", Pad()))
        if len(shapes) == 1:
            fixes.append(site.fix("make one array of all the items", Concat()))
        elif len(set(map(len, shapes))) == 1:
            items_padded = Concat(index=True, inner=Pad())
            fixes.append(site.fix("give each item a row, padded to the largest", items_padded))
        else:
            advice = f"Below the root, Pad takes arrays of one rank, Concat of one shape.\n{advice}"
    groups = grouped((f"length {len(value)}" for value in values), indices)
    fixes.append(keep_fix(path, type(values[0]).__name__))
    return fault(
        StructureError, path, "differs in length", groups=groups, advice=advice, fixes=fixes
    )


def not_arrays(site: Site, values: list[Any], indices: Sequence[int]) -> BatchError:
    problem = f"holds no arrays for {site.rule!r} to work on"
    groups = grouped((type(value).__name__ for value in values), indices)
    fixes = [keep_fix(site.path, "value")]
    return fault(StructureError, site.path, problem, groups=groups, samples=indices, fixes=fixes)


def closed_class(path: str, cls: type, consequence: str, indices: Sequence[int] = ()) -> BatchError:
    """`indices` are given if the rule is on the object itself, so that `Keep()` cures it."""
    name = cls.__name__
    problem = f"is of class {name}, which is kept per sample as it is, so {consequence}"
    advice = (
        f"To batch its fields, call anybatch.register({name}, flatten, unflatten), or just "
        f"register({name}) if it is a pytree."
    )
    fixes = [keep_fix(path, "value")] if indices else []
    return fault(StructureError, path, problem, samples=indices, advice=advice, fixes=fixes)


def contexts_differ(path: str, containers: list[Container], indices: Sequence[int]) -> BatchError:
    problem = f"is a {containers[0][0].__name__} that differs in what it holds beside its fields"
    groups = grouped((" ".join(str(context).split()) for _, context in containers), indices)
    fixes = [keep_fix(path, "value")]
    return fault(StructureError, path, problem, groups=groups, advice=CHOOSE, fixes=fixes)


def not_the_same(site: Site, sorts: list[tuple[Any, list[int]]]) -> BatchError:
    """`sorts` has each distinct value with its samples."""
    problem = "differs between samples, but is under Same()"
    if not site.matched:
        problem = "differs between samples, but is a static field, of which a batch holds one"
    groups: dict[str, list[int]] = {}
    for value, indices in sorts:
        label = " ".join(repr(value).split())
        groups[label if label not in groups else f"another {label}"] = indices
    fixes = [keep_fix(site.path, "value")]
    return fault(StructureError, site.path, problem, groups=groups, advice=CHOOSE, fixes=fixes)


def incomparable(path: str, index: int, reason: Exception) -> BatchError:
    return unreadable(BatchError, path, f"can't be compared for Same(): {reason}", index)


# The example


def in_the_example(error: BatchError) -> BatchError:
    """Return an error about a batch of just the example, reworded."""
    path = error.path or ""
    subject = f"{field_name(path)} in the example" if path else "the example"
    advice = [line for line in error._preamble.splitlines()[1:] if not line.startswith(" ")]
    return type(error)("\n".join([f"{subject} {error.problem}", *advice]), path=path)


def example_is_empty(path: str) -> BatchError:
    problem = "is an empty list in the example, which shows no dtype"
    return fault(DTypeError, path, problem, advice="Give it an element, or make it an array.")


def example_with_keep(path: str) -> BatchError:
    problem = 'would be a list in just some batches under missing="keep", whatever the example has'
    advice = 'Name the fields that are always lists, as in missing={"path": "keep"}, or use "fill".'
    return fault(BatchError, path, problem, advice=advice)


def not_in_the_example(path: str, indices: Sequence[int]) -> BatchError:
    problem = "has no value in the example"
    advice = "Give the example one. Otherwise:"
    fixes = [drop_fix(path)]
    return fault(StructureError, path, problem, groups={"in": indices}, advice=advice, fixes=fixes)


def unlike_the_example(path: str, own: Any, values: Any, indices: Sequence[int]) -> BatchError:
    """`own` is the example's value."""
    name, advice = _name_of_kind(own), ""
    what = f"an {name}" if name[0].lower() in "aeio" else f"a {name}"
    if name == EMPTY:
        advice = "Give the example's list an element, which shows its dtype. Otherwise:"
    problem = f"is another kind of value than in the example, which has {what}"
    groups, fixes = grouped(map(_name_of_kind, values), indices), [keep_fix(path, "value")]
    return fault(
        StructureError, path, problem, groups=groups, samples=indices, advice=advice, fixes=fixes
    )


def _name_of_kind(value: Any) -> str:
    """Name a value's class, and tell one kind of list from another."""
    if type(value) is not list:
        return type(value).__name__
    return f"list of {type(value[0]).__name__}" if value else EMPTY


def context_unlike_the_example(
    path: str, container: Container, example: Branch, holders: Holders
) -> BatchError:
    cls, context = container
    problem = f"is a {cls.__name__} unlike the example's in what it holds beside its fields"
    groups = {" ".join(str(context).split()): holders.indices}
    advice = f"The example has {example.container[1]}.\n{CHOOSE}"
    fixes = [keep_fix(path, "value")]
    return fault(StructureError, path, problem, groups=groups, advice=advice, fixes=fixes)


def length_unlike_the_example(path: str, length: int, own: int, holders: Holders) -> BatchError:
    problem = f"has length {length}, but {own} in the example"
    groups, fixes = {"in": holders.indices}, [keep_fix(path, "value")]
    return fault(StructureError, path, problem, groups=groups, advice=CHOOSE, fixes=fixes)


def rank_unlike_the_example(column: Column, rank: int) -> BatchError:
    path, groups = column.site.path, {"in": column.holders.indices}
    problem = f"has rank {column.rank}, but {rank} in the example"
    return fault(ShapeError, path, problem, groups=groups, advice=CHOOSE, fixes=[keep_fix(path)])


def dtype_unlike_the_example(column: Column, dtype: DType) -> BatchError:
    path, groups = column.site.path, {"in": column.holders.indices}
    problem = f"is {dtype_name(column.dtype)}, which can't become the example's {dtype_name(dtype)}"
    return fault(DTypeError, path, problem, groups=groups, advice=CHOOSE, fixes=[keep_fix(path)])


def labels_unlike_the_example(column: Column, error: BatchError) -> BatchError:
    """`error` is about the column's labels and the example's together."""
    path, groups = column.site.path, {"in": column.holders.indices}
    problem = f"{error.problem} from the example"
    return fault(type(error), path, problem, groups=groups, advice=CHOOSE, fixes=[keep_fix(path)])


# Added keys


def no_room(owner: Site, what: str, name: str, cls: type) -> BatchError:
    options: dict[str, Any] = {"return_layout": True}
    if what == "row_mask":
        options["row_mask"] = None
    else:
        options |= owner.fix("", **{one: None for one, _ in owner.added}).options
    problem = f"can't have {what} added beside it: the fields of {cls.__name__} are fixed"
    advice = f"Declare a field {name!r} that is None in all samples. Otherwise:"
    fixes = [Fix(options, "ask the layout for it")]
    return fault(StructureError, owner.path, problem, advice=advice, fixes=fixes)


def name_in_use(owner: Site, what: str, name: str, field: str | None) -> BatchError:
    """`field` is the path of the samples' own key of that name, if it is theirs."""
    problem = f"can't add {what} as {name!r}: that key is in use"
    advice = f"Give {what}= another name"
    if field is None:
        advice += ", or True if the rule is for several fields."
        return fault(StructureError, owner.path, problem, advice=advice)
    fix = drop_fix(field, "drop the samples' own")
    return fault(StructureError, owner.path, problem, advice=f"{advice}, or:", fixes=[fix])


# Values


def unreadable(
    kind: type[BatchError], path: str, problem: str, index: int, other_fixes: Sequence[Fix] = ()
) -> BatchError:
    fixes = [*other_fixes, keep_fix(path, "value")]
    return fault(kind, path, problem, groups={"in": [index]}, fixes=fixes)


def huge_int(number: int) -> str:
    """Return the problem with an int that no dtype holds. It may be too long to print."""
    digits = int(math.log10(abs(number))) + 1
    return f"has an int of {digits} digits: no dtype holds it"


def ranks(path: str, shapes: list[Shape], indices: Sequence[int]) -> BatchError:
    groups = grouped((f"rank {len(shape)}" for shape in shapes), indices)
    advice = "Nothing is broadcast. If these should match, fix the dataset. Otherwise:"
    fixes = [keep_fix(path, "value")]
    return fault(ShapeError, path, "differs in rank", groups=groups, advice=advice, fixes=fixes)


def no_common_dtype(path: str, dtypes: list[list[DType]], indices: Sequence[int]) -> BatchError:
    names = [dtype_name(own[-1]) if own else "Python numbers" for own in dtypes]
    groups = grouped(names, indices)
    return fault(DTypeError, path, "has no common dtype", groups=groups, fixes=[keep_fix(path)])
