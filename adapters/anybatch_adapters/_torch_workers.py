"""How tensors look in a loader's worker, and how they leave it."""

import copy
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray

from anybatch import Adapter, BatchError
from anybatch_adapters._torch_private import (
    ignoring_subclasses,
    no_torch_function,
    rebuild_subclass,
)
from anybatch_adapters._torch_tensors import dense, wrap

# The ways of pickling that send just a tensor's values, class and attributes.
_PLAIN_WAYS = (torch.Tensor.__reduce_ex__, torch.nn.Parameter.__reduce_ex__)


def stand_in(adapter: Adapter, array: NDArray[Any], stays: bool) -> torch.Tensor:
    """Return a tensor over a finished array, of a class that serves this adapter alone.

    `stays` means that the parent will neither move nor pin it.
    """
    return wrap(array).as_subclass(_stand_in_class(adapter, stays))


def recipe(adapter: Adapter, array: Any, carry: Callable[[NDArray[Any]], Any]) -> Any:
    """Return how a kept tensor is built again in the parent."""
    # torch's way between processes drops lazy signs, attributes and a quantizer.
    if not array.is_cpu:
        return None
    cls: Any = type(array)
    is_wrapper = cls.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if cls.__reduce_ex__ in _PLAIN_WAYS and not is_wrapper:
        with suppress(BatchError):  # it is more than a block of values
            values = carry(adapter.to_host(dense(array).detach()))
            return _rebuilt, (values, cls, array.__getstate__(), array.requires_grad)
    return array.__reduce_ex__(pickle.DEFAULT_PROTOCOL)


@cache
def _stand_in_class(adapter: Adapter, stays: bool) -> type[torch.Tensor]:
    class StandIn(torch.Tensor):
        # A tensor computed from a stand-in has to be one only if the parent must move or pin it.
        __torch_function__: Any = no_torch_function if stays else classmethod(_keeping_the_class)

        def detach(self) -> torch.Tensor:  # Parameter insists on the same class
            return dense(self).detach().as_subclass(StandIn)

        def __reduce_ex__(self, protocol: Any) -> Any:
            if self.requires_grad:
                return torch.Tensor.requires_grad_, (self.detach(),)
            return dense(self).__reduce_ex__(protocol)

        def __deepcopy__(self, memo: dict[int, Any]) -> Any:
            return copy.deepcopy(dense(self), memo).as_subclass(StandIn)

    return StandIn


def _keeping_the_class(
    cls: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    def kept(value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(kept, value))
        plain = type(value) is torch.Tensor and value.layout is torch.strided
        return (
            value.as_subclass(cls)
            if plain and not (value.is_nested or value.is_quantized)
            else value
        )

    with ignoring_subclasses():
        return kept(function(*args, **kwargs or {}))


def _rebuilt(values: NDArray[Any], cls: type, state: Any, requires_grad: bool) -> torch.Tensor:
    tensor = rebuild_subclass(wrap, cls, (values,), state)
    return tensor.requires_grad_() if requires_grad else tensor
