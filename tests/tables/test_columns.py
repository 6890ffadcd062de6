"""`Batcher.columns`. Arrow and pandas are in integrations/test_inputs.py."""

import tracemalloc

import numpy as np
import pytest

import anybatch as ab
from tests.support import assert_same, check, convert


def test_every_form_of_column(to):
    rows = [
        {
            "a": convert(np.float32([n, n]), to),
            "b": np.int8(n),
            "s": np.str_(n),
            "d": {"k": n},
            "f": np.int8(n),
        }
        for n in range(2)
    ]
    columns = {"a": convert(np.float32([[0, 0], [1, 1]]), to), "b": np.int8([0, 1])}
    columns |= {"s": np.array(["0", "1"]), "d": {"k": (0, 1)}, "f": np.int8([0, 1])}
    batcher = ab.Batcher(rules={"f": ab.Keep()}, return_layout=True)
    made, layout = batcher.columns(columns)
    assert_same(made, batcher(rows)[0])
    assert_same(ab.unbatch(made, layout), rows)


def test_a_dense_column_is_not_split_and_not_shared():
    column, batcher = np.arange(200_000, dtype="f4").reshape(-1, 1), ab.Batcher()
    tracemalloc.start()
    made = batcher.columns({"x": column})["x"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    check(made, column)
    assert not np.shares_memory(made, column) and peak < 20 * len(column)  # a view takes over 100


@pytest.mark.parametrize(
    ("columns", "text"),
    [
        ({"a": [1], "b": [1, 2]}, "'a' has 1 rows, but 'b' has 2"),
        ({"a": 5}, "not a column"),
        ({"a": "text"}, "not a column"),
        ({"a": []}, "no samples"),
        ({}, "no samples"),
        ([{"a": 1}], "takes a mapping"),
    ],
)
def test_bad_columns(columns, text):
    with pytest.raises(ab.BatchError, match=text):
        ab.Batcher().columns(columns)
