"""The device of an array API array. Tracers have none, and neither have MLX's arrays."""

from typing import Any

import array_api_compat


def device_of(array: Any) -> Any:
    """Return an array's device, or `None`."""
    try:
        return array_api_compat.device(array)
    except AttributeError:
        return None


def beside(array: Any, values: Any) -> Any:
    """Return integers from the host as an array of the same library and device as `array`."""
    xp, device = array_api_compat.array_namespace(array), device_of(array)
    return xp.asarray(values) if device is None else xp.asarray(values, device=device)
