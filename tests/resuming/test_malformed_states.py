"""A state of the wrong form is refused, and the iterator goes on as if nothing had been loaded."""

import copy

import pytest

import anybatch as ab
from tests.resuming.sources import Cursor, through_json

SAMPLES = [{"x": [n] * (n % 3 + 1)} for n in range(12)]
MAKERS = {
    "pack": lambda source: ab.pack(source, 4, window=3, resumable=True),
    "prefetch": lambda source: ab.prefetch(source, "numpy"),
}
REMOVED = object()


def listed(items):
    return [list(item["x"]) for item in items]


def paths_in(state, above=()):
    """Yield the keys that lead to each entry, but not into the source's own state."""
    for key, value in state.items():
        yield (*above, key)
        if isinstance(value, dict) and key not in ("states", "options"):
            yield from paths_in(value, (*above, key))


def changed(state, path, value):
    state = holder = copy.deepcopy(state)
    for key in path[:-1]:
        holder = holder[key]
    if value is REMOVED:
        del holder[path[-1]]
    else:
        holder[path[-1]] = value
    return state


@pytest.mark.parametrize("source", [list, Cursor])
@pytest.mark.parametrize("maker", MAKERS)
def test_each_entry_of_a_state_is_checked(maker, source):
    first, second = (MAKERS[maker](source(SAMPLES)) for _ in range(2))
    taken = [next(first), next(first)]
    state = through_json(first.state_dict())
    for path in paths_in(state):
        for wrong in (REMOVED, None, "3", "zz", "", -1, 1.5, [2]):
            with pytest.raises(ab.BatchError, match="state"):
                second.load_state_dict(changed(state, path, wrong))
    assert listed(second) == listed([*taken, *first])


def test_the_error_names_the_entry():
    batches = ab.prefetch([], "numpy")
    state = changed(batches.state_dict(), ("bookmark", "position"), "3")
    with pytest.raises(ab.BatchError, match=r"state\['bookmark'\]\['position'\] can't be '3'"):
        batches.load_state_dict(state)


def test_the_segments_of_a_state_cannot_end_before_they_start():
    rows = MAKERS["pack"](SAMPLES)
    with pytest.raises(ab.BatchError, match="segments from 5 to 0"):
        rows.load_state_dict(changed(rows.state_dict(), ("start", "segment"), 5))
