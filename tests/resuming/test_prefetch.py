"""`prefetch`: what it moves, its state, and how it ends."""

import gc
import threading
import warnings
import weakref
from collections import OrderedDict, UserDict
from itertools import count, islice

import array_api_strict
import numpy as np
import pytest

import anybatch as ab
from tests.resuming.sources import SOURCES, Cursor, Dataset, Epochs, through_json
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
    odd = values.astype(np.ulonglong), values[:1][::-1]
    with warnings.catch_warnings(action="error"):
        ((moved, text, odd),) = ab.prefetch([(arrays, np.array(list("abc")), odd)], to)
    check(odd[0], values.astype("u8"), to)
    check(odd[1], values[:1], to)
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


@pytest.mark.parametrize("elements", [2, 3, 4])
def test_arrays_in_lists_move_whatever_sizes_happen_to_agree(to, elements):
    sample = {"views": [np.ones(1, "f4")] * 2, "kept": np.ones(3, "f4"), "name": "a"}
    samples = [sample | {"joined": np.ones(n)} for n in (1, elements - 1)]
    (made,) = ab.prefetch([ab.batch(samples, rules={"kept": ab.Keep(), "joined": ab.Concat()})], to)
    check(made["views"][1], np.ones((2, 1), "f4"), to)
    check(made["kept"][1], sample["kept"], to)
    assert made["name"] == ["a"] * 2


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
        list(ab.prefetch([{"x": torch.ones(2).to_sparse()}], "numpy"))


@pytest.mark.parametrize("device", [None, "meta"])
def test_tensors_are_moved_as_they_are(device):
    torch = pytest.importorskip("torch")
    adapter = pytest.importorskip("anybatch_adapters.torch").TorchAdapter(device)
    images = torch.ones(2, 3, 4, 4).to(memory_format=torch.channels_last)
    jagged = torch.nested.nested_tensor([torch.ones(1, 2), torch.ones(3, 2)], layout=torch.jagged)
    given = {"images": images, "jagged": jagged, "kept": [{"graph": torch.eye(2).to_sparse()}]}
    (made,) = ab.prefetch([given], adapter)
    moved = made["images"], made["jagged"], made["kept"][0]["graph"]
    assert {tensor.device.type for tensor in moved} == {device or "cpu"} and images.is_cpu
    assert [tensor.layout for tensor in moved] == [torch.strided, torch.jagged, torch.sparse_coo]
    assert made["images"].stride() == images.stride()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("batches", 5),
        ("batches", BATCHES[0]),
        ("to", "tourch"),
        ("to", None),
        ("size", 0),
        ("fingerprint", None),
    ],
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
    assert len(states) == 7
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
    batches.load_state_dict(state)
    assert steps(batches) == [1, 2, 3, 4, 5]


def test_it_is_looped_over_as_a_loader_is():
    batches = ab.prefetch(BATCHES, "numpy")
    assert len(batches) == 6 and steps([next(batches)]) == [0]
    assert steps(islice(batches, 2)) == [1, 2]
    rest = iter(batches)
    assert steps(rest) == [3, 4, 5] and steps(rest) == [] and next(batches, None) is None
    assert steps(batches) == steps(batches) == list(range(6))
    for _ in range(2):  # a trainer takes `len` batches, and never sees the end
        assert steps(islice(batches, len(batches))) == list(range(6))


def test_a_pass_begins_with_its_loop_and_not_before():
    source = Epochs(BATCHES)
    batches = ab.prefetch(source, "numpy")
    for source.backwards in True, False, True:
        assert steps(batches) == sorted(range(6), reverse=source.backwards)


@pytest.mark.parametrize("source", [iter, Cursor])
def test_a_second_pass_over_what_can_be_read_only_once_is_an_error(source):
    batches = ab.prefetch(source(BATCHES), "numpy")
    assert batches and steps(batches) == list(range(6))
    with pytest.raises(TypeError, match="len"):
        len(batches)
    with pytest.raises(ab.BatchError, match="can be read only once"):
        steps(batches)


@pytest.mark.parametrize("source", [list, Dataset, Epochs])
def test_a_state_from_after_a_loop_gives_a_whole_pass(source):
    first, second = (ab.prefetch(source(BATCHES), "numpy") for _ in range(2))
    list(first)
    second.set_state(through_json(first.get_state()))
    assert steps(second) == steps(second) == list(range(6))


def state_after(taken, source, **options):
    batches = ab.prefetch(source, "numpy", **options)
    list(islice(batches, taken))
    return batches.state_dict()


def test_a_state_that_does_not_fit_is_refused():
    state, swapped = state_after(4, BATCHES), [BATCHES[1], BATCHES[0], *BATCHES[2:]]
    for source, wrong, text in [
        (BATCHES, state | {"version": 3}, "version 3: upgrade anybatch"),
        (BATCHES, ab.pack([], 1, resumable=True).state_dict(), "it is that of pack"),
        (BATCHES[:2], state, "lies after 4, and these end after 2"),
        (swapped, state, "other contents"),
        (Cursor(BATCHES[::-1]), state_after(4, Cursor(BATCHES)), "other contents"),
        (Dataset(BATCHES), state_after(4, Cursor(BATCHES)), r"was in \['iterator'\] and is now"),
        ([object()], state_after(1, [object()]), "no values on the host"),
    ]:
        with pytest.raises(ab.BatchError, match=text):
            ab.prefetch(source, "numpy").load_state_dict(wrong)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("taken", [1, 4])
def test_batches_that_change_at_random_resume_without_a_fingerprint(source, taken):
    def augmented():
        return source([made | {"noise": np.random.rand(2)} for made in BATCHES])

    state = state_after(taken, augmented())
    with pytest.raises(ab.BatchError, match="fingerprint=False"):
        ab.prefetch(augmented(), "numpy").load_state_dict(state)
    batches = ab.prefetch(augmented(), "numpy", fingerprint=False)
    batches.load_state_dict(state)
    assert steps(batches) == list(range(taken, 6))


def test_the_fingerprint_of_stored_states_stays_the_same_and_sees_large_arrays():
    def fingerprint(made):
        return state_after(1, [made])["fingerprint"]

    rows = np.arange(1024 * 129, dtype="<i8").reshape(1024, 129)
    rows[:, 0] = 0  # as where each text starts with one token
    made = {"rows": rows, "names": ["a", "b"], "text": np.array(["c", None]), "n": 1.5}
    assert fingerprint(made) == fingerprint(dict(reversed(made.items()))) == 2847561566
    assert fingerprint(made | {"rows": np.asfortranarray(rows)}) == fingerprint(made)
    for key, other in ("rows", rows[::-1]), ("names", ["b", "a"]), ("text", np.array(["d", None])):
        assert fingerprint(made | {key: other}) != fingerprint(made)


def test_a_pack_that_was_not_told_whether_to_resume_runs_but_gives_no_state():
    batches = ab.prefetch(ab.pack([{"x": [1]}], 2), "numpy")
    assert steps(batches) == [1]
    with pytest.raises(ab.BatchError, match="resumable=True"):
        batches.state_dict()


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
@pytest.mark.parametrize("ending", ["break", "close"])
def test_the_thread_ends_and_the_pass_is_let_go_at_once(ending, fails_at, no_collector):
    class Loader:
        def __iter__(self):
            passes.add(running := endless(fails_at))
            return running

    before, passes = threads(), weakref.WeakSet()
    batches = ab.prefetch(Loader(), "numpy")
    assert threads() == before
    for _ in batches:
        assert len(passes) == 1
        break
    if ending == "break":
        del batches
    else:
        batches.close()
        with pytest.raises(ab.BatchError, match="is closed"):
            next(batches)
    assert not passes and threads() == before


def test_an_error_comes_in_its_turn_and_leaves_the_state_of_the_last_batch():
    before, batches = threads(), ab.prefetch(endless(fails_at=2), "numpy", size=4)
    assert steps(islice(batches, 2)) == [0, 1]
    with pytest.raises(KeyError):
        next(batches)
    assert threads() == before
    with pytest.raises(ab.BatchError, match="has stopped at an error"):
        list(batches)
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
        assert made["kept"][1].arrived and type(made["text"]) is np.ndarray
        takes = [entry for entry in adapter.log.copy() if entry[0] == "take"]
        assert takes == [("take", n, taker) for n in range(step + 1)]
    batches.close()
    moves = [entry for entry in adapter.log if entry[0] == "move"]
    assert moves == [("move", n, "anybatch-prefetch", 4) for n in range(len(moves))]
    assert 3 <= len(moves) <= 5 and len(adapter.log) == len(moves) + 3


def test_a_batch_that_fails_to_arrive_ends_the_run_and_is_not_counted():
    before, batches = threads(), ab.prefetch(BATCHES, MailAdapter(fails=True))
    state = batches.state_dict()
    with pytest.raises(OSError):
        next(batches)
    assert threads() == before and batches.state_dict() == state
