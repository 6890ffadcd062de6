import os

import pytest
from hypothesis import HealthCheck, settings

# Set before the libraries are imported, and inherited by the processes that tests start.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

quick = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=100, **quick)
settings.register_profile("thorough", max_examples=3000, **quick)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(params=["numpy", "torch", "jax"])
def to(request):
    """Each target. tests/integrations fails where a framework is missing, so these may skip."""
    pytest.importorskip(request.param)
    return request.param
