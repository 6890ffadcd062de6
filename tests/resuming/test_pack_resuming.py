"""`pack(resumable=True)` gives, from any state, the rest of a run that was not stopped."""

import json
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anybatch import BatchError, DTypeError, pack
from anybatch._packing import resumable
from tests.resuming.sources import SOURCES, Cursor, Dataset, Epochs, through_json

SIZE = 12


def samples_of(lengths):
    return [{"x": np.arange(n) + 100 * place} for place, n in enumerate(lengths, 1)]


def listed(rows):
    return [{key: array.tolist() for key, array in row.items()} for row in rows]


def state_after(count, samples, **options):
    rows = pack(samples, SIZE, resumable=True, **options)
    assert len(list(islice(rows, count))) == count
    return through_json(rows.state_dict())


def resumed(state, samples, size=SIZE, **options):
    rows = pack(samples, size, resumable=True, **options)
    rows.load_state_dict(state)
    return rows


SAMPLES = samples_of(np.random.default_rng(0).integers(1, SIZE, 40))
EXPECTED = listed(pack(SAMPLES, SIZE, window=5))


@given(
    st.lists(st.integers(0, 3 * SIZE) | st.integers(0, 4), max_size=25),
    st.sampled_from(SOURCES),
    st.integers(1, 6),
    st.fixed_dictionaries(
        {
            "window": st.integers(1, 10),
            "too_long": st.sampled_from(["split", "truncate"]),
            "max_segments": st.none() | st.integers(1, 3),
        }
    ),
)
def test_a_run_may_stop_anywhere_and_again_and_again(lengths, source, apart, options):
    samples = samples_of(lengths)
    expected = listed(pack(samples, SIZE, **options))
    with pytest.MonkeyPatch.context() as patch:  # so that a short run has many starts
        patch.setattr(resumable, "_SAMPLES_APART", apart)
        patch.setattr(resumable, "_SHARE_OF_TIME", float("inf"))
        whole = pack(source(samples), SIZE, resumable=True, **options)
        states = [whole.state_dict(), *(whole.state_dict() for _ in whole)]
        assert len(states) == len(expected) + 1
        for stop, state in enumerate(states):
            rest = resumed(through_json(state), source(samples), **options)
            assert listed(rest) == expected[stop:]
        assert list(resumed(whole.state_dict(), source(samples), **options)) == []

        state, found = states[0], []
        for _ in expected:
            rows = resumed(through_json(state), source(samples), **options)
            rows = resumed(rows.state_dict(), source(samples), **options)
            found.append(next(rows))
            state = rows.state_dict()
        assert listed(found) == expected


def test_a_long_run_saves_its_source_rarely_and_reads_little_again():
    samples = samples_of(np.random.default_rng(0).integers(1, SIZE, 6000))
    source = Cursor(samples)
    rows = pack(source, SIZE, window=100, resumable=True)
    with pytest.MonkeyPatch.context() as patch:  # whatever the clock says
        patch.setattr(resumable, "_SHARE_OF_TIME", float("inf"))
        for _ in range(2700):
            next(rows)
            state = rows.state_dict()
    assert source.reads > 5000 and source.saves <= 7
    assert len(json.dumps(state)) < 1000

    again = Cursor(samples)
    rest = resumed(state, again, window=100)
    assert again.reads < 1500
    assert listed(rest) == listed(rows)


def test_a_costly_state_is_saved_more_rarely(monkeypatch):
    # On this clock a sample takes a second, and a state a hundred.
    source = Cursor(samples_of([SIZE // 2] * 8000))
    monkeypatch.setattr(resumable, "perf_counter", lambda: source.reads + 100 * source.saves)
    assert sum(1 for _ in pack(source, SIZE, resumable=True)) == 4000
    assert source.saves == 3  # at 0, 1000 and 6000


@pytest.mark.parametrize("source", [list, Cursor, Dataset])
def test_a_state_may_be_loaded_twice_into_rows_that_have_ended(source):
    rows = pack(source(SAMPLES), SIZE, window=5, resumable=True)
    next(rows)
    state = rows.state_dict()
    for _ in range(3):
        assert listed(rows) == EXPECTED[1:]
        rows.load_state_dict(state)


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("read_before", [3, None], ids=["a few", "all"])
def test_a_dataset_in_its_second_pass_is_resumed(read_before, rows):
    dataset = Dataset(SAMPLES)
    list(islice(dataset, read_before))
    state = state_after(rows, dataset, window=5)
    assert listed(resumed(state, Dataset(SAMPLES), window=5)) == EXPECTED[rows:]


def test_the_states_of_an_iterable_and_of_its_iterator_both_count():
    state = state_after(3, Epochs(SAMPLES[::-1], backwards=True), window=5)
    assert listed(resumed(state, Epochs(SAMPLES[::-1]), window=5)) == EXPECTED[3:]


def test_a_state_saved_after_an_error_is_that_of_the_last_row():
    good = samples_of([SIZE, 2, 3, SIZE])
    rows = pack([*good[:2], {"x": np.array(list("abc"))}, good[3]], SIZE, resumable=True)
    next(rows)
    with pytest.raises(DTypeError):
        next(rows)
    mended = resumed(rows.state_dict(), good, fingerprint=False)
    assert listed(mended) == listed(pack(good, SIZE))[1:]


def test_errors_after_resuming_name_samples_by_their_place_in_the_whole_stream():
    samples = [*SAMPLES, {"x": np.zeros(SIZE + 1)}]
    rows = resumed(state_after(3, Cursor(samples), window=5), Cursor(samples), window=5)
    with pytest.raises(BatchError, match=r"^sample 40 has length"):
        list(rows)


@pytest.mark.parametrize(
    ("name", "value", "text"),
    [
        ("size", 13, "size was 12 and is now 13"),
        ("window", 6, "window was 1000 and is now 6"),
        ("too_long", "split", "too_long was 'error' and is now 'split'"),
        ("max_segments", 2, "max_segments was None and is now 2"),
        ("value", {"x": np.nan}, "value was '0' and is now 'x: nan'"),
        ("segments", None, "segments was 'segment_ids' and is now None"),
        ("positions", "at", "positions was 'position_ids' and is now 'at'"),
    ],
)
def test_a_state_from_other_options_is_refused(name, value, text):
    with pytest.raises(BatchError, match=f"other options\n  {text}\nPack as before"):
        resumed(state_after(1, SAMPLES), SAMPLES, **{name: value})


@pytest.mark.parametrize(
    ("change", "text"),
    [
        (lambda state: state | {"version": 3}, "version 3: upgrade anybatch"),
        (lambda state: state | {"of": "prefetch"}, "of pack: it is that of prefetch"),
        (lambda state: {k: v for k, v in state.items() if k != "waiting"}, "has no 'waiting'"),
        (lambda state: {"next_index": 3}, "of pack: it can't be {'next_index': 3}"),
        (lambda state: None, "of pack: it can't be None"),
    ],
)
def test_what_is_no_state_of_this_pack_is_refused_and_changes_nothing(change, text):
    rows = pack(SAMPLES, SIZE, window=5, resumable=True)
    with pytest.raises(BatchError, match=text):
        rows.load_state_dict(change(state_after(1, SAMPLES, window=5)))
    assert listed(rows) == EXPECTED


@pytest.mark.parametrize(
    ("samples", "text"),
    [
        (SAMPLES[:4], "differ in their number or lengths"),
        (SAMPLES[::-1], "differ in their number or lengths"),
        ([], "differ in their number or lengths"),
        ([{"x": -sample["x"]} for sample in SAMPLES], "have other contents"),
    ],
)
def test_a_state_from_other_samples_is_refused(samples, text):
    with pytest.raises(BatchError, match=f"^state is from other samples.*{text}"):
        resumed(state_after(3, SAMPLES, window=5), samples, window=5)


def test_without_a_fingerprint_only_the_lengths_must_come_back():
    state, negated = state_after(3, SAMPLES, window=5), [{"x": -one["x"]} for one in SAMPLES]
    rest = resumed(state, negated, window=5, fingerprint=False)
    assert [(-row["x"]).tolist() for row in rest] == [row["x"] for row in EXPECTED[3:]]
    with pytest.raises(BatchError, match="number or lengths"):
        resumed(state, SAMPLES[::-1], window=5, fingerprint=False)


def test_samples_that_can_be_read_only_once_are_not_rewound():
    rows = pack(iter(SAMPLES), SIZE, window=5, resumable=True)
    state = rows.state_dict()
    next(rows)
    with pytest.raises(BatchError, match="can be read only once"):
        rows.load_state_dict(state)
    assert listed(rows) == EXPECTED[1:]


@pytest.mark.parametrize("samples", [[], SAMPLES[::-1]])
def test_a_pack_that_failed_to_load_does_not_pass_for_an_empty_one(samples):
    rows = pack(samples, SIZE, window=5, resumable=True)
    with pytest.raises(BatchError, match="other samples"):
        rows.load_state_dict(state_after(3, SAMPLES, window=5))
    with pytest.raises(BatchError, match="this pack lost its place"):
        list(rows)
