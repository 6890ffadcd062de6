"""The dict that a batch of tensors is, and all that torch must be told about it."""

from collections import OrderedDict
from typing import Any, Self

import torch
from torch.utils import _pytree  # torch has no public way to add a class to its pytrees

from anybatch.extend import map_tree

_TORCH_SAVE_PROTOCOL = 2


class Batch(dict[str, Any]):
    """A model's keyword arguments."""

    def to(
        self, device: Any = None, dtype: torch.dtype | None = None, *, non_blocking: bool = False
    ) -> Self:
        """Return a batch with its tensors on `device`, and those of floats in `dtype`."""
        if isinstance(device, torch.dtype):
            device, dtype = None, device

        def moved(path: str, node: Any) -> Any:
            if not isinstance(node, torch.Tensor):
                return node
            own_dtype = dtype if node.is_floating_point() else None
            return node.to(device=device, dtype=own_dtype, non_blocking=non_blocking)

        return map_tree(moved, self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        # By default `torch.load` builds no other dict, unless the reader has allowed its class.
        cls = OrderedDict if protocol <= _TORCH_SAVE_PROTOCOL else type(self)
        return cls, (), None, None, iter(self.items())


def _flatten(batch: Batch) -> tuple[list[Any], list[str]]:
    return list(batch.values()), list(batch)


def _flatten_with_keys(batch: Batch) -> tuple[list[tuple[Any, Any]], list[str]]:
    return [(_pytree.MappingKey(key), value) for key, value in batch.items()], list(batch)


def _unflatten(values: Any, keys: list[str]) -> Batch:
    return Batch(zip(keys, values, strict=True))


_pytree.register_pytree_node(
    Batch,
    _flatten,
    _unflatten,
    serialized_type_name="anybatch_adapters.transformers.Batch",
    flatten_with_keys_fn=_flatten_with_keys,
)
