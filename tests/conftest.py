import gc
import os
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

# Set before the libraries are imported, and inherited by the processes that tests start.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
# Idle threads are to sleep, since the other cores have tests to run.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

pytest.register_assert_rewrite("tests.support")

quick = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=100, **quick)
settings.register_profile("thorough", max_examples=3000, **quick)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector off the imported libraries: each pass would take a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_finish():
    """Give a property the same examples, whichever tests ran before it in its process.

    Hypothesis mixes in constants from the project's modules, and adds to them on each import.
    """
    constants = providers._get_local_constants()
    providers._get_local_constants = lambda: constants


@pytest.fixture(autouse=True)
def _the_same_random_numbers_in_every_run():
    np.random.seed(0)
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.manual_seed(0)


@pytest.fixture(autouse=True)
def _no_worker_outlives_its_test():
    from tests.support import stop_workers

    yield
    stop_workers()


@pytest.fixture(scope="session", params=["numpy", "torch", "jax"])
def to(request):
    """Each target. tests/integrations fails where a framework is missing, so these may skip."""
    pytest.importorskip(request.param)
    return request.param


@pytest.fixture(params=["here", "in a worker"])
def collate(request, to):
    """`batch`, for each target, in this process and in a real DataLoader's worker."""
    from anybatch import Batcher
    from tests.support import loader

    def call(samples, **options):
        batcher = Batcher(to=to, **options)
        if request.param == "here":
            return batcher(samples)
        (made,) = loader(samples, batcher)
        return made

    return call
