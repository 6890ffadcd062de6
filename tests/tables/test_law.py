"""A table gives the batch, the error and the layout that its rows give, however it holds them."""

import os
import random

import numpy as np
import pytest

import anybatch as ab
from anybatch._columns import field
from anybatch.extend import Preset
from tests.support import assert_same, is_array, library_of

pa = pytest.importorskip("pyarrow")
from tests.tables import generated  # noqa: E402

SCALE = 30 if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else 1


def plain(value):
    """Return a sample as `to_pylist` gives it."""
    if isinstance(value, np.ma.MaskedArray) and value.ndim > 1:
        return [None if row.mask.all() else plain(row) for row in value]
    if isinstance(value, dict):
        return {key: plain(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def shows_its_type(rows, kind, is_capped):
    """Tell whether rows have a value at the bottom of each part of their type.

    If `is_capped`, the items of a list that `max_length` may cut don't count.
    """
    rows = [row for row in rows if row is not None]
    if pa.types.is_struct(kind):
        return all(shows_its_type([r[one.name] for r in rows], one.type, is_capped) for one in kind)
    if pa.types.is_nested(kind):
        items = [item for row in rows if not is_capped or len(row) <= 2 for item in row]
        return shows_its_type(items, kind.value_type, is_capped)
    return bool(rows)


def outcome(collate, samples, options):
    """Return the error of a call, or its batch and all that its layout tells."""
    try:
        made, layout = collate(samples)
    except ab.BatchError as error:
        return type(error), str(error), error.path, error.samples
    arrays = {key: library_of(value) for key, value in made.items() if is_array(value)}
    paths = [p for p in "ab" if p in arrays and not isinstance(options["rules"].get(p), ab.Same)]
    tables = [(layout.shapes(path), layout.starts(path), layout.present(path)) for path in paths]
    return made, list(made), arrays, ab.unbatch(made, layout), tables


def compare(job, table, samples, collator=ab.Batcher, **more):
    """Batch rows of a table, and the same samples. Return how many batches were no errors."""
    options = job.options | more | {"return_layout": True}
    try:
        collate = collator(**options)
    except ab.BatchError:
        return 0
    count, is_capped = 0, "max_length" in repr(options["rules"])
    for indices in job.batches:
        places = np.arange(len(table))[indices].tolist()
        made = outcome(collate, table[indices], options)  # by the last batch's program, if it holds
        if shows_its_type([job.rows[p] for p in places], pa.struct(job.source.schema), is_capped):
            assert_same(made, outcome(collator(**options), [samples[p] for p in places], options))
            count += isinstance(made[0], dict)
    return count


def for_seeds(count, check):
    """Check some jobs, of which a fair share must give batches."""
    batches = 0
    for seed in range(count * SCALE):
        try:
            batches += check(generated.job(random.Random(seed)))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert batches > count * SCALE // 4


def test_an_arrow_table():
    def check(job):
        table = ab.Table(job.source)
        assert plain(list(table)) == job.rows
        return compare(job, table, table)

    for_seeds(400, check)


def test_each_target(to):
    for_seeds(40, lambda job: compare(job, table := ab.Table(job.source), table, to=to))


def test_with_an_example():
    def check(job):
        table = ab.Table(job.source)
        return compare(job, table, table, example=table[0])

    for_seeds(200, check)


def test_with_a_preset():
    class Wrapping(Preset):
        def wrap(self, field, batched):
            return batched

    for_seeds(30, lambda job: compare(job, table := ab.Table(job.source), table, Wrapping))


def test_columns_that_are_lists():
    for_seeds(100, lambda job: compare(job, ab.Table(job.source.to_pydict()), job.rows))


@pytest.mark.parametrize("holding", ["lists", "arrays"])
def test_a_table_from_samples(holding):
    def check(job):
        samples = job.rows if holding == "lists" else list(ab.Table(job.source))
        table = ab.Table.from_samples(samples)
        assert_same(list(table), samples)
        return compare(job, table, samples)

    for_seeds(200, check)


def test_lists_read_in_bulk_and_one_by_one():
    def check(job):
        options = job.options | {"return_layout": True}
        try:
            in_bulk, one_by_one = ab.Batcher(**options), ab.Batcher(**options)
        except ab.BatchError:
            return 0
        made = outcome(in_bulk, job.rows, options)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(field, "_bulk_reader", lambda types: None)
            assert_same(made, outcome(one_by_one, job.rows, options))
        return isinstance(made[0], dict)

    for_seeds(300, check)
