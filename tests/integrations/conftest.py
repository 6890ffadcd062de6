import os
import tempfile
from pathlib import Path

import pytest

# Set before Ray is imported, and inherited by the processes that it starts.
os.environ.update(
    # Despite its name, this holds on Linux too. With clusters off, Ray binds to loopback, and
    # doesn't look for its own address by connecting to a public DNS server.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",  # also ends Ray Data's queries to Prometheus
    RAY_ENABLE_AUTO_CONNECT="0",  # a test without the fixture fails rather than starts a Ray
)


@pytest.fixture(scope="module")
def local_ray():
    """A real Ray that listens on loopback only and contacts nothing else."""
    import ray

    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported before this file"
    # pytest's own temporary paths are too long for Ray's Unix sockets.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Even with usage reports and the dashboard off, Ray asks the cloud providers' metadata
        # addresses where it runs, unless this file tells it.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HOME", home)
        try:
            ray.init(
                address="local",
                num_cpus=1,
                num_gpus=0,
                resources={"TPU": 0},  # detecting a TPU leads to a metadata address too
                object_store_memory=100 * 2**20,
                include_dashboard=False,
                _node_ip_address="127.0.0.1",
                _temp_dir=home,
                _system_config={"enable_metrics_collection": False},
            )
            yield
        finally:
            ray.shutdown()
