"""Batches of `MetaTensor`s that MONAI can index, decollate and invert."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import Any, Unpack

import numpy as np
import torch
from monai.data import MetaObj, MetaTensor, decollate_batch
from monai.transforms import PadListDataCollate
from monai.utils import MetaKeys, TraceKeys, TraceStatusKeys

from anybatch import Batcher, BatchError, Keep, Pad, Stack
from anybatch.extend import Field, Options, Preset, error, given
from anybatch_adapters._presets import refuse_truncation, torch_options

__all__ = ["batcher"]

_STACKED = Batcher(to="torch")
_CONVERTED = Batcher(to="torch", rules={"0": Keep(convert=True)})
_COPIED = Batcher(rules={"0": Keep()})
_form = attrgetter("dtype", "shape")
_LEAVES = (str, int, float, type(None), np.ndarray, np.generic, torch.Tensor)  # hold no containers


def batcher(**options: Unpack[Options]) -> Callable[[Iterable[Any]], Any]:
    """Return a replacement for `list_data_collate` or, with `pad=True`, `pad_list_data_collate`.

    `MetaTensor`s are batched with their metadata and copies of their histories, and a sample that
    is a list of crops gives one row for each.

    Args:
        **options: Those of `anybatch.Batcher`, but for `rows` and `return_layout`. `to` may be a
            `TorchAdapter`. `pad=True` centres images and leaves their channel axis alone.

    Raises:
        BatchError: An option is invalid, or doesn't suit MONAI.
    """
    if decollate_batch(_PerSample([[1], [2]])) != [[1], [2]]:
        raise BatchError("this MONAI would mix up values that are kept per sample. Install 1.6")
    checked = torch_options("MONAI", options)
    if checked.get("return_layout"):
        raise BatchError("return_layout: undo the padding with PadListDataCollate.inverse instead")
    rules = checked["rules"]
    if not any("_meta_dict." in pattern for pattern in rules):
        rules.setdefault("**.*_meta_dict", _batch_meta_dicts)
    if checked.get("pad"):
        checked["rules"] = {pattern: _without_right_side(rule) for pattern, rule in rules.items()}
    return _Collate(**checked)


# BatchInverseTransform undoes the padding only for a collate function of MONAI's base class.
class _Collate(Preset, PadListDataCollate):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        PadListDataCollate.__init__(self)
        Preset.__init__(self, **options)

    def __reduce__(self) -> Any:
        return partial(batcher, **self.options), ()

    def __setstate__(self, format_1: dict[str, Any]) -> None:
        _Collate.__init__(self, **format_1["options"] | {"return_layout": False})

    def unwrap(self, samples: list[Any]) -> list[Any]:
        """Give each crop a row of its own."""
        return [row for sample in samples for row in (sample if type(sample) is list else [sample])]

    def default_rules(self, samples: list[Any]) -> dict[str, Pad]:
        """Under `pad=True`, centre the images and all that lies on their grids."""
        rules, likes = {}, {}
        fields = self.fields(samples) if self.options.get("pad") else []
        with torch._C.DisableTorchFunctionSubclass():  # a MetaTensor is slow to give its shape
            found = list(_spatial_fields(fields))
        for field, rank, spatial_rank in found:
            own, spatial = field.rule or Pad(), tuple(range(rank - spatial_rank, rank))
            if isinstance(own, Pad) and _pads_space(field.path, own, spatial):
                rules[field.path], likes[field.path] = Pad(axes=spatial, side="center"), own.like
        return {path: rule for path, rule in rules.items() if likes[path] in (None, *rules)}

    @cached_property
    def _in_example(self) -> dict[str, Field]:
        return {one.path: one for one in self.fields(self.unwrap([self.options.get("example")]))}

    def wrap(self, field: Field, batched: Any) -> Any:
        if isinstance(batched, np.ndarray):  # of strings or dates
            return batched if batched.ndim < 2 else _PerSample(batched)
        if type(batched) is list and not field.children:
            return _per_sample(batched)
        if field.margins is None:
            return batched
        margins, centred = field.margins, field.default is not None
        # Only a MetaTensor can record its padding, so an image is one even if it needed none.
        known = self._in_example.get(field.path, field)  # the whole batch may lack it
        is_image = _has_metadata(field) or _has_metadata(known) or (centred and _is_image(known))
        if margins.any():
            if is_image:
                refuse_truncation(field.path, margins)
            pads = [rule for rule in self.options["rules"].values() if isinstance(rule, Pad)]
            if centred and all(rule.mode == "constant" and not rule.mask for rule in pads):
                margins = _nudge(batched, margins)
        return _with_metadata(field, batched, margins) if is_image else batched


def _has_metadata(field: Field) -> bool:
    return any(isinstance(value, MetaTensor) for value in field.values)


def _is_image(field: Field) -> bool:
    """Tell whether a field's type alone says that it has channels and spatial axes."""
    ranks = (value.ndim for value in field.values if isinstance(value, torch.Tensor | np.ndarray))
    return next(ranks, 0) >= (2 if _has_metadata(field) else 3)


# Padding


def _without_right_side(rule: Any) -> Any:
    """Let `side="right"` count as no choice, so that such a rule on an image is centred too."""
    if isinstance(rule, Pad) and rule.side == "right":
        return Pad(**{name: value for name, value in given(rule).items() if name != "side"})
    return rule


def _spatial_fields(fields: list[Field]) -> Iterator[tuple[Field, int, int]]:
    """Yield the images and the arrays on their grids, with their rank and their spatial rank."""
    arrays = {one: one.shapes for one in fields if isinstance(one.rule, Stack | Pad | None)}
    grids = [[shape[1:] for shape in shapes] for one, shapes in arrays.items() if _is_image(one)]
    for field, shapes in arrays.items():
        # An image is on its own grid. A mask without channels may also be on a larger one.
        if spatial_rank := max((_shared_axes(shapes, grid) for grid in grids), default=0):
            yield field, max(map(len, shapes)), spatial_rank


def _shared_axes(shapes: list[tuple[int, ...]], grid: list[tuple[int, ...]]) -> int:
    """Return the rank of a grid if each row that has both ends with its shape, and else 0."""
    pairs = [(shape, size) for shape, size in zip(shapes, grid, strict=True) if shape and size]
    if all(shape[-len(size) :] == size for shape, size in pairs):
        return max((len(size) for _, size in pairs), default=0)
    return 0


def _pads_space(path: str, rule: Pad, spatial: tuple[int, ...]) -> bool:
    """Tell whether a rule pads spatial axes, and fail if it can't be centred then."""
    axes = spatial if rule.axes is None else np.ravel(rule.axes) % (spatial[-1] + 1)
    is_spatial = [axis in spatial for axis in axes]
    if any(is_spatial) and (rule.side == "left" or not all(is_spatial)):
        problem = f"under {rule!r} would not line up with the images that pad=True centres"
        advice = "Leave pad=True out, and give each image a Pad rule."
        raise error(BatchError, path, problem, advice=advice)
    return any(is_spatial)


def _nudge(tensor: torch.Tensor, margins: Any) -> Any:
    """Move each row to where MONAI crops it from, in place, and return the new margins.

    MONAI's crop starts at `padded // 2 - size // 2`. For an odd size padded to an even one, that
    is one voxel later than where `side="center"` puts the image.
    """
    padding, room = margins.sum(axis=-1), np.array(tensor.shape[1:])
    steps = (padding > 0) & (padding % 2 == 1) & (room % 2 == 0)
    for row, count in enumerate((steps @ tensor.stride()[1:]).tolist()):
        _roll(tensor[row], count)
    return margins + steps[..., None] * [1, -1]


def _roll(row: torch.Tensor, count: int) -> None:
    """Move the last elements of a contiguous tensor to its front, in place."""
    if count and row.is_cpu and not row.requires_grad:
        data, size = row.view(-1).view(torch.uint8).numpy().data, count * row.itemsize
        last = bytes(data[-size:])
        data[size:] = data[:-size]
        data[:size] = last
    elif count:
        row.copy_(row.roll(count))


def _padding_record(margins: Any, room: Any) -> dict[str, Any]:
    """Return the history entry that `PadListDataCollate.inverse` undoes by a centre crop."""
    size, padded = room - margins.sum(axis=-1), tuple(map(tuple, margins.tolist()))
    record = {
        TraceKeys.CLASS_NAME: PadListDataCollate.__name__,
        TraceKeys.ID: id(_Collate),
        TraceKeys.TRACING: True,
        TraceKeys.DO_TRANSFORM: True,
        TraceKeys.ORIG_SIZE: tuple(size[1:].tolist()),
        TraceKeys.LAZY: False,
        TraceKeys.EXTRA_INFO: {"padded": padded},
    }
    if size[0] != room[0] or (margins[:, 0] != room // 2 - size // 2).any():
        # The crop would be wrong. Under this status `Compose.inverse` refuses, giving the reason.
        reason = f"anybatch padded this image by {padded}, which a centre crop doesn't undo."
        record[TraceKeys.CLASS_NAME] = "anybatch.Pad"
        record[TraceKeys.STATUSES] = {TraceStatusKeys.PENDING_DURING_APPLY: [reason]}
    return record


def _translated(affine: Any, start: Any) -> Any:
    """Return the affine under which voxels moved by `start` keep their place in the world."""
    moved = np.array(affine.tolist() if isinstance(affine, torch.Tensor) else affine, np.float64)
    axes = min(len(start), len(moved) - 1)
    moved[:-1, -1] -= moved[:-1, :axes] @ start[:axes]
    return moved


# Metadata


def _with_metadata(field: Field, tensor: torch.Tensor, margins: Any) -> Any:
    """Return a batched image as a `MetaTensor`, with its padding in its affines and histories."""
    images = [v if isinstance(v, MetaTensor) else MetaTensor([]) for v in field.values]
    if pending := [row for row, image in enumerate(images) if image.has_pending_operations]:
        problem = f"in sample {pending[0]} has pending lazy operations"
        advice = "Run lazy transforms in a Compose."
        raise error(BatchError, field.path, problem, samples=pending, advice=advice)
    metas = [image.meta for image in images]
    histories = [image.applied_operations for image in images]
    if margins.any():
        room = np.array(tensor.shape[1:])
        for row, image in enumerate(images):
            affine = _translated(image.affine, margins[row, 1:, 0])
            metas[row] = {**metas[row], MetaKeys.AFFINE: affine}
            histories[row] = [*histories[row], _padding_record(margins[row], room)]
    batch = _as_meta_tensor(tensor)
    MetaObj.__init__(batch)
    batch.meta = _batch_meta_dicts(metas, field.path)
    batch.applied_operations = _copied_histories(histories, field.path)
    batch.is_batch = True
    if hasattr(MetaTensor, "spatial_ndim"):  # MONAI 1.6.0 has none
        ranks = [value.spatial_ndim for value in field.values if isinstance(value, MetaTensor)]
        batch.spatial_ndim = min(*(ranks or [tensor.ndim - 2, 3]), max(tensor.ndim - 1, 1))
    return batch


def _batch_meta_dicts(metas: list[Any], path: str = "") -> Any:
    """Stack each entry that has one shape in all rows, and keep any other per sample."""
    metas = [meta or {} for meta in metas]
    keys = dict.fromkeys(chain.from_iterable(metas))
    columns = {key: [meta.get(key) for meta in metas] for key in keys}
    entries = {key: _batch_entry(values, path) for key, values in columns.items()}
    if all(len(meta) == len(keys) for meta in metas):
        return entries
    return _PartialMeta(entries, [[key for key in keys if key not in meta] for meta in metas])


def _batch_entry(values: list[Any], path: str) -> Any:
    if set(map(type, values)) == {np.ndarray} and len(set(map(_form, values))) == 1:
        with suppress(TypeError, ValueError):  # torch has no such dtype
            return torch.from_numpy(np.array(values))  # a file's header has dozens of these
    if all(isinstance(value, str) for value in values):
        return values
    shapes = set(map(_numeric_shape, values))
    if len(shapes) == 1 and None not in shapes:
        with suppress(BatchError):  # no one dtype holds them all
            return _STACKED(values)
    return _per_sample(_kept(values, _CONVERTED, path))


def _copied_histories(histories: list[Any], path: str) -> list[Any]:
    """Copy the lists and dicts of each row's history, since inverting pops from them."""

    def copied(node: Any) -> Any:
        if type(node) is dict:
            return {k: v if isinstance(v, _LEAVES) else copied(v) for k, v in node.items()}
        if type(node) in (list, tuple):
            return type(node)([v if isinstance(v, _LEAVES) else copied(v) for v in node])
        return _kept([node], _COPIED, path)[0]

    try:
        return list(map(copied, histories))
    except RecursionError:
        return _kept(histories, _COPIED, path)  # fails, and names the sample


def _kept(values: list[Any], keeper: Batcher, path: str) -> list[Any]:
    """Return copies of each row's metadata entry or history."""
    try:
        return keeper([(value,) for value in values])[0]
    except BatchError as failure:  # its path and its fixes are not the user's
        owner = f" of '{path}'" if path else ""
        where = f" in sample {failure.samples[0]}" if failure.samples else ""
        message = f"a metadata or history entry{owner}{where} {failure.problem}\nRemove that entry."
        raise type(failure)(message, path=path, samples=failure.samples) from None


def _numeric_shape(value: Any) -> tuple[int, ...] | None:
    if isinstance(value, np.ndarray | np.generic):
        return value.shape if value.dtype.kind in "biufc" else None
    if isinstance(value, torch.Tensor):
        return value.shape
    return () if type(value) in (bool, int, float) else None


# `decollate_batch` reads a list as transposed fields, unless it looks like a 0-d array: then it
# takes `item()` as it is. These two classes use that to say how they split into samples.


class _PerSample(list[Any]):
    """A list with one entry per sample."""

    ndim = 0

    def item(self) -> list[Any]:
        return list(self)


class _PartialMeta(dict[Any, Any]):
    """Batched metadata that remembers which keys each sample lacked, and splits without them."""

    ndim = 0

    def __init__(self, entries: dict[Any, Any], absent: list[list[Any]]) -> None:
        super().__init__(entries)
        self.absent = absent

    def copy(self) -> "_PartialMeta":
        return _PartialMeta(self, self.absent)

    def item(self) -> list[dict[Any, Any]]:
        rows = zip(decollate_batch(dict(self)), self.absent, strict=True)
        return [{key: row[key] for key in row if key not in absent} for row, absent in rows]


def _per_sample(values: Iterable[Any]) -> list[Any]:
    kept = list(values)
    return kept if all(isinstance(value, str | bytes) for value in kept) else _PerSample(kept)


# Workers


def _as_meta_tensor(tensor: torch.Tensor) -> Any:
    """Return a `MetaTensor` with no attributes yet. In a worker it is a stand-in."""
    cls = type(tensor)
    return tensor.as_subclass(MetaTensor if cls is torch.Tensor else _stand_in_class(cls))


@cache
def _stand_in_class(carrier: type[torch.Tensor]) -> Any:
    """Return a `MetaTensor` class whose values leave the worker as a `carrier` does."""

    class StandIn(MetaTensor):  # type: ignore[misc]
        def __reduce_ex__(self, protocol: Any) -> Any:
            return _rebuild, (self.as_subclass(carrier), vars(self))

    return StandIn


def _rebuild(tensor: torch.Tensor, attributes: dict[str, Any]) -> Any:
    image = _as_meta_tensor(tensor)
    vars(image).update(attributes)
    return image
