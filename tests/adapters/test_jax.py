import multiprocessing
import pickle
import threading
import time
from collections import UserDict

import numpy as np
import pytest

import anybatch as ab
from tests.support import Attributed, Example, check, host, loader

jax = pytest.importorskip("jax")
adapter = pytest.importorskip("anybatch_adapters.jax")
JaxAdapter = adapter.JaxAdapter
P = jax.sharding.PartitionSpec
pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")

SAMPLES = [{"x": np.full((n % 3 + 1, 2), n, "f4"), "n": n, "name": str(n)} for n in range(10)]
OPTIONS = {"rules": {"x": ab.Pad(axes=0, size=4, mask=True)}, "rows": 4, "row_mask": "real"}


@pytest.fixture(params=["auto", "explicit"])
def sharding(request):
    devices = jax.devices("cpu")
    if request.param == "auto":
        mesh = jax.sharding.Mesh(np.array(devices), ("batch",))
    else:
        mesh = jax.make_mesh((4,), ("batch",), devices=devices)
    return jax.NamedSharding(mesh, P("batch"))


def prefetch(batches, device=None, **options):
    return ab.prefetch(batches, JaxAdapter(device), **options)


def assert_epoch(batches, sharding):
    batches = list(batches)
    for made in batches:
        assert all(made[key].sharding == sharding for key in ("x", "x_mask", "n", "real"))
    real = np.concatenate([host(made["real"]) for made in batches])
    assert np.concatenate([host(made["x"])[:, 0, 0] for made in batches])[real].tolist() == [
        *range(10)
    ]
    assert [name for made in batches for name in made["name"]] == [*"0123456789", None, None]


def test_one_compilation_per_bucket_and_no_sample_lost():
    shapes = []

    @jax.jit
    def step(made):
        shapes.append(made["x"].shape)
        return (made["x"] * made["x_mask"]).sum(), made["valid"].sum()

    samples = [{"x": [1] * n} for n in (1, 3, 7, 2, 4, 4, 5, 8, 6)]
    rules = {"x": ab.Pad(9, buckets=[4, 8], mask=True)}
    batcher = ab.Batcher(to="jax", rules=rules, rows=2, row_mask="valid")
    totals = np.sum([step(made) for made in loader(samples, batcher, batch_size=2)], axis=0)
    assert totals.tolist() == [40, 9] and shapes == [(2, 4), (2, 8)]


def test_tracers_are_batched_and_differentiated():
    def loss(a, b):
        return (ab.batch([a, b * 2, np.float32([1])], pad=True) ** 2).sum()

    gradients = jax.jit(jax.grad(loss, (0, 1)))(np.float32([1, 2]), np.float32([3]))
    assert [gradient.tolist() for gradient in gradients] == [[2, 4], [24]]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"dtypes": {"int32": "int8"}}, "traced.*int8"),
        ({"rules": {"": ab.Concat(shift="")}}, "traced.*shifted"),
        ({"to": "numpy"}, "traced"),
    ],
)
def test_tracers_refuse_what_needs_their_values(options, text):
    with pytest.raises(ab.BatchError, match=text):
        jax.jit(lambda x: ab.batch([x, x], **options))(np.int32([1]))


def test_random_keys_are_refused():
    with pytest.raises(ab.BatchError, match="key_data"):
        ab.batch([jax.random.key(0)])


def test_arrays_on_a_device_are_batched_there():
    device = jax.devices("cpu")[2]
    samples = [jax.device_put(np.ones(n, "f4"), device) for n in (1, 2)]
    array, mask = ab.batch(samples, rules={"": ab.Pad(mask=True)})
    assert array.devices() == mask.devices() == {device} and array.tolist() == [[1, 0], [1, 1]]
    with pytest.raises(ab.BatchError, match="different devices"):
        ab.batch([samples[0], jax.device_put(samples[0], jax.devices("cpu")[1])])


def test_a_device():
    device = jax.devices("cpu")[3]
    for where in (device, jax.device_put(0, device).sharding):
        batcher = pickle.loads(pickle.dumps(ab.Batcher(to=JaxAdapter(where))))
        assert batcher([1, 2, 3]).devices() == {device}
    with pytest.raises(ab.BatchError, match="device must be"):
        JaxAdapter("cpu")


@pytest.mark.parametrize("context", [None, "fork", pytest.param("spawn", marks=pytest.mark.spawns)])
def test_a_sharding_behind_torch_workers(sharding, context):
    batcher = ab.Batcher(to=JaxAdapter(sharding), **OPTIONS)
    options = {"batch_size": 4, "multiprocessing_context": context}
    assert_epoch(loader(SAMPLES, batcher, 1 if context else 0, **options), sharding)


@pytest.mark.spawns
def test_a_sharding_behind_grain_workers(sharding):
    grain = pytest.importorskip("grain")
    batches = grain.MapDataset.source(SAMPLES).batch(
        4, batch_fn=ab.Batcher(to=JaxAdapter(sharding), **OPTIONS)
    )
    assert_epoch(batches.to_iter_dataset().mp_prefetch(grain.MultiprocessingOptions(1)), sharding)


def test_a_spec_over_several_axes_is_cut_to_each_rank():
    mesh = jax.make_mesh((2, 2), ("batch", "time"), devices=jax.devices("cpu"))
    to = JaxAdapter(jax.NamedSharding(mesh, P("batch", "time")))
    made, layout = ab.batch([([1, 2], 3)] * 2, to=to, return_layout=True)
    assert [array.sharding.spec for array in made] == [P("batch", "time"), P("batch")]
    assert (
        ab.unbatch(made, layout) == [([1, 2], 3)] * 2 and layout.shapes("0").tolist() == [[2]] * 2
    )
    with pytest.raises(ab.ShapeError, match="multiple_of=2"):
        ab.batch([[1, 2, 3]] * 2, to=to)


@pytest.mark.parametrize("workers", [0, 1])
def test_what_the_shards_do_not_divide(sharding, workers):
    to = JaxAdapter(sharding)
    with pytest.raises(ab.ShapeError, match=r"(?s)'n' .*4 shards.*rows=8, row_mask"):
        list(loader([{"n": 1}] * 6, ab.Batcher(to=to), workers))
    with pytest.raises(ab.ShapeError, match="'x' is concatenated, so it has no batch axis"):
        list(loader(SAMPLES[:4], ab.Batcher(to=to, rules={"x": ab.Concat()}), workers))


@pytest.mark.spawns
def test_the_64_bit_mode_travels_to_a_spawned_worker():
    with jax.enable_x64(True):
        (made,) = loader([2**40], ab.Batcher(to="jax"), multiprocessing_context="spawn")
    assert host(made).tolist() == [2**40]


def in_a_task(pickled_batcher):
    made = pickle.loads(pickled_batcher)([1, 2])
    return isinstance(made, jax.Array), made.device.id, str(made.dtype)


@pytest.mark.spawns
def test_a_task_of_a_pool_gets_its_device_in_its_own_mode():
    batcher = ab.Batcher(to=JaxAdapter(jax.devices("cpu")[2]))
    with jax.enable_x64(True):
        call = pickle.dumps(batcher)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply_async(in_a_task, [call]).get(120) == (True, 2, "int32")


def test_an_edit_in_a_worker_is_not_wrapped():
    batcher = ab.Batcher(to="jax")
    (made,) = loader([1], lambda samples: [batcher(samples).astype("i8") << n for n in (1, 40)])
    assert [(host(a).item(), a.dtype) for a in made] == [(2, "i4"), (2**40, "i8")]


@pytest.mark.parametrize("to", ["numpy", "jax"])
def test_prefetch_to_a_sharding(sharding, to):
    batches = loader(SAMPLES, ab.Batcher(to=to, **OPTIONS), batch_size=4)
    assert_epoch(prefetch(batches, sharding), sharding)


def test_prefetch_reaches_every_container():
    device = jax.devices("cpu")[1]
    samples = [
        Example(Attributed((n,), [np.ones(1)] * 3), {"a": np.eye(2), "s": np.array("s")})
        for n in (1, 2)
    ]
    (made,) = prefetch([ab.batch(samples, rules={"y.a": ab.Keep()})], device)
    assert made.x.x[0].devices() == made.x.y[2].devices() == {device}
    assert made.y["a"][0].devices() == {device} and type(made.y["s"]) is np.ndarray
    check(made.x.x[0], [1, 2], "jax")


def test_prefetch_reads_ahead_while_the_caller_works():
    reached = [threading.Event() for _ in range(9)]

    def source():
        for step, event in enumerate(reached):
            event.set()
            yield np.full(2, step)

    batches = prefetch(source(), size=3)
    assert next(batches).tolist() == [0, 0]
    assert reached[3].wait(60) and not reached[4].is_set()
    assert [made[0] for made in batches] == [*range(1, 9)]


def test_prefetch_fails_clearly(sharding):
    with pytest.raises(ab.DTypeError, match=r"(?s)'a.id'.*jax_enable_x64"):
        list(prefetch([{"a": {"id": np.array([2**40])}}]))
    with pytest.raises(ab.ShapeError, match="rows="):
        list(prefetch([{"x": np.ones(6)}], sharding))
    with pytest.raises(ab.ShapeError, match=r"(?s)'y' has 8 rows and 'x' has 4.*Same\(\).*groups"):
        list(prefetch([{"x": np.ones(4), "y": np.ones(8), "z": np.ones(8)}], sharding))
    with pytest.raises(ab.BatchError, match="size"):
        prefetch([], size=0)
    with pytest.raises(ZeroDivisionError):
        list(prefetch(np.ones(1 // n) for n in (1, 0)))


@pytest.mark.parametrize("workers", [0, 1])
def test_prefetch_replicates_a_same_field_of_any_size(sharding, workers):
    torch = pytest.importorskip("torch")
    same = {str(size): np.arange(size) for size in (3, 4, 8, 1 << 16)}
    same |= {"tensor": torch.arange(4), "strided": torch.arange(8)[::2]}
    batcher = ab.Batcher(to="numpy", rules={"same": ab.Same()})
    (made,) = prefetch(
        loader([{"same": same, "x": n} for n in range(4)], batcher, workers), sharding
    )
    assert made["x"].sharding == sharding
    for name, array in made["same"].items():
        assert array.sharding.is_fully_replicated and array.tolist() == same[name].tolist()


@pytest.mark.parametrize("size", [3, 4, 8])
def test_prefetch_replicates_the_arrays_of_a_list_whatever_their_size(sharding, size):
    samples = [{"x": n, "kept": np.full(size, n)} for n in range(4)]
    (made,) = prefetch([ab.batch(samples, rules={"kept": ab.Keep()})], sharding)
    assert made["x"].sharding == sharding
    assert all(array.sharding.is_fully_replicated for array in made["kept"])
    assert [array.tolist() for array in made["kept"]] == [[n] * size for n in range(4)]


def test_prefetch_takes_any_arrays_to_the_callers_default_device():
    torch, device = pytest.importorskip("torch"), jax.devices("cpu")[2]
    with jax.default_device(device):
        batches = prefetch([UserDict(a=torch.ones(2), b=np.ones(2, ">i8"))])
    assert [(a.devices(), a.tolist()) for a in next(batches).values()] == [({device}, [1, 1])] * 2


def test_prefetch_lets_go_of_its_source_on_an_early_break():
    reading = threading.Lock()

    def source():
        while True:
            with reading:
                time.sleep(0.05)
            yield np.ones(1)

    for _ in prefetch(source()):
        time.sleep(0.01)
        break
    assert not reading.locked()


def test_rows_can_be_taken_from_any_sharded_batch(sharding):
    options = {"to": JaxAdapter(sharding), "pad": True, "return_layout": True}
    made, layout = ab.batch([[1] * n for n in (1, 2, 1, 2)], **options)
    assert [part.tolist() for part in layout.crop(made, like="")] == [[1], [1, 1]] * 2
    assert [row.tolist() for row in ab.unbatch(made)] == [[1, 0], [1, 1]] * 2


def test_a_kept_random_key_leaves_a_worker():
    (made,) = loader([jax.random.key(7)], ab.Batcher(rules={"": ab.Keep()}))
    assert made[0] == jax.random.key(7)
