"""`prefetch`: what it moves, its state, and how it ends."""

import gc
import threading
import warnings
import weakref
from collections import OrderedDict, UserDict
from collections.abc import Generator
from itertools import count, islice

import array_api_strict
import numpy as np
import pytest

import anybatch as ab
from tests.resuming.sources import SOURCES, Cursor, through_json
from tests.support import Attributed, Example, Point, check, convert, run_python

BATCHES = [{"x": np.full(2, step)} for step in range(6)]


def steps(batches):
    return [int(made["x"][0]) for made in batches]


def threads():
    return [thread for thread in threading.enumerate() if thread.name == "anybatch-prefetch"]


@pytest.fixture
def no_collector():
    """What is let go of must not wait for the garbage collector."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("source", ["numpy", "torch", "jax"])
def test_the_arrays_of_any_framework_become_the_targets(to, source):
    pytest.importorskip(source)
    values = np.arange(6, dtype="i2").reshape(3, 2)
    given = {"x": convert(values, source), "one": convert(values[0, 1], source), "n": 3}
    with warnings.catch_warnings(action="error"):
        (made,) = ab.prefetch([given], to)
    check(made["x"], values, to)
    check(made["one"], values[0, 1], to)
    assert made["n"] == 3 and type(given["x"]) is type(convert(values, source))


def test_any_layout_of_memory_is_taken_and_text_stays_numpy(to):
    values = np.arange(6).reshape(3, 2)
    read_only = np.broadcast_to(values, (3, 2))
    arrays = (values.astype(">i8"), values[::-1].copy()[::-1], np.asfortranarray(values), read_only)
    with warnings.catch_warnings(action="error"):
        ((moved, text),) = ab.prefetch([(arrays, np.array(list("abc")))], to)
    for array in moved:
        check(array, values, to)
    check(text, list("abc"))


def test_a_namespace_or_an_adapter_is_a_target():
    (made,) = ab.prefetch(BATCHES[1:2], array_api_strict)
    assert type(made["x"]) is type(array_api_strict.ones(1))
    (back,) = ab.prefetch([made], pytest.importorskip("anybatch_adapters.numpy").NumpyAdapter())
    check(back["x"], [1, 1])


class Named(dict):
    pass


class Box:
    def __init__(self, content):
        self.content = content


ab.register(Box, lambda box: {"content": box.content}, lambda fields: Box(**fields))


def test_containers_keep_their_class_and_a_layout_still_serves(to):
    x = np.ones(3, "f4")
    given = Named(a=Point(Example(x, Attributed(x, None)), UserDict(b=OrderedDict(c=Box(x)))))
    given.note = "kept"
    (made,) = ab.prefetch([given], to)
    assert (type(made), made.note, type(made["a"].y)) == (Named, "kept", UserDict)
    assert type(made["a"].y["b"]) is OrderedDict
    for array in made["a"].x.x, made["a"].x.y.x, made["a"].y["b"]["c"].content:
        check(array, x, to)
    assert given["a"].y["b"]["c"].content is x

    (pair,) = ab.prefetch([ab.batch([[1], [2, 3]], pad=True, return_layout=True)], to)
    assert ab.unbatch(*pair) == [[1], [2, 3]]


def test_a_list_of_fields_moves_and_a_list_of_samples_stays(to):
    sample = {"views": [np.ones(1, "f4")] * 2, "kept": np.ones(3), "label": 1, "name": "a"}
    (made,) = ab.prefetch([ab.batch([sample] * 3, rules={"kept": ab.Keep()})], to)
    check(made["views"][1], np.ones((3, 1), "f4"), to)
    assert made["kept"][2] is sample["kept"] and made["name"] == ["a"] * 3


def test_a_batch_that_contains_itself_is_moved():
    given = {"x": np.ones(2)}
    given["self"] = given
    (made,) = ab.prefetch([given], array_api_strict)
    assert type(made["x"]) is type(array_api_strict.ones(1))


def test_values_are_checked_before_they_are_narrowed_in_the_callers_mode():
    jax = pytest.importorskip("jax")
    for wide in np.array([1, 2**31]), np.uint64([2**32]), np.array([0.5, 1e300]):
        with pytest.raises(ab.DTypeError, match=r"(?s)^'a.b' has the value.*jax_enable_x64"):
            list(ab.prefetch([{"a": {"b": wide}}], "jax"))
        with jax.enable_x64(True):
            batches = ab.prefetch([wide], "jax")
        assert np.asarray(next(batches)).tolist() == wide.tolist()
    (made,) = ab.prefetch([(np.array([-(2**31), 2**31 - 1]), np.array([0.1, np.inf]))], "jax")
    check(made[0], [-(2**31), 2**31 - 1], "jax")
    check(made[1], [0.1, np.inf], "jax")


@pytest.mark.parametrize("mode", ["enable_grad", "no_grad", "inference_mode"])
def test_the_source_runs_in_the_callers_grad_mode(mode):
    torch = pytest.importorskip("torch")
    weight = torch.ones(2, requires_grad=True)
    with getattr(torch, mode)():
        expected = weight * 2
        batches = ab.prefetch((weight * n for n in (2,)), "torch")
    (made,) = batches
    assert made.requires_grad == expected.requires_grad == (mode == "enable_grad")
    assert made.is_inference() == expected.is_inference()


def test_what_would_be_lost_is_an_error_that_names_the_field():
    with pytest.raises(ab.BatchError, match=r"^'x' has masked"):
        list(ab.prefetch([{"x": np.ma.masked_equal([1, 2], 1)}], array_api_strict))
    torch = pytest.importorskip("torch")
    with pytest.raises(ab.BatchError, match=r"^'x' can't be moved: it requires grad"):
        list(ab.prefetch([{"x": torch.ones(2, requires_grad=True)}], "numpy"))
    with pytest.raises(ab.BatchError, match=r"^'x' can't be moved: it is a torch.sparse"):
        list(ab.prefetch([{"x": torch.ones(2).to_sparse()}], "torch"))


def test_tensors_go_to_the_device_also_from_a_per_sample_list():
    torch = pytest.importorskip("torch")
    adapter = pytest.importorskip("anybatch_adapters.torch").TorchAdapter("meta")
    kept = [{"boxes": torch.ones(n, 4), "graph": torch.eye(2).to_sparse()} for n in (1, 3)]
    (made,) = ab.prefetch([{"x": torch.ones(2), "y": np.ones(2), "targets": kept}], adapter)
    assert made["x"].is_meta and made["y"].is_meta and made["targets"][1]["boxes"].is_meta
    assert made["targets"][1]["graph"] is kept[1]["graph"] and kept[1]["boxes"].is_cpu


@pytest.mark.parametrize(
    ("name", "value"),
    [("batches", 5), ("batches", BATCHES[0]), ("to", "tourch"), ("to", None), ("size", 0)],
)
def test_a_bad_option_is_named_at_the_call(name, value):
    with pytest.raises(ab.BatchError, match=f"^{name}"):
        ab.prefetch(**{"batches": [], "to": "numpy"} | {name: value})


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("size", [1, 3])
def test_a_run_may_stop_anywhere_and_again_and_again(source, size):
    def resumed(state):
        batches = ab.prefetch(source(BATCHES), "numpy", size)
        batches.load_state_dict(through_json(state))
        return batches

    whole = ab.prefetch(source(BATCHES), "numpy", size)
    states = [whole.state_dict(), *(whole.state_dict() for _ in whole)]
    assert len(states) == 7 and whole.state_dict() == states[-1]
    for stop, state in enumerate(states):
        assert steps(resumed(state)) == list(range(stop, 6))

    state = states[0]
    for step in range(6):
        batches = resumed(resumed(state).state_dict())
        assert steps(islice(batches, 1)) == [step]
        batches.close()
        state = batches.state_dict()


@pytest.mark.parametrize("source", [list, Cursor])
def test_a_state_may_be_loaded_in_mid_run(source):
    batches = ab.prefetch(source(BATCHES), "numpy")
    next(batches)
    state = batches.state_dict()
    assert steps(islice(batches, 2)) == [1, 2]
    batches.load_state_dict(state)
    assert steps(batches) == [1, 2, 3, 4, 5]
    with pytest.raises(ab.BatchError, match="has ended: load the state into a new one"):
        batches.load_state_dict(state)


def test_a_state_that_does_not_fit_is_refused():
    first = ab.prefetch(BATCHES, "numpy")
    list(first)
    state = first.state_dict()
    for source, wrong, text in [
        (BATCHES, state | {"version": 2}, "version 2, not 1: upgrade anybatch"),
        (BATCHES, ab.pack([], 1, resumable=True).state_dict(), "of prefetch, not that of pack"),
        (BATCHES[:2], state, "lies after 6 of them, and these end after 2"),
        (Cursor(BATCHES), state, "was in nothing and is now in the iterator"),
    ]:
        with pytest.raises(ab.BatchError, match=text):
            ab.prefetch(source, "numpy").load_state_dict(wrong)


def test_a_prefetch_that_failed_to_load_does_not_pass_for_an_empty_one():
    def batches(size):
        return ab.prefetch(ab.pack([{"x": [1]}], size, resumable=True), "numpy")

    other = batches(3)
    with pytest.raises(ab.BatchError, match="size was 2 and is now 3"):
        other.load_state_dict(batches(2).state_dict())
    with pytest.raises(ab.BatchError, match="this prefetch lost its place"):
        list(other)


def test_a_source_that_cannot_give_its_state_fails_only_when_it_is_asked_for():
    class Unsaved(Cursor):
        def state_dict(self):
            raise NotImplementedError

    batches = ab.prefetch(Unsaved(BATCHES), "numpy")
    assert steps(batches) == list(range(6))
    with pytest.raises(NotImplementedError):
        batches.state_dict()


@pytest.mark.parametrize("source", [iter, Cursor])
def test_packed_batches_resume_anywhere(to, source):
    samples = [{"ids": [place] * (1 + place % 5)} for place in range(1, 20)]

    def run():
        rows = ab.pack(source(samples), 6, window=4, resumable=True)
        pairs = iter(lambda: list(islice(rows, 2)), [])
        return ab.prefetch(map(ab.Batcher(), pairs), to)

    whole = run()
    states = [whole.state_dict()]
    expected = []
    for made in whole:
        expected.append(made["ids"].tolist())
        states.append(whole.state_dict())
    seen = np.bincount(np.concatenate(expected).ravel())[1:]
    assert seen.tolist() == [len(sample["ids"]) for sample in samples]
    for stop, state in enumerate(states):
        rest = run()
        rest.load_state_dict(through_json(state))
        assert [made["ids"].tolist() for made in rest] == expected[stop:]


def endless(fails_at=None):
    for step in count():
        if step == fails_at:
            raise KeyError(step)
        yield {"x": np.full(2, step)}


@pytest.mark.parametrize("fails_at", [None, 1], ids=["endless", "with an error ahead"])
@pytest.mark.parametrize("ending", ["break", "close", "throw"])
def test_the_thread_ends_and_the_source_is_let_go_at_once(ending, fails_at, no_collector):
    class Loader:
        def __iter__(self):
            return endless(fails_at)

    before, loader = threads(), Loader()
    alive, batches = weakref.ref(loader), ab.prefetch(loader, "numpy")
    del loader
    assert isinstance(batches, Generator) and threads() == before
    next(batches)
    if ending == "break":
        del batches
    elif ending == "close":
        batches.close()
        assert list(batches) == []
    else:
        with pytest.raises(OSError):
            batches.throw(OSError())
    assert alive() is None and threads() == before


def test_an_error_comes_in_its_turn_and_leaves_the_state_of_the_last_batch():
    before, batches = threads(), ab.prefetch(endless(fails_at=2), "numpy", size=4)
    assert steps(islice(batches, 2)) == [0, 1]
    with pytest.raises(KeyError):
        next(batches)
    assert threads() == before and list(batches) == []
    rest = ab.prefetch(BATCHES, "numpy")
    rest.load_state_dict(batches.state_dict())
    assert steps(rest) == [2, 3, 4, 5]


def test_a_script_that_ends_with_prefetch_unfinished_is_silent():
    code = """
import itertools, threading, time, numpy as np, anybatch as ab
from anybatch._prefetch import read_ahead

def slow():
    while True:
        time.sleep(0.01)
        yield np.ones(2)

def stuck():
    yield np.ones(2)
    threading.Event().wait()

read_ahead._SECONDS_AT_EXIT = 0.2
running = [ab.prefetch(source, "numpy") for source in (slow(), stuck(), itertools.count())]
running.append(running)
print([np.sum(next(batches)).item() for batches in running[:3]])
unstarted = ab.prefetch(slow(), "numpy")
"""
    done = run_python(code)
    assert (done.stdout, done.stderr) == ("[2.0, 2.0, 0]\n", "")


class Mailed:
    """An array of a framework whose moves are complete only once they have been waited for."""

    def __init__(self, values):
        self.values, self.shape, self.arrived = values, values.shape, False


class MailAdapter(ab.Adapter):
    name = "mail"

    def __init__(self, fails=False):
        self.log, self.fails = [], fails

    def owns(self, cls):
        return cls is Mailed

    def to_host(self, array):
        return array.values

    def emit(self, array):
        return Mailed(array)

    def move_ahead(self, arrays):
        moved, _ = super().move_ahead(arrays)
        step = int(moved[0].values[0])
        self.log.append(("move", step, threading.current_thread().name, len(arrays)))

        def take():
            if self.fails:
                raise OSError
            self.log.append(("take", step, threading.current_thread().name))
            for array in moved:
                array.arrived = True

        return moved, take


def test_a_batch_moves_in_one_call_on_the_thread_and_is_waited_for_by_its_taker():
    def source():
        for step in range(9):
            x = np.full(2, step)
            yield {"x": x, "own": Mailed(x), "kept": [Mailed(x), x], "text": np.array(["a", "b"])}

    adapter, taker = MailAdapter(), threading.current_thread().name
    batches = ab.prefetch(source(), adapter, size=2)
    for step, made in enumerate(islice(batches, 3)):
        assert made["x"].arrived and made["own"].arrived and made["kept"][0].arrived
        assert type(made["kept"][1]) is type(made["text"]) is np.ndarray
        takes = [entry for entry in adapter.log.copy() if entry[0] == "take"]
        assert takes == [("take", n, taker) for n in range(step + 1)]
    batches.close()
    moves = [entry for entry in adapter.log if entry[0] == "move"]
    assert moves == [("move", n, "anybatch-prefetch", 3) for n in range(len(moves))]
    assert 3 <= len(moves) <= 5 and len(adapter.log) == len(moves) + 3


def test_a_batch_that_fails_to_arrive_ends_the_run_and_is_not_counted():
    before, batches = threads(), ab.prefetch(BATCHES, MailAdapter(fails=True))
    state = batches.state_dict()
    with pytest.raises(OSError):
        next(batches)
    assert threads() == before and list(batches) == [] and batches.state_dict() == state


def test_an_array_that_the_target_refuses_is_named_unless_it_was_kept():
    torch = pytest.importorskip("torch")
    from anybatch_adapters.torch import TorchAdapter

    class Picky(TorchAdapter):
        def place(self, array):
            if array.dtype == torch.float64:
                raise ab.BatchError("this device has no float64")
            return super().place(array)

    wide = torch.ones(3, dtype=torch.float64)
    with pytest.raises(ab.BatchError, match="'x' can't be moved: this device has no float64"):
        next(ab.prefetch([{"x": wide}], Picky()))
    (made,) = ab.prefetch([{"x": np.float32([1]), "kept": [wide]}], Picky())
    assert torch.equal(made["x"], torch.ones(1)) and made["kept"][0] is wide
