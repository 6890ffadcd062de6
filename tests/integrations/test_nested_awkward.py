"""An Awkward array is a table, a column, or a field of a sample."""

import pickle

import awkward as ak
import numpy as np
import pytest

import anybatch as ab
from tests.support import assert_same, check

EVENTS = [
    {"run": 7, "jets": [{"pt": 1.5, "hits": [1, 2]}, {"pt": 2.5, "hits": []}]},
    {"run": 8, "jets": []},
    {"run": 2**60 + 1, "jets": [{"pt": 3.5, "hits": [3]}]},
]


@pytest.mark.parametrize(
    "source",
    [lambda events: events, lambda events: {"run": events.run, "jets": events.jets}],
    ids=["table", "columns"],
)
@pytest.mark.parametrize("rows", [[0, 1, 2], [2, 0], slice(1, None)], ids=str)
def test_events_are_batched_like_their_python_lists(source, rows):
    hits = ab.Concat(offsets=True, inner=ab.Concat(offsets="starts"))
    collate = ab.Batcher(rules={"jets": ab.Pad(mask=True), "jets.hits": hits})
    events = ak.Array(EVENTS)
    expected = collate([EVENTS[row] for row in np.arange(3)[rows]])
    assert_same(collate(ab.Table(source(events))[rows]), expected)
    assert_same(collate.columns(source(events[rows])), expected)
    assert_same(collate(pickle.loads(pickle.dumps(ab.Table(source(events))))[rows]), expected)


def test_a_selection_keeps_its_dtype_and_its_nulls(to):
    hits = ak.values_astype(ak.Array([[1, None, 9], [], [3]]), "int16")[::-1, :2]
    made = ab.Batcher(to=to, rules={"hits": ab.Pad(-1, mask=True)}).columns({"hits": hits})
    check(made["hits"], [[3, -1], [-1, -1], [1, -1]], to, "int16")
    check(made["hits_mask"], [[1, 0], [0, 0], [1, 0]], to, bool)


def test_a_field_of_a_sample_may_be_ragged():
    samples = [{"hits": hits} for hits in ak.Array([[[1, 2], [3]], [[4]]])]
    check(ab.batch(samples, pad=True)["hits"], [[[1, 2], [3, 0]], [[4, 0], [0, 0]]])
    made = ab.batch(samples, rules={"hits": ab.Concat(index=True, inner=ab.Pad())})
    assert_same(made, {"hits": np.array([[1, 2], [3, 0], [4, 0]]), "hits_index": np.r_[0, 0, 1]})


def test_an_array_without_fields_is_no_table():
    with pytest.raises(ab.BatchError, match="a table in memory, not this Array"):
        ab.Table(ak.Array([[1], [2, 3]]))
