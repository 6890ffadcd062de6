"""Reading samples by the steps that earlier ones of the same structure took."""

from collections.abc import Sequence
from typing import Any

from anybatch._columns.columns import Columns, Holders
from anybatch._columns.expected import as_expected
from anybatch._columns.field import read_array
from anybatch._columns.limits import Room
from anybatch._columns.parts import open_like
from anybatch._columns.records import prepared
from anybatch._columns.tree import ARRAY, OPEN, SKIP, Program
from anybatch._columns.whole import are_kept, taken_whole
from anybatch._kernel import kernel


def follow(
    program: Program, samples: Any, indices: Sequence[int], row_count: int, room: Room
) -> Columns | None:
    """Return the columns of some samples, or `None` as soon as they fail a step's check.

    The steps do what the `Reader` did, in its order and with its functions. They only skip its
    decisions, so they raise the errors that it would.
    """
    assert program.finds is not None
    holders = Holders(indices)
    fields, found, waiting = [], [], [samples]
    for action, site, look, detail in program.finds:
        values = waiting.pop()
        if action is SKIP:
            continue
        if site.takes_records or type(values) is not list:
            values = prepared(site, holders, values, room)
        if action is ARRAY:
            column = read_array(site, holders, values, room)
            if column is None or column.rule is not look:
                return None
            fields.append(as_expected(column, detail) if detail else column)
        elif action is OPEN:
            parts = open_like(look, site, values, holders)
            if parts is None:
                return None
            found.append((holders, values))
            waiting += map(parts.__getitem__, detail)
        else:
            values = list(values)
            if kernel.types(values) != look or not (site.whole or are_kept(site, holders, values)):
                return None
            found.append((holders, taken_whole(site, holders, values, room)[0]))
    if len(found) < len(program.builds):  # a tuple was put around the sample, for added keys
        found.append((holders, [None] * len(indices)))
    return Columns(program, fields, found, indices, row_count)
