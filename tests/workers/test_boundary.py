"""All that leaves a worker arrives as it was, or is an error that names its field."""

import io
import multiprocessing
import pickle
import sys
import threading
import types
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import anybatch as ab
from anybatch_adapters.numpy import NumpyAdapter
from tests.support import Example, assert_same, host, loader
from tests.workers.routes import take_route

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
KEEP = {"x": ab.Keep()}
LARGE = 1 << 18


class Tagged(torch.Tensor):
    pass


class Measured(np.ndarray):
    pass


class Slotted(np.ndarray):
    __slots__ = ("unit",)


class TwoPartError(Exception):
    def __init__(self, what, where):
        super().__init__(f"{what} at {where}")


def with_unit(array, unit):
    array.unit = unit
    return array


def in_an_object(value):
    return types.SimpleNamespace(inner=value)


def in_an_object_array(value):
    array = np.empty(1, object)
    array[0] = value
    return array


# How a value gets into a batch: the sample's field, its rule, and how to find the value again.
WAYS = {
    "kept": (lambda value: value, ab.Keep(), lambda made: made[0]),
    "in a dataclass": (lambda value: Example(value, 1), ab.Keep(), lambda made: made[0].x),
    "in an object": (in_an_object, ab.Keep(), lambda made: made[0].inner),
    "in an object array": (in_an_object_array, ab.Stack(), lambda made: made[0, 0]),
    "as an attribute": (
        lambda value: with_unit(torch.ones(1), value),
        ab.Keep(),
        lambda made: made[0].unit,
    ),
    "from a function": (in_an_object, lambda values: values[0].inner, lambda made: made),
}


def through_a_worker(values, way):
    put, rule, find = WAYS[way]
    sample = {f"v{index}": put(value) for index, value in enumerate(values)}
    (made,) = loader([sample], ab.Batcher(rules={"*": rule}))
    return [find(field) for field in made.values()]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("size", [2, LARGE])
def test_lazy_signs_arrive(way, size):
    conjugate = torch.full((size,), 1j).conj()
    values = [conjugate, conjugate.as_subclass(Tagged), torch.nn.Parameter(conjugate)]
    sparse = torch.sparse_coo_tensor([[0, 1]], conjugate[:2], (2,), check_invariants=True)
    *made, negative, from_sparse = through_a_worker([*values, conjugate.imag, sparse], way)
    assert [type(one) for one in made] == [type(one) for one in values]
    assert [one.requires_grad for one in made] == [False, False, True]
    assert all((host(one) == -1j).all() for one in [*made, from_sparse.to_dense()])
    assert (host(negative) == -1).all()


@pytest.mark.parametrize("way", ["kept", "in an object", "from a function"])
@pytest.mark.parametrize("size", [6, 6 * LARGE])
def test_subclasses_and_attributes_arrive(way, size):
    numbers = np.arange(size, dtype="f4").reshape(2, -1)[:, 1:]
    tensor = torch.from_numpy(numbers)
    arrays = [tensor, tensor.as_subclass(Tagged), torch.nn.Parameter(tensor)]
    arrays += [numbers.view(Measured), numbers.view(Slotted)]
    made = through_a_worker([with_unit(array, "km") for array in arrays], way)
    assert [(type(one), one.unit) for one in made] == [(type(one), "km") for one in arrays]
    for one in made:
        assert_same(host(one), numbers)


@pytest.mark.filterwarnings("ignore:.*(quantize|TypedStorage|nested)")
def test_unusual_arrays_arrive(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(LARGE))
    values = [
        np.load(tmp_path / "a.npy", mmap_mode="r"),
        np.ma.array([1, 2], mask=[True, False], fill_value=9),
        torch.quantize_per_tensor(torch.tensor([0.5, 2.0]), 0.5, 3, torch.quint8),
        torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
        torch.empty(3, device="meta"),
        *(torch.ones(2).to(dtype) for dtype in (torch.uint16, torch.bfloat16, torch.float8_e5m2)),
    ]
    mapped, masked, quantized, nested, meta, *narrow = through_a_worker(values, "in an object")
    assert_same(mapped, np.arange(LARGE))
    assert (masked.tolist(), masked.fill_value) == ([None, 2], 9)
    assert quantized.dequantize().tolist() == [0.5, 2.0]
    assert [len(part) for part in nested.unbind()] == [1, 2]
    assert meta.is_meta and meta.shape == (3,)
    assert_same(narrow, values[-3:])


@pytest.mark.parametrize("way", ["kept", "in an object", "from a function"])
@pytest.mark.parametrize(
    "value",
    [
        with_unit(torch.ones(1), lambda: 0),
        with_unit(torch.ones(1).as_subclass(Tagged), lambda: 0),
        with_unit(np.ones(1).view(Measured), lambda: 0),
        TwoPartError("pickles, but doesn't", "unpickle"),
    ],
    ids=["tensor", "tensor subclass", "ndarray subclass", "no unpickling"],
)
def test_what_would_not_arrive_is_an_error(way, value):
    with pytest.raises(ab.BatchError, match="'v0' can't leave the worker"):
        through_a_worker([value], way)


@pytest.mark.parametrize("array", [torch.ones(1), np.ones(1).view(Measured)], ids=["torch", "np"])
def test_an_array_that_refers_to_itself_never_loses_its_attributes(array):
    owner = in_an_object(array)
    array.unit = owner
    (made,) = through_a_worker([owner], "kept")
    assert made.inner.unit is made
    with pytest.raises(ab.BatchError, match=r"'v0' can't leave the worker.*refers to itself"):
        through_a_worker([array], "kept")


class PicklesOnce:
    def __reduce__(self):
        return threading.Lock, ()


def test_a_copy_that_would_not_arrive_is_an_error():
    assert not through_a_worker([PicklesOnce()], "kept")[0].locked()
    with pytest.raises(ab.BatchError, match="'v0' can't leave the worker"):
        through_a_worker([(PicklesOnce(), torch.ones(1))], "kept")


def test_what_crosses_processes_its_own_way_arrives():
    near, far = multiprocessing.Pipe()
    storage = torch.tensor([1, 2], dtype=torch.uint8).untyped_storage()
    with near, far:
        (made,) = loader([{"x": (far, storage)}], ab.Batcher(rules=KEEP))
        with made["x"][0][0] as pipe:
            pipe.send(5)
        assert near.recv() == 5 and made["x"][0][1].tolist() == [1, 2]


class Built:
    def __init__(self, x):
        self.x, self.describe = x, lambda: x


def test_a_container_that_would_not_arrive_is_an_error():
    def collate(samples):
        ab.register(Built, lambda built: {"x": built.x}, lambda children: Built(**children))
        return ab.batch(samples)

    with pytest.raises(ab.BatchError, match="'built' can't leave the worker"):
        list(loader([{"built": Built(1)}], collate))


def test_a_target_that_would_not_arrive_is_an_error():
    class Local(NumpyAdapter):
        pass

    with pytest.raises(ab.BatchError, match="to: Local can't leave the worker"):
        list(loader([1], ab.Batcher(to=Local())))


def fail_with(kind):
    class LocalError(Exception):
        pass

    def rule(values):
        raise {"local": LocalError("x"), "two": TwoPartError(1, 2), "plain": OSError("x")}[kind]

    return ab.Batcher(rules={"x": rule})([{"x": 1}])


@pytest.mark.parametrize("kind", ["local", "two", "plain"])
def test_an_error_arrives_or_is_told_of(kind):
    expected = OSError if kind == "plain" else ab.BatchError
    with pytest.raises(expected, match="'x'"):
        list(loader([1], lambda samples: fail_with(kind)))


def test_an_error_from_a_samples_own_method_is_told_of():
    class LocalError(Exception):
        pass

    class Failing(dict):
        def keys(self):
            raise LocalError("no keys today")

    with pytest.raises(ab.BatchError, match="no keys today"):
        list(loader([Failing()], ab.Batcher()))


def cap_memory(worker_id):
    """Leave a worker less room than 64 copies of 8 MiB take."""
    import psutil

    if sys.platform == "linux":
        process = psutil.Process()
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + (448 << 20),) * 2)


@pytest.mark.parametrize(
    "share",
    [
        lambda table: table,
        lambda table: table.detach(),
        lambda table: table.numpy(),
        lambda table: table.as_subclass(Tagged),
    ],
    ids=["one tensor", "views", "NumPy", "subclass"],
)
@pytest.mark.parametrize("put", [lambda value: {"inner": value}, in_an_object])
def test_what_the_samples_share_is_sent_once(share, put):
    table = torch.arange(2 << 20, dtype=torch.float32)
    samples = [{"x": put(share(table))} for _ in range(64)]
    (made,) = loader(samples, ab.Batcher(rules=KEEP), worker_init_fn=cap_memory)
    arrays = [host(one["inner"] if type(one) is dict else one.inner) for one in made["x"]]
    assert len(arrays) == 64 and len({array.ctypes.data for array in arrays}) == 1
    assert_same(arrays[-1], np.arange(2 << 20, dtype="f4"))


@pytest.mark.parametrize("way", ["kept", "from a function"])
def test_a_broadcast_array_is_sent_once(way):
    values = [torch.arange(3).expand(10**12, 3), np.broadcast_to(np.arange(3), (10**12, 3))]
    for made in through_a_worker(values, way):
        assert made.shape == (10**12, 3) and made[-1].tolist() == [0, 1, 2]


@pytest.mark.parametrize("way", ["in an object", "from a function"])
@pytest.mark.parametrize("side", [3, 200])
def test_strides_arrive_as_each_library_sends_them(way, side):
    numbers = np.arange(2 * side * side, dtype="f4").reshape(1, side, side, 2)
    channels_last = torch.from_numpy(numbers).permute(0, 3, 1, 2)
    values = [channels_last, channels_last.bfloat16(), numbers.T, channels_last.numpy()]
    tensor, narrow, fortran, permuted = made = through_a_worker(values, way)
    assert_same(made, values)
    assert tensor.stride()[1:] == narrow.stride()[1:] == channels_last.stride()[1:]
    assert fortran.flags.f_contiguous and permuted.flags.c_contiguous


def test_a_tensors_windows_are_not_spread_out():
    batcher = ab.Batcher(rules={"x": lambda _: torch.arange(40_000).unfold(0, 20_000, 1)})
    (made,) = loader([{"x": 1}], batcher, worker_init_fn=cap_memory)
    assert made["x"].shape == (20_001, 20_000)
    assert_same(host(made["x"][-1]), np.arange(20_000, 40_000))


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
@pytest.mark.parametrize(("route", "width"), [("unix", 20_000), ("memfd", 2_000_000)])
def test_an_array_that_there_is_no_memory_to_send_is_an_error(route, width):
    import resource

    def start(worker_id):
        take_route(route)
        cap_memory(worker_id)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 26, 1 << 26))

    windows = np.lib.stride_tricks.sliding_window_view(np.zeros(2 * width, "f4"), width)
    with pytest.raises(ab.BatchError, match="'x' can't leave the worker: Unable to allocate"):
        list(loader([{"x": windows}], ab.Batcher(rules=KEEP), worker_init_fn=start))


def test_a_broadcast_array_stays_read_only():
    (made,) = through_a_worker([np.broadcast_to(np.arange(3), (LARGE, 3))], "kept")
    with pytest.raises(ValueError, match="read-only"):
        made[0] = 9


def test_more_large_arrays_than_a_worker_has_files_for():
    samples = [{"x": in_an_object(np.full(1 << 15, n, "i4"))} for n in range(300)]
    (made,) = loader(samples, ab.Batcher(rules=KEEP))
    assert all((one.inner == n).all() for n, one in enumerate(made["x"])) and len(made["x"]) == 300


def test_a_collate_function_sees_and_edits_what_is_kept():
    samples = [{"x": in_an_object(torch.ones(LARGE)), "y": torch.ones(LARGE)}]
    batcher = ab.Batcher(rules={"*": ab.Keep()})

    def collate(samples):
        made = batcher(samples)
        assert type(made["x"]) is list and type(made["x"][0]) is types.SimpleNamespace
        made["x"][0].inner += 1
        made["y"][0] += 2
        samples[0]["y"].zero_()  # as a dataset that reuses its buffers would
        samples[0]["x"].inner.zero_()
        made["y"].append("more")
        return made

    (made,) = loader(samples, collate)
    assert (made["x"][0].inner == 2).all() and (made["y"][0] == 3).all() and made["y"][1] == "more"


def test_tensors_outside_the_batch_go_torchs_way():
    batcher = ab.Batcher(rules=KEEP)
    samples = [{"x": in_an_object(torch.ones(1))}]
    ((made, other),) = loader(samples, lambda samples: (batcher(samples), torch.ones(1)))
    assert other.is_shared() and not made["x"][0].inner.is_shared()


def test_no_other_librarys_class_is_pickled_differently():
    values = [torch.ones(1), torch.ones(1).as_subclass(Tagged), np.ones(LARGE)]
    values += [torch.nn.Parameter(torch.ones(1)), np.ones(1).view(Measured)]

    def reducers():
        table = ForkingPickler(io.BytesIO()).dispatch_table
        return [table.get(type(value)) for value in values]

    def collate(samples):
        before = reducers()
        return ab.batch(samples, rules=KEEP), reducers() == before

    ((made, is_unchanged),) = loader([{"x": in_an_object(values)}], collate)
    assert is_unchanged and list(map(type, made["x"][0].inner)) == list(map(type, values))


def test_other_libraries_objects_arrive_with_their_large_arrays():
    pandas, sparse = pytest.importorskip("pandas"), pytest.importorskip("scipy.sparse")
    numbers = np.arange(2.0 * LARGE).reshape(-1, 2)
    frame, matrix = pandas.DataFrame(numbers, columns=["a", "b"]), sparse.csr_array(numbers)
    made_frame, made_matrix = through_a_worker([frame, matrix], "in an object")
    pandas.testing.assert_frame_equal(made_frame, frame)
    assert type(made_matrix.data) is np.ndarray and (made_matrix.toarray() == numbers).all()


def test_what_is_kept_can_be_pickled_in_the_worker():
    values = [with_unit(torch.ones(1).as_subclass(Tagged), "km"), torch.ones(1), np.ones(LARGE)]
    batcher = ab.Batcher(rules=KEEP)
    (stored,) = loader([{"x": values}], lambda samples: pickle.dumps(batcher(samples)))
    (made,) = pickle.loads(stored)["x"]
    assert list(map(type, made)) == list(map(type, values)) and made[0].unit == "km"
    assert b"anybatch" not in stored


@pytest.mark.parametrize("size", [2, LARGE])
def test_a_worker_that_reads_its_own_batch_gets_no_jax_array(size):
    pytest.importorskip("jax")
    batcher = ab.Batcher(to="jax")

    def collate(samples):
        again = pickle.loads(ForkingPickler.dumps(batcher(samples)))
        assert isinstance(again, np.ndarray)
        return again

    (made,) = loader([np.ones(size, "f4")], collate)
    assert not isinstance(made, np.ndarray) and (host(made) == 1).all()
