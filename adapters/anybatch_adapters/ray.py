"""A collate function for Ray Data."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray
from ray.data.collate_fn import ArrowBatchCollateFn

from anybatch import Adapter, Batcher, BatchError, Concat, StructureError
from anybatch.extend import Options, Preset, error, map_tree

__all__ = ["batcher"]


def batcher(**options: Unpack[Options]) -> Callable[[Any], dict[str, Any]]:
    """Return a picklable, thread-safe function that turns Ray's columns into a flat batch.

    Nested fields come out under their paths, such as `"target.boxes"`, since Ray takes no others.

    Args:
        **options: Those of `anybatch.Batcher`, except `return_layout`. Give `to="torch"` for
            `iter_torch_batches`, `to="jax"` for `iter_jax_batches`, and no `to` for `map_batches`.
            A `TorchAdapter` places tensors that stand beside strings, which Ray doesn't move.

    Raises:
        BatchError: An option is invalid, or Ray can't take what it would make.
    """
    _check_options(options)
    return _Collator(options)


# Ray picks the input's format by base class. As NumPy, integers with nulls would come as floats.
class _Collator(ArrowBatchCollateFn):  # type: ignore[misc]
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._to = options.get("to") or "numpy"
        options = {**options, "to": _ForJax() if self._to == "jax" else self._to}
        self._batcher = Batcher(**options)

    def __call__(self, batch: Any) -> dict[str, Any]:
        flat = _flattened(self._batcher.columns(batch))
        if self._to != "numpy":
            self._check_arrays(flat)
            self._warn_of_a_second_move(flat)
        return flat

    def _check_arrays(self, flat: dict[str, Any]) -> None:
        """Refuse what Ray's iterators would fail on, join, or leave on the CPU without a word."""
        others = [path for path, value in flat.items() if not self._is_array(value)]
        # An adapter places its tensors itself. But Ray joins the lists of a batch of only lists.
        if not others or (isinstance(self._to, Adapter) and len(others) < len(flat)):
            return
        path = others[0]
        what = "is null in this whole batch" if flat[path] is None else "is no numeric array"
        problem = f"{what}, and Ray sends only batches of such arrays to a device"
        fixes = [f'  rules={{"{path}": Drop()}}   leave it out']
        if self._to == "torch" and len(others) < len(flat):
            fixes.append("  to=TorchAdapter(device)   keep it, and let anybatch place the tensors")
        raise error(StructureError, path, problem, advice="\n".join(fixes))

    def _warn_of_a_second_move(self, flat: dict[str, Any]) -> None:
        """Ray has the last word on a batch of only tensors, and doesn't tell us its device."""
        device = getattr(self._to, "device", None)
        if device is not None and device.type != "cpu" and all(map(self._is_array, flat.values())):
            warnings.warn(
                f"anybatch: Ray moves a batch of only tensors from {device} to the device of "
                "iter_torch_batches, which outside Ray Train is the CPU by default. Give that call "
                f'device="{device}". Then to="torch" is enough here.',
                RuntimeWarning,
                stacklevel=2,
            )

    def _is_array(self, value: Any) -> bool:
        if self._to == "jax":
            return isinstance(value, np.ndarray) and value.dtype.kind not in "OSUTMm"
        return hasattr(value, "pin_memory")


class _ForJax(Adapter):
    """Emits NumPy for Ray to shard, in JAX's dtypes: Ray would let wide integers wrap."""

    name = "jax"

    def __init__(self) -> None:
        from anybatch_adapters.jax import JaxAdapter

        self._jax = JaxAdapter()
        self.narrowing_advice = self._jax.narrowing_advice

    def owns(self, cls: type) -> bool:
        return False

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def dtype_for(self, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
        return self._jax.dtype_for(dtype)

    def emit(self, array: NDArray[Any]) -> NDArray[Any]:
        return array


def _flattened(batch: Any) -> dict[str, Any]:
    """Return a batch's fields by their paths."""
    flat: dict[str, Any] = {}

    def is_field(path: str, node: Any) -> bool:
        return not isinstance(node, Mapping | tuple)

    def collect(path: str, node: Any) -> Any:
        if is_field(path, node):
            if path in flat:
                raise error(StructureError, path, "is the path of two fields. Rename one of them")
            flat[path] = node
        return node

    map_tree(collect, batch, is_leaf=is_field)
    return flat


def _check_options(options: Options) -> None:
    Preset(**options)  # refuses what is no option of a Batcher
    to = options.get("to")
    torch_adapter = isinstance(to, Adapter) and to.name == "torch"
    if not torch_adapter and to not in (None, "numpy", "torch", "jax"):
        raise BatchError(
            f'to must be "numpy", "torch", a TorchAdapter or "jax", which Ray shards, not {to!r}'
        )
    if options.get("return_layout"):
        raise BatchError(
            "return_layout: Ray takes only a dict of arrays. Use Pad's mask or lengths instead"
        )
    for pattern, rule in (options.get("rules") or {}).items():
        if isinstance(rule, Concat) and not (torch_adapter or to == "torch"):
            raise BatchError(
                f"rules[{pattern!r}]: Concat leaves no batch axis for Ray to shard or to read as "
                'rows. Use Pad, or to="torch" with iter_torch_batches'
            )
