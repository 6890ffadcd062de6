"""Samples that are more than host memory: how many operations, reads and compilations they take.

A tensor that requires grad and a JAX array on a second CPU take the route of arrays on a GPU.
"""

from collections import Counter
from itertools import product

import array_api_compat
import array_api_strict
import numpy as np
import pytest
from hypothesis import given, settings

import anybatch as ab
from anybatch._fill import api, checks
from tests import strategies as random
from tests.support import assert_same, convert, host
from tests.test_properties import fields, samples_of

torch = pytest.importorskip("torch")
TorchDispatchMode = pytest.importorskip("torch.utils._python_dispatch").TorchDispatchMode

READ = "_local_scalar_dense"  # how torch gets a value from a device


class Operations(TorchDispatchMode):
    """Counts what would be a launch on a device, and the bytes that those launches write."""

    def __init__(self):
        super().__init__()
        self.counts, self.bytes = Counter(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if not function.is_view:
            self.counts[function.overloadpacket.__name__] += 1
            self.bytes += getattr(result, "nbytes", 0)
        return result


def numbered(shape, n, dtype="f4"):
    return (np.arange(np.prod(shape)).reshape(shape) % 50 + n % 50).astype(dtype)


def ragged(n):
    return numbered((1 + n % 7, 3), n)


def ragged_twice(n):
    return numbered((1 + n % 7, 2 + n % 3), n)


def of_mixed_dtypes(n):
    return numbered((4, 3), n, ["f2", "f4", "f8"][n % 3])


# Each has the value of sample `n`, and the rule.
CASES = {
    "stack": (lambda n: numbered((4, 3), n), ab.Stack()),
    "stack and cast": (lambda n: numbered((4, 3), n), ab.Stack(dtype="f8")),
    "scalars": (lambda n: numbered((), n), ab.Stack()),
    "right": (ragged, ab.Pad(-1, mask=True, lengths=True)),
    "left": (ragged, ab.Pad(axes=0, size=9, side="left", dtype="f8")),
    "center": (lambda n: ragged(n).T.copy(), ab.Pad(side="center")),
    "truncated": (ragged, ab.Pad(axes=0, size=4, truncate="left")),
    "a pad value of a wider dtype": (ragged, ab.Pad(0.1, dtype="f8")),
    "reflected": (ragged, ab.Pad(mode="reflect")),
    "two axes": (ragged_twice, ab.Pad(7, side="center")),
    "lists of arrays": (lambda n: [numbered((k + 1,), n) for k in range(1 + n % 3)], ab.Pad()),
    "empty lists": (lambda n: ragged(n) if n % 3 else [], ab.Pad(axes=0)),
    "gaps": (lambda n: ragged(n) if n % 3 else None, ab.Pad()),
    "mixed dtypes": (of_mixed_dtypes, ab.Stack()),
    "concat": (ragged, ab.Concat(index=True, multiple_of=64, value=5)),
    "concat of mixed dtypes": (of_mixed_dtypes, ab.Concat(1, multiple_of=64)),
}
PLAIN_STACKS = ("stack", "stack and cast", "scalars")
JOINED = (*PLAIN_STACKS, "right", "left", "center", "truncated", "empty lists", "gaps", "concat")


def case(name, count, transform, first=0):
    value, rule = CASES[name]
    values = [value(n) for n in range(first, first + count)]
    return samples_of(values, transform), {"rules": {"x": rule}, "missing": "fill", "rows": 64}


def in_a_graph(array):
    return torch.tensor(array, requires_grad=True)


@pytest.mark.parametrize("name", JOINED)
def test_the_operations_do_not_grow_with_the_samples(name):
    counts = []
    for count in (9, 60):
        samples, options = case(name, count, in_a_graph)
        with Operations() as operations:
            made = ab.batch(samples, **options)
        assert_same(made, ab.batch(case(name, count, np.asarray)[0], **options))
        counts.append(operations.counts)
    assert counts[0] == counts[1] and counts[1].total() <= 12 and READ not in counts[1]


@pytest.mark.parametrize("route", ["the usual", "each alone"])
@pytest.mark.parametrize("name", CASES)
def test_each_element_gets_the_gradients_of_its_places(name, route, monkeypatch):
    if route == "each alone":
        monkeypatch.setattr(api, "can_join", lambda *_: False)
    leaves = []
    samples, options = case(name, 6, lambda a: leaves.append(in_a_graph(a)) or leaves[-1])
    made = ab.batch(samples, **options)["x"]
    weights = numbered(made.shape, 1)
    (made * torch.from_numpy(weights)).sum().backward()

    # The host fill tells where each element goes, when it is given their numbers from 100.
    ends = np.cumsum([100, *(leaf.numel() for leaf in leaves)])
    numbers = iter(map(np.arange, ends[:-1], ends[1:]))
    places = case(name, 6, lambda a: next(numbers).reshape(a.shape).astype("f8"))[0]
    places = ab.batch(places, **options)["x"].clip(0).astype(int)
    expected = np.bincount(places.ravel(), weights.ravel(), ends[-1])[100:]
    assert np.concatenate([host(leaf.grad).ravel() for leaf in leaves]).tolist() == [*expected]


@pytest.mark.parametrize(
    ("shape", "operations", "copies"),
    [
        (lambda n: (3, 200, 200), {"stack": 1}, 1),
        (lambda n: (500 + n, 256), {"cat": 2}, 2),
        (lambda n: (2, 50_000 + n), {"cat": 2, "clone": 1, "_unsafe_view": 1}, 4),
    ],
    ids=["equal", "first axis", "last axis"],
)
def test_the_operations_and_the_bytes_of_large_samples(shape, operations, copies):
    samples = [torch.ones(shape(n), requires_grad=True) for n in range(8)]
    with Operations() as seen:
        made = ab.batch(samples, pad=True)
    assert seen.counts == operations and seen.bytes == copies * made.nbytes


@pytest.mark.parametrize("name", CASES)
def test_a_batch_is_no_view_and_so_may_change_in_place(name):
    samples, options = case(name, 6, in_a_graph)
    with torch.no_grad():
        frozen = ab.batch(samples, **options)["x"]
    frozen += torch.ones((), requires_grad=True)
    assert frozen.requires_grad and frozen.is_contiguous()
    assert not ab.batch(samples, **options)["x"].detach_().requires_grad


@pytest.mark.parametrize("name", ["right", "center", "two axes"])
def test_a_batch_is_c_contiguous_in_a_library_that_keeps_layouts(name):
    device = array_api_strict.Device("device1")
    samples, options = case(name, 6, lambda a: array_api_strict.asarray(a, device=device))
    assert np.from_dlpack(ab.batch(samples, **options)["x"]).flags.c_contiguous


@pytest.mark.parametrize("axis", [0, 1])
def test_padding_under_vmap(axis):
    def padded(x):
        return ab.batch([x, x.narrow(axis, 0, 1)], pad=True)

    values = torch.arange(12.0).reshape(2, 2, 3)
    assert torch.equal(torch.func.vmap(padded)(values), torch.stack([*map(padded, values)]))


def test_samples_that_differ_on_two_axes():
    arrays = [numbered((3, 100 + n, 100 - n), n) for n in range(4)]
    samples = list(map(in_a_graph, arrays))
    with Operations() as seen:
        made = ab.batch(samples, pad=True)
    assert set(seen.counts) == {"cat", "stack"}
    assert_same(made, ab.batch(arrays, pad=True))


@settings(max_examples=settings.default.max_examples // 2)
@given(field=fields(random.STANDARD))
def test_fitting_each_array_equals_the_host_fill(field):
    values, options = field
    xp, device = array_api_strict, array_api_strict.Device("device1")
    samples = samples_of(values, lambda a: xp.asarray(convert(a, "numpy"), device=device))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "can_join", lambda *_: False)
        made = ab.batch(samples, **options)
    assert_same(made, ab.batch(samples_of(values, np.asarray), **options))


def test_arrays_from_the_host_join_the_residents():
    masked = np.ma.masked_equal(np.float32([4, 5, 6]), 5)
    samples = [in_a_graph(np.float32([1])), masked, [7, 8]]
    made, _ = ab.batch(samples, rules={"": ab.Pad(-1, mask=True)})
    assert made.tolist() == [[1, -1, -1], [4, -1, 6], [7, 8, -1]]
    nothing = [torch.ones(2, 0, requires_grad=True), np.ones((3, 0), "f4")]
    assert ab.batch(nothing, rules={"": ab.Concat()}).shape == (5, 0)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_a_dtype_that_torch_cannot_gather_is_padded_by_any_mode(mode):
    values = np.float32([1, 2, 3])
    rule = ab.Pad(size=8, side="center", mode=mode, dtype="u2")
    made = ab.batch([in_a_graph(values)], rules={"": rule})
    assert_same(made, np.pad(values, (2, 3), mode).astype("u2")[None])


def test_a_check_reads_the_device_once_and_still_names_the_samples():
    samples = [in_a_graph(ragged(n)) for n in range(40)]
    batcher = ab.Batcher(rules={"": ab.Pad(axes=0, max_size=7, truncate="right", dtype="i1")})
    with Operations() as operations:
        batcher(samples)
    assert operations.counts[READ] == 1 and operations.counts.total() < 20

    beyond_the_cut = in_a_graph(np.float32([[1] * 3] * 7 + [[300] * 3]))
    assert batcher([*samples, beyond_the_cut])[-1].tolist() == [[1] * 3] * 7
    samples[5], samples[31] = samples[5] + 0.5, samples[31] + 200
    with pytest.raises(ab.DTypeError) as caught:
        batcher(samples)
    assert caught.value.samples == (5, 31)


@pytest.mark.parametrize("wrong", range(5))
def test_a_check_in_several_runs_misses_no_sample(wrong, monkeypatch):
    monkeypatch.setattr(checks, "_RUN", 4)
    samples = [in_a_graph(np.float32([1, 300 if n == wrong else 2])) for n in range(5)]
    with pytest.raises(ab.DTypeError) as caught:
        ab.batch(samples, rules={"": ab.Stack(dtype="u1")})
    assert caught.value.samples == (wrong,)


@pytest.fixture(scope="module")
def all_compilations():
    jax, seen = pytest.importorskip("jax"), []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda x: x + 1)(0)
    assert seen
    array_api_compat.array_namespace(on_a_second_cpu(0))  # which compiles once, in any process
    return seen


@pytest.fixture
def compilations(all_compilations):
    """A list that grows with each of JAX's compilations."""
    all_compilations.clear()
    return all_compilations


def on_a_second_cpu(array):
    import jax

    return jax.device_put(array, jax.devices("cpu")[1])


@pytest.mark.parametrize("name", [name for name in CASES if name not in PLAIN_STACKS])
def test_jax_compiles_for_no_length(name, compilations):
    for count in (5, 6, 11):
        samples, options = case(name, count, on_a_second_cpu, first=count)
        made = ab.batch(samples, **options)
        assert not compilations
        assert {array.device for array in made.values()} == {on_a_second_cpu(0).device}
        arrays = case(name, count, lambda a: np.asarray(on_a_second_cpu(a)), first=count)[0]
        assert_same(made, ab.batch(arrays, to="jax", **options))


@pytest.mark.parametrize(
    "rule", [ab.Pad(size=40, dtype="i1"), ab.Concat(shift="", size=99)], ids=["checked", "shifted"]
)
def test_jax_compiles_for_no_length_that_all_samples_share(rule, compilations):
    for length in (21, 22):
        arrays = [np.arange(length, dtype="i4")] * 2
        made = ab.batch(map(on_a_second_cpu, arrays), rules={"": rule})
        assert_same(made, ab.batch(arrays, to="jax", rules={"": rule}))
    assert not compilations
    with pytest.raises(ab.DTypeError, match="300"):
        ab.batch([on_a_second_cpu(np.int32([300]))], rules={"": ab.Pad(dtype="i1")})


@pytest.mark.parametrize("pad", [False, True])
def test_jax_stacks_samples_of_one_shape_on_their_device(pad, monkeypatch):
    adapter = pytest.importorskip("anybatch_adapters.jax").JaxAdapter
    monkeypatch.setattr(adapter, "fetch", lambda *_: pytest.fail("they went to the host"))
    made = ab.batch([on_a_second_cpu(np.int32([n, 1])) for n in (2, 3)], pad=pad)
    assert (made.device, made.tolist()) == (on_a_second_cpu(0).device, [[2, 1], [3, 1]])


def test_jax_compiles_for_no_length_of_a_kept_array(compilations):
    for length in (301, 302):
        samples = [{"x": on_a_second_cpu(np.arange(length, dtype="int32"))}]
        (made,) = ab.batch(samples, rules={"x": ab.Keep(convert=True)})["x"]
        assert made.device == samples[0]["x"].device
        assert np.asarray(made).tolist() == list(range(length))
    assert not compilations


@pytest.mark.parametrize("options", [{}, {"pad": True}, {"rows": 8}], ids=str)
def test_a_column_of_a_table_is_gathered_by_one_operation(options):
    values, rows = numbered((50, 3), 0), [7, 2, 7, 49]
    column = in_a_graph(values)
    with Operations() as operations:
        made = ab.batch(ab.Table({"x": column})[rows], **options)["x"]
    assert operations.counts == {"index_select": 1} | ({"cat": 1} if "rows" in options else {})
    assert_same(made[:4], values[rows])
    made.sum().backward()
    assert column.grad[:, 0].tolist() == np.bincount(rows).tolist()


def on_a_strict_device(array):
    return array_api_strict.asarray(array, device=array_api_strict.Device("device1"))


@pytest.mark.parametrize(
    ("move", "to"),
    [(in_a_graph, None), *product([on_a_strict_device, on_a_second_cpu], [None, "numpy"])],
)
def test_a_column_of_a_table_gives_the_batch_of_its_rows(move, to):
    table, rows = ab.Table({"x": move(numbered((9, 4, 3), 0))}), [7, 2, 7]
    inner = ab.Concat(offsets=True, inner=ab.Pad(size=5))
    for rule in [*(rule for _, rule in CASES.values()), ab.Stack(dtype="i1"), ab.Keep(), inner]:
        collate = ab.Batcher(to=to, rules={"x": rule}, rows=4)
        made, expected = collate(table[rows]), collate([table[row] for row in rows])
        assert_same(made, expected)
        assert type(made["x"]) is type(expected["x"])
        assert getattr(made["x"], "device", None) == getattr(expected["x"], "device", None)
