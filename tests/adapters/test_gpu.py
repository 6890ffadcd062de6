"""Batches on a GPU. Each test also runs with the CPU in its place, which tries the test itself."""

import importlib.util
import threading
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest

import anybatch as ab
from tests.support import assert_same, host, loader

torch = pytest.importorskip("torch")
adapter = pytest.importorskip("anybatch_adapters.torch")
TorchAdapter = adapter.TorchAdapter
pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:.*pin_memory.*no accelerator")

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
has_cupy = importlib.util.find_spec("cupy") is not None
cupy = pytest.mark.skipif(not has_cupy, reason="needs CuPy")

STEPS, ROWS = 12, 2


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=gpu)])
def device(request, monkeypatch):
    if request.param == "cuda":
        return torch.device("cuda", torch.cuda.current_device())
    # The CPU then takes the route of a GPU, with streams that do nothing.
    monkeypatch.setattr(adapter, "is_cuda", lambda device: device is not None)
    return torch.device("cpu")


def lag(device, cycles=50_000_000):
    """Keep the current stream busy for some tens of milliseconds, while the host goes on."""
    if device.type == "cuda":
        torch.cuda._sleep(cycles)


@contextmanager
def never_waiting(device):
    """Make it an error for torch to wait for the GPU, on any thread."""
    set_mode = torch.cuda.set_sync_debug_mode if device.type == "cuda" else lambda mode: None
    set_mode("error")
    try:
        yield
    finally:
        set_mode("default")


def on_stream(device, which):
    if which == "default" or device.type == "cpu":
        return nullcontext()
    return torch.cuda.stream(torch.cuda.Stream(device))


class Steps:
    """Each value of a batch is its step's number. The image is large enough for a reused buffer."""

    def __len__(self):
        return STEPS * ROWS

    def __getitem__(self, index):
        step = index // ROWS
        small = {name: np.full(3, step, name) for name in ("u1", "i2", "i8", "f2", "f4")}
        return small | {"image": np.full(1 << 18, step, "f4")}


def assert_steps(batches, device):
    assert len(batches) == STEPS
    for step, made in enumerate(batches):
        assert len(made) == 6 and {tensor.device for tensor in made.values()} == {device}
        assert all((host(tensor) == step).all() for tensor in made.values())


def read_late(batches, device):
    """Return copies that the device makes long after the host has let go of each batch."""
    copies = []
    for made in batches:
        lag(device)
        copies.append({key: tensor.clone() for key, tensor in made.items()})
    return copies


def hold(batches, device):
    """Return the batches themselves, which are all made before the device has got to the first."""
    lag(device, 1_000_000_000)
    return list(batches)


def batches_by(route, device, workers):
    there = TorchAdapter(device, pin_memory="pinned" in route)
    options = {"batch_size": ROWS, "pin_memory": "loader pins" in route}
    if "prefetch" not in route:
        return loader(Steps(), ab.Batcher(to=there), workers, **options)
    collate = ab.Batcher(to=there if "twice" in route else "torch")
    return ab.prefetch(loader(Steps(), collate, workers, **options), there)


@pytest.mark.parametrize("use", [hold, read_late])
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "route",
    ["direct", "pinned", "prefetch", "prefetch, pinned", "prefetch, loader pins"],
)
def test_batches_are_unchanged_while_the_device_lags(device, route, workers, use):
    assert_steps(use(batches_by(route, device, workers), device), device)


@pytest.mark.parametrize("stream", ["default", "another"])
@pytest.mark.parametrize("route", ["prefetch", "prefetch twice", "prefetch, loader pins"])
def test_a_prefetched_batch_is_safe_on_the_stream_that_takes_it(device, route, stream):
    batches = batches_by(route, device, workers=int("loader pins" in route))
    lag(device, 500_000_000)
    with on_stream(device, stream):
        assert_steps(read_late(batches, device), device)


@gpu
def test_prefetch_runs_beside_the_capture_of_a_graph():
    capturing, moved = threading.Event(), threading.Event()

    def source():
        yield np.ones(1, "f4")
        capturing.wait(60)
        yield np.full(1 << 26, 2, "f4")  # too large for any block that torch has cached
        moved.set()

    batches = ab.prefetch(source(), TorchAdapter("cuda", pin_memory=True))
    first, graph = next(batches), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        doubled = first * 2
        capturing.set()
        assert moved.wait(60)
    graph.replay()
    assert doubled[0].item() == 2 and next(batches)[-1].item() == 2


@pytest.mark.parametrize("stream", ["default", "another"])
def test_prefetch_waits_for_sources_that_the_device_has_yet_to_compute(device, stream):
    def source():
        for step in range(STEPS):
            lag(device)
            yield torch.full((512, 512), step, device=device).T

    with on_stream(device, stream):
        batches = ab.prefetch(source(), TorchAdapter(device))
    sums = [made.sum() for made in batches]
    assert [total.item() for total in sums] == [step * 512 * 512 for step in range(STEPS)]


def test_prefetch_copies_while_the_stream_of_its_call_is_busy(device):
    source, other = torch.ones(1 << 20), on_stream(device, "another")
    for cycles in (0, 5_000_000_000):  # a first allocation or kernel may wait for the whole device
        batches = ab.prefetch([source], TorchAdapter(device, pin_memory=True))
        lag(device, cycles)
        with other:
            assert [made.sum().item() for made in batches] == [1 << 20]
    assert device.type == "cpu" or not torch.cuda.current_stream().query()


@pytest.mark.parametrize("route", ["pinned", "prefetch, pinned"])
def test_the_way_to_the_device_has_no_wait(device, route):
    with never_waiting(device):
        batches = list(batches_by(route, device, workers=0))
    assert_steps(batches, device)


RULES = [
    ab.Pad(-1, mask=True, lengths=True),
    ab.Pad(axes=0, size=3, truncate="left", side="left", dtype="f8"),
    ab.Pad(mode="edge"),
    ab.Concat(index=True, multiple_of=16),
]
RAGGED = [np.arange(n * 2, dtype="f4").reshape(n, 2) for n in (1, 4, 2)]


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_samples_on_the_device_are_batched_there_with_no_wait(device, rule):
    samples = [{"x": torch.tensor(a, device=device, requires_grad=True)} for a in RAGGED]
    lag(device)
    with never_waiting(device):
        made = ab.batch(samples, rules={"x": rule}, rows=4)
    assert {tensor.device for tensor in made.values()} == {device}
    assert_same(made, ab.batch([{"x": a} for a in RAGGED], rules={"x": rule}, rows=4))


@pytest.mark.parametrize("rule", RULES, ids=repr)
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_jax_arrays_are_batched_onto_their_device(platform, rule):
    jax = pytest.importorskip("jax")
    if platform == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("needs JAX on a GPU")
    device = jax.devices(platform)[-1]
    made = ab.batch([{"x": jax.device_put(a, device)} for a in RAGGED], rules={"x": rule})
    assert {array.device for array in made.values()} == {device}
    assert_same(made, ab.batch([{"x": a} for a in RAGGED], rules={"x": rule}, to="jax"))


@pytest.mark.parametrize("rule", RULES, ids=repr)
@pytest.mark.parametrize("library", ["array_api_strict", pytest.param("cupy", marks=[gpu, cupy])])
def test_cupy_is_a_target_and_a_source(library, rule):
    xp = importlib.import_module(library)
    to, options = "cupy" if library == "cupy" else xp, {"rules": {"x": rule}}
    expected = ab.batch([{"x": a} for a in RAGGED], **options)
    for convert in (np.asarray, xp.asarray, torch.from_numpy):
        made = ab.batch([{"x": convert(a)} for a in RAGGED], to=to, **options)
        assert {type(array) for array in made.values()} == {type(xp.ones(1))}
        (back,) = ab.prefetch([made], "numpy")
        assert_same(back, expected)


@pytest.mark.skipif(has_cupy, reason="needs CuPy to be missing")
def test_cupy_that_is_missing_is_named():
    with pytest.raises(ab.BatchError, match='to="cupy" needs cupy, which is not installed'):
        ab.Batcher(to="cupy")
