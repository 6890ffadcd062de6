"""What the routes of the array API fill share: moving, casting, and filler."""

from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from anybatch._dtypes.casts import assign
from anybatch._dtypes.names import DType, dtype_of, in_namespace, number_kind
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel.python import Shape
from anybatch._plan.plan import FieldSchema


class Workshop:
    """Makes the parts of one field, in the library and on the device of one resident array.

    Attributes:
        xp: That library's namespace.
        owner: Its adapter.
        dtype: The field's.
        filler: The pad value, on the host.
    """

    def __init__(self, resident: Any, schema: FieldSchema) -> None:
        owner = owner_of(resident)
        assert owner is not None
        self.xp, self.owner = array_api_compat.array_namespace(resident), owner
        self.dtype = schema.cast.dtype
        self.filler = np.zeros((), self.dtype) if schema.filler is None else schema.filler
        self._resident = resident
        self._fillers: dict[DType, Any] = {}
        self._blanks: dict[tuple[Shape, DType], Any] = {}

    def upload(self, array: NDArray[Any]) -> Any:
        """Return a host array on the device. Nothing else may use that array from now on."""
        return self.owner.emit_beside(array, self._resident)

    def cast(self, source: Any) -> Any:
        """Return any array on the device, in the field's dtype. Masked cells become filler."""
        if isinstance(source, np.ndarray):
            array = np.empty(source.shape, self.dtype)
            assign(array, np.asarray(source))
            np.copyto(array, self.filler, where=np.ma.getmask(source))
            return self.upload(array)
        wanted = in_namespace(self.xp, self.dtype)
        if source.dtype == wanted:
            return source
        if number_kind(dtype_of(source)) == "c" and number_kind(self.dtype) != "c":
            source = self.xp.real(source)
        return source if source.dtype == wanted else self.xp.astype(source, wanted)

    def blank(self, shape: Shape, dtype: DType | None = None) -> Any:
        """Return filler of a shape, as a view of one element. By default, in the field's dtype."""
        dtype = self.dtype if dtype is None else dtype
        if dtype not in self._fillers:
            element = np.empty((), dtype)
            assign(element, self.filler)
            self._fillers[dtype] = self.upload(element)
        if (shape, dtype) not in self._blanks:
            self._blanks[shape, dtype] = self.xp.broadcast_to(self._fillers[dtype], shape)
        return self._blanks[shape, dtype]
