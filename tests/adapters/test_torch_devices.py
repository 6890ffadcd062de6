"""The rules of torch's devices: as far as a CPU can show them, and on the devices themselves."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anybatch as ab
from tests.support import loader

torch = pytest.importorskip("torch")
devices = pytest.importorskip("anybatch_adapters._torch_devices")
TorchAdapter = pytest.importorskip("anybatch_adapters.torch").TorchAdapter

two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
mps = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")


def on_a_thread(function, *args):
    with ThreadPoolExecutor(1) as threads:
        return threads.submit(function, *args).result()


@pytest.mark.parametrize(
    ("source", "target", "blocks"),
    [("cpu", "cuda:1", False), ("cpu", "mps", True), ("cpu", "xpu", True), ("meta", "cuda", True)],
)
def test_only_a_copy_from_the_host_to_cuda_does_not_block(source, target, blocks):
    assert devices.must_block(torch.ones(1, device=source), torch.device(target)) is blocks


def test_a_copy_from_memory_that_another_pinned_blocks():
    class Pinned(torch.Tensor):
        def is_pinned(self):
            return True

    tensor, gpu = torch.ones(1).as_subclass(Pinned), torch.device("cuda")
    assert devices.must_block(tensor, gpu) and not devices.must_block(tensor, gpu, pinned_here=True)


def test_a_thread_that_chose_no_gpu_takes_the_one_of_the_adapters_maker():
    choice = (devices._THIS_PROCESS, 3)
    assert on_a_thread(devices.meant_gpu, 0, choice) == 3
    assert on_a_thread(devices.meant_gpu, 2, choice) == 2
    assert devices.meant_gpu(0, choice) == 0
    assert on_a_thread(devices.meant_gpu, 0, None) is None


def test_the_choice_of_another_rank_is_not_followed():
    assert on_a_thread(devices.meant_gpu, 0, (devices._THIS_PROCESS + 1, 3)) is None


@pytest.mark.parametrize("name", ["cuda:0", "cuda:2", "mps", "cpu"])
def test_other_devices_mean_the_same_on_every_thread(name):
    device = torch.device(name)
    assert devices.current_choice(device) is None
    assert on_a_thread(devices.destination, device, (devices._THIS_PROCESS, 3)) == device


def test_the_choice_travels_with_an_adapter_and_is_no_part_of_its_value():
    adapter = TorchAdapter("cpu")
    object.__setattr__(adapter, "_choice", (1, 3))
    copy = pickle.loads(pickle.dumps(adapter))
    assert copy._choice == (1, 3)
    assert copy == TorchAdapter("cpu") and hash(copy) == hash(TorchAdapter("cpu"))


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a build with CUDA")
def test_making_an_adapter_does_not_start_cuda():
    started = torch.cuda.is_initialized()
    assert TorchAdapter("cuda").device == torch.device("cuda")
    assert torch.cuda.is_initialized() == started


@two_gpus
@pytest.mark.parametrize("workers", [0, 1])
def test_a_loaders_thread_uses_the_ranks_gpu(workers):
    with torch.cuda.device(1):
        batcher = ab.Batcher(to=TorchAdapter("cuda"))
        (made,) = on_a_thread(lambda: list(loader([1, 2], batcher, workers)))
    assert (made.device, made.tolist()) == (torch.device("cuda:1"), [1, 2])
    assert batcher([1]).device == torch.device("cuda:0")


@two_gpus
def test_a_thread_that_cannot_know_its_gpu_warns():
    with pytest.warns(RuntimeWarning, match="cuda:0"):
        assert on_a_thread(devices.destination, torch.device("cuda"), None).index == 0


@mps
@pytest.mark.parametrize("pin_memory", [False, True])
def test_memory_is_not_reused_during_a_copy_to_mps(pin_memory):
    batcher = ab.Batcher(to=TorchAdapter("mps", pin_memory))
    held = [batcher([np.full(1 << 20, step, "f4")] * 4) for step in range(30)]
    assert all(made.is_mps and (made == step).all() for step, made in enumerate(held))
