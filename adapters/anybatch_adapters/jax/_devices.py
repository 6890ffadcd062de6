"""Describing a device or a sharding in plain data, and finding it again."""

import math
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding

from anybatch import BatchError

Description = tuple[tuple[str, Any], ...]  # the items of a dict, which can be a cache's key

# JAX 0.12 deprecates the class for a function that JAX 0.8 lacks.
single_device_sharding = (
    getattr(jax.sharding, "make_single_device_sharding", None) or jax.sharding.SingleDeviceSharding
)


def describe(device: Any) -> Description | None:
    if device is None:
        return None
    if isinstance(device, jax.Device):
        return ("platform", device.platform), ("ids", (device.id,))
    without_mesh = isinstance(device, Sharding) and not isinstance(device, NamedSharding)
    if without_mesh and device.num_devices == 1:
        (only,) = device.device_set
        return *(describe(only) or ()), ("memory", device.memory_kind)
    if not (isinstance(device, NamedSharding) and isinstance(mesh := device.mesh, Mesh)):
        raise BatchError(f"device must be a JAX device or a NamedSharding, not {device!r}")
    description = {
        "platform": mesh.devices.flat[0].platform,
        "ids": tuple(member.id for member in mesh.devices.flat),
        "memory": device.memory_kind,
        "mesh": tuple(mesh.shape.items()),
        "axis_types": tuple(kind.name for kind in mesh.axis_types),
        "spec": tuple(device.spec),
    }
    return tuple(description.items())


def local_shards(device: Any) -> tuple[int, ...]:
    """Return into how many parts this process's data is split, per axis of the spec."""
    if not isinstance(device, NamedSharding):
        return ()
    names = [entry if isinstance(entry, tuple) else (entry,) for entry in device.spec]
    parts = tuple(math.prod(device.mesh.shape.get(name, 1) for name in axis) for axis in names)
    indices: Any = device.addressable_devices_indices_map(parts).values()
    return tuple(len({index[axis].start for index in indices}) for axis in range(len(parts)))


@lru_cache(maxsize=256)
def sharding_for(description: Description, rank: int) -> Sharding:
    """Return the described sharding, with the first `rank` entries of its spec."""
    given = dict(description)
    known = {device.id: device for device in jax.devices(given["platform"])}
    if lacking := sorted(set(given["ids"]) - set(known)):
        raise BatchError(f"this process has no {given['platform']} devices with the ids {lacking}")
    devices = [known[number] for number in given["ids"]]
    if "mesh" not in given:
        return single_device_sharding(devices[0], memory_kind=given.get("memory"))
    names, shape = zip(*given["mesh"], strict=True)
    kinds = tuple(AxisType[name] for name in given["axis_types"])
    mesh = Mesh(np.array(devices).reshape(shape), names, kinds)
    return NamedSharding(mesh, PartitionSpec(*given["spec"][:rank]), memory_kind=given["memory"])
