import subprocess
import sys
from collections import UserDict
from collections.abc import Generator
from itertools import count, islice

import array_api_strict
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_array_equal

from anybatch import BatchError, DTypeError, ShapeError, StructureError, batch, pack

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)

SIZE = 12
some_lengths = st.lists(st.integers(0, SIZE), max_size=40)
windows = st.integers(1, 50)


def numbered(lengths):
    """Samples whose every element is the sample's place, counted from 1."""
    return ({"x": np.full(length, place)} for place, length in enumerate(lengths, 1))


def places_in(row):
    return list(dict.fromkeys(row["x"][row["x"] > 0].tolist()))


def packed(*fields, size=4, **options):
    (row,) = pack([{"x": field} for field in fields], size, **options)
    return row["x"]


def error_from(kind, samples, size=4, **options):
    with pytest.raises(BatchError) as caught:
        list(pack(samples, size, **options))
    assert caught.type is kind
    return caught.value


def test_a_row_in_full():
    samples = [{"ids": [5, 6], "labels": [1, 2]}, {"ids": [7, 8, 9], "labels": [3, 4, 5]}]
    (row,) = pack(samples, 7, value={"labels": -100})
    assert [(key, array.tolist()) for key, array in row.items()] == [
        ("ids", [5, 6, 7, 8, 9, 0, 0]),
        ("labels", [1, 2, 3, 4, 5, -100, -100]),
        ("segment_ids", [1, 1, 2, 2, 2, 0, 0]),
        ("position_ids", [0, 1, 0, 1, 2, 0, 0]),
    ]
    assert {array.dtype for array in row.values()} == {np.dtype("int64")}


@quick
@given(some_lengths, windows, st.sampled_from([np.array, np.ndarray.tolist]))
def test_every_token_comes_out_once_with_its_sample_whole_and_aligned(lengths, window, form):
    tokens = [np.arange(length) + 100 * place for place, length in enumerate(lengths)]
    samples = [{"ids": form(ids), "pairs": form(np.stack([ids, -ids], 1) / 2)} for ids in tokens]
    found = []
    for row in pack(samples, SIZE, value={"ids": -1, "pairs": 0.25}, window=window):
        segments = row["segment_ids"].tolist()
        real = SIZE - segments.count(0)
        assert real
        assert segments == sorted(segments[:real]) + [0] * (SIZE - real)
        for segment in range(1, max(segments) + 1):
            inside = row["segment_ids"] == segment
            ids = row["ids"][inside].tolist()
            assert row["pairs"][inside].tolist() == [[i / 2, -i / 2] for i in ids]
            assert row["position_ids"][inside].tolist() == list(range(len(ids)))
            found.append(ids)
        assert row["ids"][real:].tolist() == [-1] * (SIZE - real)
        assert row["pairs"][real:].tolist() == [[0.25, 0.25]] * (SIZE - real)
        assert row["position_ids"][real:].tolist() == [0] * (SIZE - real)
    assert sorted(found) == [ids.tolist() for ids in tokens if len(ids)]


@quick
@given(st.lists(st.integers(1, SIZE), max_size=40), windows)
def test_a_row_takes_the_oldest_then_the_best_fits_from_at_most_a_window(lengths, window):
    waiting = {}

    def source():
        for place, sample in enumerate(numbered(lengths), 1):
            waiting[place] = len(sample["x"])
            assert len(waiting) <= window
            yield sample

    for row in pack(source(), SIZE, window=window):
        expected, room = [], SIZE
        while fitting := [place for place in waiting if waiting[place] <= room]:
            expected.append(max(fitting, key=waiting.get) if expected else min(fitting))
            room -= waiting.pop(expected[-1])
        assert places_in(row) == expected
    assert not waiting


@quick
@given(
    st.lists(st.integers(0, 4 * SIZE), max_size=20),
    windows,
    st.sampled_from(["truncate", "split"]),
    st.none() | st.integers(1, 4),
)
def test_long_samples_are_cut_into_segments_and_a_row_has_at_most_so_many(
    lengths, window, too_long, max_segments
):
    texts = [list(range(100 * place, 100 * place + n)) for place, n in enumerate(lengths, 1)]
    samples = [{"ids": ids, "negated": -np.array(ids, int)} for ids in texts]
    found = []
    for row in pack(samples, SIZE, window=window, too_long=too_long, max_segments=max_segments):
        assert_array_equal(row["negated"], -row["ids"])
        assert row["segment_ids"].max() <= (max_segments or SIZE)
        for segment in range(1, row["segment_ids"].max() + 1):
            inside = row["segment_ids"] == segment
            assert row["position_ids"][inside].tolist() == list(range(inside.sum()))
            found.append(row["ids"][inside].tolist())
    kept = texts if too_long == "split" else [ids[:SIZE] for ids in texts]
    assert sorted(found) == [ids[at : at + SIZE] for ids in kept for at in range(0, len(ids), SIZE)]


def test_a_row_is_filled_up_to_max_segments():
    rows = pack(numbered([1] * 7), SIZE, max_segments=3)
    assert list(map(places_in, rows)) == [[1, 2, 3], [4, 5, 6], [7]]


@pytest.mark.parametrize("max_segments", [6, 16, 24])
def test_max_segments_takes_few_more_rows_than_it_must(max_segments):
    lengths = np.random.default_rng(0).integers(1, 80, 3000)
    size = 35 * max_segments + 100  # so that the size and the cap both limit some rows
    rows = list(pack(({"x": np.ones(n)} for n in lengths), size, max_segments=max_segments))
    assert len(rows) <= 1.03 * max(lengths.sum() / size, len(lengths) / max_segments)


def test_the_last_piece_of_a_split_sample_shares_its_row_and_keeps_its_place_in_errors():
    rows = pack(numbered([6, 2]), 4, too_long="split")
    assert [row["x"].tolist() for row in rows] == [[1, 1, 1, 1], [1, 1, 2, 2]]
    samples = [{"x": [1] * 9}, {"x": np.array(["a"])}]
    assert "of samples 0-1, has" in str(error_from(DTypeError, samples, too_long="split"))


@pytest.mark.parametrize("resumable", [None, False, True])
def test_the_rows_are_a_generator_that_can_be_closed(resumable):
    rows = pack(numbered([4, 4]), 4, resumable=resumable)
    # StatefulDataLoader takes any state_dict as a reason not to skip by itself.
    assert isinstance(rows, Generator) and hasattr(rows, "state_dict") == (resumable is not False)
    next(rows)
    rows.close()
    assert list(rows) == []


def test_a_pack_that_was_not_told_whether_to_resume_has_no_state_to_give_or_take():
    rows, state = pack(numbered([4]), 4), pack([], 4, resumable=True).state_dict()
    for ask in rows.state_dict, lambda: rows.load_state_dict(state):
        with pytest.raises(BatchError, match=r"(?s)resumable=True.*resumable=False"):
            ask()
    assert len(list(rows)) == 1


def test_an_endless_stream_is_read_lazily_and_no_sample_waits_for_ever():
    lengths = (1 if place == 3 else SIZE // 2 for place in count(1))
    rows = islice(pack(numbered(lengths), SIZE, window=5), 3)
    assert list(map(places_in, rows)) == [[1, 2], [3, 4], [5, 6]]


def test_rows_are_nearly_full():
    lengths = np.random.default_rng(0).lognormal(np.log(100), 0.9, 20_000)
    lengths = lengths.round().clip(1, 1024).astype(int)
    rows = sum(1 for _ in pack(numbered(lengths), 1024))
    assert 0.99 <= lengths.sum() / (rows * 1024) <= 1


@pytest.mark.parametrize("samples", [[], [{"x": []}, {"x": np.zeros((0, 3))}]])
def test_no_elements_give_no_rows(samples):
    assert list(pack(samples, 4)) == []


def test_a_source_may_reuse_its_memory():
    def source():
        array, items = np.zeros(2, int), [0, 0]
        for number in 1, 2:
            array[:] = items[:] = [number, number]
            yield {"array": array, "items": items}

    (row,) = pack(source(), 4)
    assert row["array"].tolist() == row["items"].tolist() == [1, 1, 2, 2]


@pytest.mark.parametrize(
    "field",
    [
        np.arange(6).reshape(3, 2),
        np.arange(6, dtype=">i8").reshape(3, 2),
        np.asfortranarray(np.arange(6).reshape(3, 2)),
        np.arange(5, -1, -1).reshape(3, 2)[::-1, ::-1],
        np.broadcast_to(np.arange(6).reshape(3, 2), (3, 2)),  # read-only
        np.ma.masked_less(np.arange(6).reshape(3, 2), 0),
        memoryview(np.arange(6).reshape(3, 2)),
        array_api_strict.asarray([[0, 1], [2, 3], [4, 5]]),
        ((0, 1), (2, 3), (4, 5)),
        list(np.arange(6).reshape(3, 2)),
        [np.array([0, 1]), [np.int8(2), 3], (4, 5)],
    ],
)
def test_any_form_of_array_gives_a_fresh_plain_row(field):
    row = packed(field, size=3)
    assert_array_equal(row, np.arange(6).reshape(3, 2), strict=True)
    assert type(row) is np.ndarray
    assert row.flags.c_contiguous and row.flags.owndata and row.flags.writeable


def test_samples_may_be_any_mappings_with_their_keys_in_any_order():
    (row,) = pack([UserDict({"a": [1], 0: [2]}), {0: [4], "a": [3]}], 3, value={0: 9})
    assert (row["a"].tolist(), row[0].tolist()) == ([1, 3, 0], [2, 4, 9])


def test_added_keys_may_be_renamed_or_left_out():
    (row,) = pack([{"position_ids": [5, 6]}], 3, segments="document", positions=None)
    assert {key: array.tolist() for key, array in row.items()} == {
        "position_ids": [5, 6, 0],
        "document": [1, 1, 0],
    }
    assert list(next(pack([{"x": [1]}], 3, segments=None, positions=None))) == ["x"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (np.uint8([200]), np.int8([-1]), np.int16([200, -1, 0])),
        (np.int32([2**24 + 1]), np.float32([0.5]), np.float64([2**24 + 1, 0.5, 0])),
        (np.uint64([2**63 - 1]), np.int8([-1]), np.int64([2**63 - 1, -1, 0])),
        ([np.float32(0.5)], [np.float32(2)], np.float32([0.5, 2, 0])),
        ([True], [False], np.array([True, False, False])),
        ([2**60], [0.5], np.float64([2**60, 0.5, 0])),
        ([1j], [2], np.complex128([1j, 2, 0])),
        (np.array(["a"]), np.array(["bcd"]), np.array(["a", "bcd", ""])),
    ],
)
def test_dtypes_join_without_loss(first, second, expected):
    assert_array_equal(packed(first, second, size=3), expected, strict=True)
    assert_array_equal(packed(second, first, size=3), expected[[1, 0, 2]], strict=True)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "uint64", "float32", "complex64"])
@pytest.mark.parametrize(
    "items", [[1, 0], [300, -1], [0.5, 2], [0.1, 2], [True, False], [1j, 2], [np.int16(3), 4]]
)
def test_python_numbers_join_as_in_a_batch(dtype, items):
    fields = np.ones(2, dtype), items
    expected = batch([{"x": field} for field in fields])["x"].ravel()
    row = packed(*fields)
    assert type(row) is np.ndarray
    assert_array_equal(row, expected, strict=True)


def test_an_empty_sample_takes_no_segment_and_changes_no_dtype():
    (row,) = pack([{"x": []}, {"x": np.int8([4])}, {"x": np.zeros(0)}, {"x": np.int8([5])}], 3)
    assert_array_equal(row["x"], np.int8([4, 5, 0]), strict=True)
    assert row["segment_ids"].tolist() == [1, 2, 0]


numbers = hnp.integer_dtypes() | hnp.unsigned_integer_dtypes() | hnp.floating_dtypes()


@quick
@given(st.lists(hnp.arrays(numbers, 2, elements={"allow_nan": False}), min_size=1, max_size=3))
def test_values_survive_or_the_call_fails(fields):
    values = [value for field in fields for value in field.tolist()]
    kinds = {field.dtype.kind for field in fields}
    if "f" in kinds:
        fit = all(float(value) == value for value in values)
    else:
        fit = "i" not in kinds or max(values) < 2**63
    if fit:
        assert packed(*fields, size=len(values)).tolist() == values
    else:
        with pytest.raises(DTypeError, match="would change"):
            packed(*fields, size=len(values))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("uint8", -100), ("int64", np.nan), ("int64", 0.5), ("bool", 2), ("f4", "")],
)
@pytest.mark.parametrize("length", [3, 4], ids=["padded", "full"])
def test_a_pad_value_that_does_not_fit_is_refused(dtype, value, length):
    error = error_from(DTypeError, [{"x": np.zeros(length, dtype)}], value=value)
    assert f"'x' of sample 0 is {np.dtype(dtype)}, which can't hold the pad value" in str(error)
    assert 'value={"x": ...}' in str(error)


CYCLE = []
CYCLE += [CYCLE, CYCLE]


@pytest.mark.parametrize(
    ("field", "kind", "text"),
    [
        ([1, 2], ShapeError, "has length 2, but 'x' has 1"),
        ([], ShapeError, "has length 0, but 'x' has 1"),
        ([[1, 2]], ShapeError, "has items of shape (2,), but of () in sample 0"),
        ([[[1], [2, 3]]], ShapeError, "has items of different shapes"),
        ([2**53 + 1], DTypeError, "would change in float64"),
        ([[0.5, 2**53 + 1]], DTypeError, "would change in float64"),
        ([2**70], DTypeError, "would change in int64"),
        (["a"], StructureError, "not an array with an axis"),
        ([None], BatchError, "has masked or null cells"),
        (CYCLE, StructureError, "contains itself"),
        (np.ma.masked_equal([1], 1), BatchError, "has masked or null cells"),
        *[
            (field, StructureError, "not an array with an axis or a list of numbers")
            for field in (7, np.array(7), "a", None, {"z": [1]})
        ],
    ],
)
def test_a_bad_field_is_named_with_its_sample(field, kind, text):
    good = {"x": [1], "y": [0.5]}
    error = error_from(kind, [good, good, {"x": [1], "y": field}, good])
    assert str(error).startswith("'y' " if kind is DTypeError else "'y' of sample 2 ")
    assert text in str(error)
    assert (error.path, error.samples) == ("y", (2,))


@pytest.mark.parametrize("nest", [list, tuple])
def test_a_very_deep_nest_is_a_structure_error(nest):
    deep = 1
    for _ in range(100_000):
        deep = nest([deep])
    assert "'x' of sample 0 " in str(error_from(StructureError, [{"x": deep}]))
    assert "sample 0 must be a mapping" in str(error_from(StructureError, [deep]))


def test_a_sample_that_is_too_long_is_named_by_its_place_in_the_stream():
    error = error_from(ShapeError, numbered([4, 0, 1, 4, 4, 5]), window=2)
    assert str(error).startswith("sample 5 has length 5, more than size=4\nRaise size")
    assert error.samples == (5,)


def test_dtypes_with_nothing_in_common_are_named():
    error = error_from(DTypeError, [{"x": [1]}, {"x": np.array(["a"])}])
    assert "has no common dtype\nIts row, of samples 0-1, has <U1 and int64" in str(error)


@pytest.mark.parametrize("lacking", [0, 1])
def test_an_absent_key_is_named(lacking):
    samples = [{"x": [1], "y": [1]}]
    samples.insert(lacking, {"x": [1]})
    error = error_from(StructureError, samples)
    assert f"'y' of sample {lacking} is absent, but sample {1 - lacking} has it" in str(error)
    assert (error.path, error.samples) == ("y", (lacking,))


@pytest.mark.parametrize("sample", [[1, 2], np.arange(2), None, {}])
def test_a_sample_must_be_a_mapping_with_fields(sample):
    error = error_from(StructureError, [{"x": [1]}, sample])
    assert str(error).startswith("sample 1 must be a mapping")


def test_a_pad_value_for_no_field_is_refused():
    error = error_from(StructureError, [{"labels": [1]}], value={"label": -100})
    assert "'label' of sample 0 is absent\nvalue= names it, but the keys are ['labels']" in str(
        error
    )


@pytest.mark.parametrize("option", ["segments", "positions"])
def test_an_added_key_never_replaces_a_field(option):
    error = error_from(StructureError, [{"x": [1]}], **{option: "x"})
    assert f"is a key that pack adds\nGive {option}= another name" in str(error)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("samples", v) for v in (5, None, {"x": [1]})],
        *[("size", v) for v in (0, 4.0, True, None)],
        *[("value", v) for v in (None, [0], {"x": None})],
        *[("segments", v) for v in ("", True, "position_ids")],
        ("positions", 0),
        *[("window", v) for v in (0, None)],
        *[("too_long", v) for v in ("drop", None)],
        *[("max_segments", v) for v in (0, 2.0)],
        *[("resumable", v) for v in (1, "yes")],
        ("fingerprint", None),
    ],
)
def test_a_bad_option_is_named_at_the_call(name, value):
    with pytest.raises(BatchError, match=f"^{name} "):
        pack(**{"samples": [], "size": 4} | {name: value})


def test_packing_imports_no_framework():
    code = (
        "import sys; from anybatch import pack; list(pack([{'x': [1]}], 2));"
        "sys.exit('torch' in sys.modules or 'jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
