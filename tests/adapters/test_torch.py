import contextlib
import copy
import pickle
import warnings
from collections import OrderedDict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anybatch as ab
from tests import strategies as random
from tests.support import Attributed, Example, Point, assert_same, check, convert, loader

torch = pytest.importorskip("torch")
TorchAdapter = pytest.importorskip("anybatch_adapters.torch").TorchAdapter
default_collate = torch.utils.data.default_collate
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

Z = torch.complex(torch.arange(6.0), -torch.arange(6.0))
VIEWS = {
    "offset": (Z.real[2:5], [2, 3, 4]),
    "expanded": (torch.tensor(7.0).expand(3), [7, 7, 7]),
    "transposed": (torch.arange(4.0).reshape(2, 2).T, [[0, 2], [1, 3]]),
    "conjugate": (Z[:2].conj(), [0, 1 + 1j]),
    "negated": (Z.conj().imag[:3], [0, 1, 2]),
    "parameter": (torch.nn.Parameter(torch.ones(2), requires_grad=False), [1, 1]),
    "zeros without memory": (torch._efficientzerotensor(2), [0, 0]),
    "a row of those": (torch._efficientzerotensor((3, 2))[2], [0, 0]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views(collate, to, name):
    view, values = VIEWS[name]
    dtype = "c8" if view.is_complex() else "f4"
    check(collate([torch.tensor(np.array(values, dtype)), view]), [values] * 2, to, dtype)


def freed():
    whole = torch.ones(2, 2)
    row = whole[1]
    whole.untyped_storage().resize_(0)
    return row


def odd_tensor(kind):
    with warnings.catch_warnings(action="ignore"):
        return {
            "sparse": lambda: torch.ones(2).to_sparse(),
            "quantized": lambda: torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.quint8),
            "nested": lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
            "nested ": lambda: torch.nested.nested_tensor([torch.ones(1)], layout=torch.jagged),
            "uninitialized": torch.nn.UninitializedParameter,
            "no memory": freed,
            "meta": lambda: torch.ones(2, device="meta"),
        }[kind]()


@pytest.mark.parametrize(
    "kind", ["sparse", "quantized", "nested", "nested ", "uninitialized", "no memory", "meta"]
)
def test_tensors_that_are_no_block_of_memory(to, kind):
    samples = [{"x": torch.ones(2)}, {"x": odd_tensor(kind)}]
    with pytest.raises(ab.BatchError, match=f"'x' .*{kind}") as caught:
        ab.batch(samples, to=to)
    assert caught.value.samples == (1,)
    assert ab.batch(samples, to=to, rules={"x": ab.Keep()})["x"][1] is samples[1]["x"]


@pytest.fixture
def in_bulk(monkeypatch):
    """Read tensors as with a torch that lacks DLPack's exchange table, or without the kernel."""
    monkeypatch.setattr("anybatch_adapters.torch._EXPORTS", False)


@pytest.mark.parametrize("name", ["offset", "expanded", "transposed", "conjugate", "negated"])
def test_small_views_are_stacked_in_one_step(name):
    view, values = VIEWS[name]
    dtype = "c8" if view.is_complex() else "f4"
    stacked = TorchAdapter().stack_on_host([torch.tensor(np.array(values, dtype)), view])
    check(stacked, [values] * 2, "numpy", dtype)


@pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint16, torch.bfloat16, torch.float64])
def test_tensors_that_were_read_in_bulk_come_back(in_bulk, dtype, shape):
    samples = [torch.full(shape, value).to(dtype) for value in (0, 1, 1)]
    made, layout = ab.batch(samples, return_layout=True)
    assert_same(made, torch.stack(samples))
    assert_same(ab.unbatch(made, layout), samples)


def test_bfloat16_beside_float32_whether_or_not_numpy_can_view_it():
    samples = [torch.tensor([1.5, 2.0**100]).bfloat16(), torch.tensor([0.25])]
    check(ab.batch(samples, pad=True), [[1.5, 2.0**100], [0.25, 0]], "torch", "f4")
    assert_same(ab.batch(samples[:1] * 2), torch.stack(samples[:1] * 2))


def test_reading_in_bulk_changes_no_value(in_bulk):
    mixed = [torch.tensor(0.0), torch.tensor(2**24 + 1, dtype=torch.int32), torch.tensor(0.0)]
    check(ab.batch(mixed), [0, 2**24 + 1, 0], "torch", "f8")
    ragged = [torch.ones(1), torch.ones(2), torch.ones(1)]
    check(ab.batch(ragged, pad=True), [[1, 0], [1, 1], [1, 0]], "torch", "f4")
    with torch.autocast("cpu", torch.bfloat16):
        check(ab.batch([torch.tensor(2047.0).half()] * 2), [2047] * 2, "torch", "f2")
    with pytest.raises(ab.DTypeError, match="300") as caught:
        ab.batch([torch.tensor([1]), torch.tensor([300])], rules={"": ab.Stack(dtype="uint8")})
    assert caught.value.samples == (1,)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_reading_in_bulk_sees_a_graph(in_bulk, mode):
    samples = [torch.ones(1), torch.ones(1, requires_grad=True)]
    with mode(), pytest.raises(ab.BatchError, match="requires grad"):
        ab.batch(samples, to="numpy")


@pytest.mark.parametrize("kind", ["sparse", "quantized", "nested", "no memory", "meta"])
def test_reading_in_bulk_refuses_what_is_no_block_of_memory(in_bulk, kind):
    with pytest.raises(ab.BatchError, match=kind) as caught:
        ab.batch([torch.ones(2), odd_tensor(kind), torch.ones(2)])
    assert caught.value.samples == (1,)


def test_the_graph_is_kept():
    weights = torch.tensor([1.0, 2.0], requires_grad=True)
    made = ab.batch([weights * 3, weights[:1], np.uint8([5]), [0]], pad=True)
    check(made, [[3, 6], [1, 0], [5, 0], [0, 0]], "torch", "f4")
    made.sum().backward()
    assert weights.grad.tolist() == [4, 3]


def test_function_transforms_see_through_a_batch():
    def double(x):
        return ab.batch([x, 2 * x])

    x = torch.tensor([1.0, 2.0])
    assert torch.func.functionalize(double)(x).tolist() == [[1, 2], [2, 4]]
    assert torch.func.vmap(double)(x).tolist() == [[1, 2], [2, 4]]
    with torch.autograd.forward_ad.dual_level():
        made = double(torch.autograd.forward_ad.make_dual(x, torch.ones(2)))
        assert torch.autograd.forward_ad.unpack_dual(made).tangent.tolist() == [[1, 1], [2, 2]]


def test_a_graph_is_never_dropped_silently():
    with pytest.raises(ab.BatchError, match=r"requires grad.*detach"):
        ab.batch([torch.ones(1, requires_grad=True)], to="numpy")


def test_values_are_checked_in_a_graph():
    samples = [torch.tensor([1.0, 1e6], requires_grad=True)]
    with pytest.raises(ab.DTypeError, match="1000000"):
        ab.batch(samples, rules={"": ab.Stack(dtype=torch.float16)})


@st.composite
def plain_samples(draw, count, depth=0):
    """Samples with none of the differences that docs/frameworks.md lists."""
    if depth == 2 or draw(st.booleans()):
        kinds = [None, None, st.booleans(), st.integers(-9, 9), st.floats(-9, 9)]
        scalars = draw(st.sampled_from(kinds))
        if scalars is not None:
            return [draw(scalars) for _ in range(count)]
        dtype, shape = (
            draw(st.sampled_from(random.STANDARD[:5] + random.STANDARD[7::2])),
            draw(random.shapes()),
        )
        kind = draw(st.sampled_from(["numpy", "torch"]))
        return [convert(random.small_values(shape, dtype, n), kind) for n in range(count)]
    make = draw(st.sampled_from([dict, OrderedDict, Point]))
    columns = draw(plain_samples(count, depth + 1)), draw(plain_samples(count, depth + 1))
    if make is not Point and draw(st.booleans()):
        columns = columns[0], [str(n) for n in range(count)]
    return [make(x=x, y=y) for x, y in zip(*columns, strict=True)]


@given(st.integers(1, 4).flatmap(plain_samples))
def test_equal_to_default_collate(samples):
    assert_same(ab.batch(samples, to="torch"), default_collate(samples))


def test_each_difference_from_default_collate():
    def both(samples):
        return ab.batch(samples, to="torch"), default_collate(samples)

    assert list(map(type, both([(1, 2)]))) == [tuple, list]
    ours, theirs = both([("a", 1), ("b", 2)])
    assert (ours[0], theirs[0]) == (["a", "b"], ("a", "b"))
    ours, theirs = both([[1, 2], [3, 4]])
    assert ours.tolist() == [[1, 2], [3, 4]] and theirs[0].tolist() == [1, 3]
    assert both([{"w": ["a"]}, {"w": ["b"]}]) == ({"w": [["a"], ["b"]]}, {"w": [("a", "b")]})
    assert [made.dtype for made in both([1, 0.2])] == [torch.float64, torch.float32]
    mixed = [torch.tensor(2**24 + 1, dtype=torch.int32), torch.tensor(0.0)]
    assert [made[0].item() for made in both(mixed)] == [2**24 + 1, 2**24]
    ours, theirs = both([{"a": [(torch.ones(1), n)]} for n in range(3)])
    assert (len(ours["a"]), len(theirs["a"])) == (3, 1)
    assert both([range(1)] * 2)[0] == [range(1)] * 2
    assert both([{"a": []}] * 2) == ({"a": [[], []]}, {"a": []})
    assert list(default_collate([{"a": 1}, {"a": 1, "b": 2}])) == ["a"]
    for refused in ([None], [Example(1, 2)], [np.array(["a"])], [np.arange(2)[::-1]]):
        ab.batch(refused, to="torch")
        with pytest.raises((TypeError, ValueError)):
            default_collate(refused)


@pytest.mark.parametrize("options", [{"device": "gpu"}, {"device": 1.5}, {"pin_memory": 1}])
def test_bad_options(options):
    with pytest.raises(ab.BatchError, match=next(iter(options))):
        TorchAdapter(**options)


def nested_sample(n):
    return Example(Attributed([n] * n, Point(n, [np.ones(2)])), {"kept": [{"a": np.ones(1)}]})


def tensors_of(made):
    return [made.x.x, made.x.y.x, made.x.y.y[0], made.y["kept"][0][0]["a"]]


NESTED = {"pad": True, "rules": {"y.kept": ab.Keep(convert=True)}}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=gpu)])
def test_every_container_is_moved(device, workers):
    batcher = ab.Batcher(to=TorchAdapter(device, pin_memory=True), **NESTED)
    (made,) = loader(
        [nested_sample(1), nested_sample(2)], pickle.loads(pickle.dumps(batcher)), workers
    )
    assert {(type(t), t.device.type) for t in tensors_of(made)} == {(torch.Tensor, device)}
    assert device == "meta" or made.x.x.tolist() == [[1, 0], [2, 2]]


def test_what_a_worker_computes_from_a_batch_is_moved_too():
    batcher = ab.Batcher(to=TorchAdapter("meta"))
    (made,) = loader([1.0, 2.0], lambda samples: copy.deepcopy(batcher(samples)) * 2)
    assert type(made) is torch.Tensor and made.is_meta


@pytest.mark.parametrize("workers", [0, 1])
def test_every_container_is_pinned_where_that_is_possible(workers):
    batcher = ab.Batcher(to=TorchAdapter(pin_memory=True), **NESTED)
    (made,) = loader([nested_sample(1), nested_sample(2)], batcher, workers)
    possible = torch.accelerator.is_available() and not torch.backends.mps.is_available()
    assert {t.is_pinned() for t in tensors_of(made)} == {possible}
    assert made.x.x.tolist() == [[1, 0], [2, 2]]


def test_the_loaders_own_pinning_walk_rebuilds_our_containers():
    from torch.utils.data._utils.pin_memory import pin_memory

    if pin_memory(("y",)) == ["y"]:
        pytest.skip("this torch turns every tuple into a list")
    made = ab.batch([OrderedDict(a=Point("x", ("y",)), b=[{"c": 1}])])
    assert pin_memory(made) == made


@gpu
def test_pinned_memory_is_not_reused_during_a_copy():
    batcher = ab.Batcher(to=TorchAdapter("cuda", pin_memory=True))
    held = [batcher([np.full(1 << 22, step, "f4")] * 4) for step in range(30)]
    assert all((made == step).all() for step, made in enumerate(held))


@gpu
def test_samples_on_a_gpu_are_batched_there():
    samples = [torch.ones(n, device="cuda") for n in (1, 2)]
    array, mask = ab.batch(samples, rules={"": ab.Pad(mask=True)})
    assert array.is_cuda and mask.is_cuda and array.tolist() == [[1, 0], [1, 1]]
    with pytest.raises(ab.BatchError, match="different devices"):
        ab.batch([samples[0], torch.ones(1)])
