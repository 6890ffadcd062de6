"""The differences from the release that are meant. They are counted, and don't fail the run.

To add one, write a function that recognizes just that `compare.Difference` in its case, with the
reason as its docstring, and list it in `EXPLAINED`. This runs in the new version's process.
"""

import re

import anybatch as ab
from differential import cases, facts

# What the release took without a word


def negative_index(difference, case):
    """A negative index under `shift` is an error: it would point into another sample."""
    error = difference.new_error
    if "has a negative index" not in error.text or facts.shift_of(case, error.path) is None:
        return False
    return error.samples == facts.with_negative_indices(case, error.path)


def index_past_the_end(difference, case):
    """An index under `shift` that points past its own sample warns."""
    if difference.kind != "warnings: texts":
        return False
    old, new = set(difference.old["texts"]), set(difference.new["texts"])
    found = [re.match("RuntimeWarning: '(.*)' has an index past the end", one) for one in new - old]
    if not (old < new and all(found)):
        return False
    paths = [match[1] for match in found]
    return all(facts.shift_of(case, p) and facts.with_indices_past_the_end(case, p) for p in paths)


def closed_object(difference, case):
    """A rule for arrays that names an object is an error that names `register`."""
    old, new = difference.old_error, difference.new_error
    if "is a range, which is kept per sample" not in new.text:  # the cases have no other object
        return False
    blames_others = old.path == new.path and old.samples != new.samples
    return facts.is_named_for_arrays(case, new.path) and not blames_others


# What the release refused. It has no result to compare, and it hid the batch's other faults.


def sparse_under_a_rule(difference, case):
    """A rule for arrays that names a sparse tensor writes it densely."""
    error = difference.old_error
    refused = "it is a torch.sparse_coo tensor" in error.text
    return refused and not difference.same_error and facts.is_named_for_arrays(case, error.path)


def empty_array(difference, case):
    """An array of shape `(0,)` beside arrays of a higher rank is an empty sample."""
    error = difference.old_error
    if "differs in rank" not in error.text:
        return False
    values = facts.values_at(case, error.path).values()
    shapes = [facts.as_array(one).shape for one in values if not isinstance(one, list | tuple)]
    return (0,) in shapes and re.search(r"^  rank [2-9]", error.text, re.M) is not None


def declared_field(difference, case):
    """An added key fills a record's field that is `None` in all samples."""
    error = difference.old_error
    refused = re.search(r"can't have (?!row_mask)\w+ added beside it", error.text)
    return bool(refused) and facts.declares_its_added_keys(case, error.path)


def shift_by_a_count(difference, case):
    """`shift` may name a count or a container, so only a batch shows that it names neither."""
    found = re.search("shift='(.*)' must name a field under Concat$", difference.old_error.text)
    if not found or difference.same_error:
        return False
    return isinstance(facts.rule_at(case, found[1]), ab.Stack | ab.Pad | None)


# Errors in both


def another_fault_first(difference, case):
    """The batch has several faults, and another of them is reported first."""
    if not difference.kind.startswith("error: "):
        return False
    # One error that blames other samples is no other fault, though a subset might give it.
    other_fault = difference.kind != "error: samples"
    return other_fault and difference.new in difference.errors_of_parts


def pad_value_before_masked_cells(difference, case):
    """A field has masked cells and a pad value that it can't hold, which is now reported first."""
    old, new = difference.old_error, difference.new_error
    found = re.search(r"is (\w+), which can't hold the pad value", new.text)
    if not found or "has masked or null cells" not in old.text or old.path != new.path:
        return False
    return not facts.holds(found[1], facts.rule_at(case, new.path).value)


def narrower_tables(difference, case):
    """`max_bytes` counts lengths, offsets and indices in the dtype that they get, not as int64."""
    total = re.compile(r"(?<=the batch )[\d,]+(?= bytes)|(?<=max_bytes=)\d+")
    texts = difference.old_error.text, difference.new_error.text
    if not (difference.same_error and all(map(total.search, texts))):
        return False
    old, new = (int(total.search(text)[0].replace(",", "")) for text in texts)
    rules = case.options["rules"].values()
    tables = [getattr(rule, what, 0) for rule in rules for what in ("lengths", "offsets", "index")]
    return new < old and any(tables) and total.sub("", texts[0]) == total.sub("", texts[1])


# Each pattern, with what the release has in its place.
REWORDED = {
    r"\n.*join them end to end": "",
    r"\n.*write it densely into the batch": "",
    r"\nDeclare a field '\w+' that is None in all samples\. Otherwise:": "",
    r", nor a count\nGive that field Concat\(\), and (missing=\"fill\") if some samples lack it": (
        r"\nIf some samples lack that field, give it \1"
    ),
    r"shift (must name a field under Concat), or a count, not ('.*')": r"shift=\2 \1",
    r"Pad\(0(, |(?=\)))": "Pad(",  # a rule now shows the arguments that it was given
    r"(?<=\S)  +": "  ",  # a table's columns are as wide as their entries
}


def other_wording(difference, case):
    """The same error has one of the listed new wordings, or offers one more fix."""
    old, new = difference.old_error.text, difference.new_error.text
    for pattern, replacement in REWORDED.items():
        old, new = re.sub(pattern, replacement, old), re.sub(pattern, replacement, new)
    return difference.same_error and old == new


EXPLAINED = [
    other_wording,
    narrower_tables,
    negative_index,
    index_past_the_end,
    closed_object,
    sparse_under_a_rule,
    empty_array,
    declared_field,
    shift_by_a_count,
    another_fault_first,
    pad_value_before_masked_cells,
]


def reason_for(difference):
    """Return why a difference is meant, or `None`."""
    case = cases.draw(difference.seed)
    return next((applies.__doc__ for applies in EXPLAINED if applies(difference, case)), None)
