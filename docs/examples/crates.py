"""An adapter for a toy framework, whose arrays are crates of float32 or int32."""

import numpy as np

import anybatch as ab


class Crate:
    def __init__(self, values):
        self.values = values


class CrateAdapter(ab.Adapter):
    name = "crates"  # the module that defines the arrays
    narrowing_advice = "Crates hold only float32 and int32."

    def owns(self, cls):
        return issubclass(cls, Crate)

    def to_host(self, array):
        return array.values

    def emit(self, array):
        return Crate(array)

    def dtype_for(self, dtype):
        if dtype.kind in "biuf":
            return np.dtype("float32" if dtype.kind == "f" else "int32")
        return None  # the rest stays NumPy
