"""A table gives the batch, the error and the layout that its rows give."""

import os
import random

import numpy as np
import pytest

import anybatch as ab
from tests.support import assert_same, is_array

pa = pytest.importorskip("pyarrow")
from tests.tables import generated  # noqa: E402

SEEDS = 20_000 if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else 600


def plain(value):
    """Return a sample as `to_pylist` gives it."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "M":
        return plain(value.tolist())
    if isinstance(value, np.ma.MaskedArray) and value.ndim > 1:
        return [None if row.mask.all() else plain(row) for row in value]
    if isinstance(value, dict):
        return {key: plain(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def shows_its_type(rows, kind):
    """Tell whether rows have a value at the bottom of each part of their type."""
    rows = [row for row in rows if row is not None]
    if pa.types.is_struct(kind):
        return all(shows_its_type([row[one.name] for row in rows], one.type) for one in kind)
    if pa.types.is_nested(kind):
        return shows_its_type([item for row in rows for item in row], kind.value_type)
    return bool(rows)


def outcome(collate, samples):
    try:
        made, layout = collate(samples)
    except ab.BatchError as error:
        return type(error), str(error), error.path, error.samples
    paths = [key for key, value in made.items() if key in "ab" and is_array(value)]
    paths = [path for path in paths if not isinstance(collate._options.rules.get(path), ab.Same)]
    tables = [(layout.shapes(path), layout.starts(path), layout.present(path)) for path in paths]
    return made, list(made), ab.unbatch(made, layout), tables


def cut_to_what_shows(rows, options):
    """Return rows without the items that `max_length` may cut, which then show no type."""
    is_capped = "max_length" in repr(options["rules"])

    def cut(value):
        if isinstance(value, dict):
            return {key: cut(child) for key, child in value.items()}
        return (
            list(map(cut, value))
            if isinstance(value, list) and len(value) <= 2
            else ([] if isinstance(value, list) else value)
        )

    return list(map(cut, rows)) if is_capped else rows


def check(seed):
    source, batches, options = generated.job(random.Random(seed))
    table, expected = ab.Table(source), source.to_pylist()
    assert plain(list(table)) == expected
    try:
        collate = ab.Batcher(return_layout=True, **options)
    except ab.BatchError:
        return 0
    compared = 0
    for indices in batches:
        places = np.arange(len(table))[indices].tolist()
        made = outcome(collate, table[indices])  # by the last batch's program, if that holds
        rows = cut_to_what_shows([expected[place] for place in places], options)
        if shows_its_type(rows, pa.struct(source.schema)):
            fresh = ab.Batcher(return_layout=True, **options)
            assert_same(made, outcome(fresh, [table[place] for place in places]))
            compared += isinstance(made[0], dict)
    return compared


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS // 4))
def test_the_law(first):
    batches = 0
    for seed in range(first, first + SEEDS // 4):
        try:
            batches += check(seed)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert batches > SEEDS // 8  # and not only errors
