"""Arrays of numbers, in each form that a sample can hold them."""

import array_api_strict
import jax
import ml_dtypes
import numpy as np
import torch

INTEGERS = ["int64", "int64", "int32", "int16", "int8", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float32", "float32", "float64", "float16", "bfloat16"]
DTYPES = [*INTEGERS, *FLOATS, *FLOATS, "bool", "complex64"]


def numbers(rng, shape, dtype):
    """Return a NumPy array of small values, with fractions and signs where the dtype has them."""
    count = int(np.prod(shape))
    values = np.frombuffer(rng.randbytes(count), "u1").reshape(shape) % 100
    if dtype == "bool":
        return np.array(values > 50)
    if dtype.startswith("uint"):
        return np.array(values, dtype)
    signed = values.astype("i8") - 20
    if dtype.startswith("int"):
        return np.array(signed, dtype)
    return np.array(signed / 10).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def plain(array):
    return array


def strided(array):
    return np.stack([array, array], axis=-1)[..., 0]


def reversed_view(array):
    return np.flip(np.flip(array).copy()) if array.ndim else array


def fortran(array):
    return array.copy(order="F")


def read_only(array):
    return np.broadcast_to(array, array.shape)


def other_byte_order(array):
    return array.astype(array.dtype.newbyteorder()) if array.dtype.kind in "iuf" else array


def numpy_scalar(array):
    return array[()]


def listed(array):
    return array.tolist()


def masked(array):
    return np.ma.masked_array(array, np.arange(array.size).reshape(array.shape) % 3 == 1)


def tensor(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view("i2")).view(torch.bfloat16)
    return torch.from_numpy(array)


def tensor_view(array):
    return tensor(np.stack([array, array], axis=-1))[..., 1]


def tensor_in_graph(array):
    made = tensor(array)
    return made.requires_grad_(made.is_floating_point())


def jax_array(array):
    return jax.device_put(array)  # unlike jax.numpy's functions, this compiles nothing


def strict_array(array):
    if array.dtype.name in ("float16", "bfloat16"):
        array = array.astype("float32")
    return array_api_strict.asarray(array)


class Foreign:
    """An array of a library that has no adapter."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array

    def __repr__(self):
        return f"Foreign({self.array!r})"


HOST_FORMS = [plain] * 6 + [strided, reversed_view, fortran, read_only, other_byte_order, Foreign]
FRAMEWORK_FORMS = {
    "numpy": [],
    "torch": [tensor] * 6 + [tensor_view] * 2 + [tensor_in_graph] * 2,
    "jax": [jax_array] * 8,
    "array_api_strict": [strict_array] * 6,
}
