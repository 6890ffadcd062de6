"""What the routes of the array API fill share: moving, casting, and filler."""

from typing import Any

import array_api_compat
import numpy as np
from numpy.typing import NDArray

from anybatch._columns.columns import Column
from anybatch._dtypes.casts import assign
from anybatch._dtypes.names import DType, dtype_of, in_namespace, is_extension, number_kind
from anybatch._fill.host import fill_host
from anybatch._fill.threads import Copies
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel.python import Shape
from anybatch._plan.plan import FieldPlan, FieldSchema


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
        """Return any array on the device, in the field's dtype."""
        if isinstance(source, np.ndarray):
            return self.upload(self.cast_on_host(source))
        wanted = in_namespace(self.xp, self.dtype)
        if source.dtype == wanted:
            return source
        if number_kind(dtype_of(source)) == "c" and number_kind(self.dtype) != "c":
            source = self.xp.real(source)
        return source if source.dtype == wanted else self.xp.astype(source, wanted)

    def own_copy(self, view: Any) -> Any:
        """Return a view's values in an array of their own: torch limits what a view may do."""
        return self.xp.concat([view])

    def cast_on_host(self, source: NDArray[Any]) -> NDArray[Any]:
        """Return a copy in the field's dtype, with filler in the masked cells."""
        array = np.empty(source.shape, self.dtype)
        assign(array, np.asarray(source))
        np.copyto(array, self.filler, where=np.ma.getmask(source))
        return array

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


def can_be_indexed(dtype: DType) -> bool:
    """Tell whether every library has `take` for a dtype. torch lacks it for a few."""
    if number_kind(dtype) == "u":
        return dtype.itemsize == 1
    return not is_extension(dtype) or dtype.name == "bfloat16"


def filled_on_host(column: Column, field: FieldPlan, target: Adapter) -> NDArray[Any]:
    """Return the finished field of a column whose sources are all NumPy's."""
    array = np.empty(field.placement.shape, field.schema.cast.dtype)
    copies = Copies(threads=1)
    fill_host(array, column._replace(resident=False), field, target, copies)
    copies.finish()
    return array
