"""Batches of `MetaTensor`s that MONAI can index, decollate and invert."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from numbers import Number
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor, decollate_batch
from monai.transforms import PadListDataCollate
from monai.utils import MetaKeys, TraceKeys, TraceStatusKeys

from anybatch import Batcher, BatchError, Drop, Keep, Layout, Pad, Stack
from anybatch_adapters._presets import endless, joined, parts_of, rule_at, torch_options

__all__ = ["batcher"]

_ARRAYS = (torch.Tensor, np.ndarray)
_METADATA = Batcher(to="torch", rules={"irregular": Keep(convert=True), "operations": Keep()})


def batcher(**options: Any) -> Callable[[Iterable[Any]], Any]:
    """Return a replacement for `list_data_collate` or, with `pad=True`, `pad_list_data_collate`.

    `MetaTensor`s are batched with their metadata and copies of their histories, and a sample that
    is a list of crops gives one row for each.

    Args:
        **options: Those of `anybatch.Batcher`, but for `rows` and `return_layout`. `to` may be a
            `TorchAdapter`. `pad=True` centres images and leaves their channel axis alone.

    Raises:
        BatchError: An option is invalid, or doesn't suit MONAI.
    """
    options = torch_options("MONAI", options)
    if options.get("return_layout"):
        raise BatchError("return_layout: undo the padding with PadListDataCollate.inverse instead")
    rules = options["rules"]
    if not any("_meta_dict." in pattern for pattern in rules):
        rules.setdefault("**.*_meta_dict", _batch_meta_dicts)
    return _Collate({**options, "return_layout": True})


@dataclass
class _Field:
    """One path: its value in each row or `None`, and the user's rule that holds there."""

    path: str
    values: list[Any]
    rule: Any
    children: dict[Hashable, "_Field"]

    @property
    def has_meta(self) -> bool:
        return any(isinstance(value, MetaTensor) for value in self.values)

    @property
    def is_image(self) -> bool:
        """Whether its type alone says that it has channels and spatial axes."""
        rank = next((value.ndim for value in self.values if isinstance(value, _ARRAYS)), 0)
        return rank >= (2 if self.has_meta else 3)

    def leaves(self) -> Iterator["_Field"]:
        """Yield the fields from here down that may be stacked or padded."""
        if not self.children and isinstance(self.rule, Stack | Pad | None):
            yield self
        for child in self.children.values():
            yield from child.leaves()


# BatchInverseTransform undoes the padding only for a collate function of this base class.
class _Collate(PadListDataCollate):  # type: ignore[misc]
    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        self.options = options
        self.latest: tuple[dict[str, Pad], Batcher] = {}, Batcher(**options)
        pads = [rule for rule in options["rules"].values() if isinstance(rule, Pad)]
        self.may_nudge = all(rule.mode == "constant" and not rule.mask for rule in pads)

    def __call__(self, batch: Iterable[Any]) -> Any:
        if isinstance(batch, Mapping):
            raise BatchError("samples must be a list of samples, not a mapping")
        rows = [row for sample in batch for row in (sample if type(sample) is list else [sample])]
        root = self._survey("", [row for row in rows if row is not None], None, ())
        centred = _centring_rules(root) if self.options.get("pad") else {}
        known, core = self.latest
        if centred != known:
            core = Batcher(**{**self.options, "rules": {**self.options["rules"], **centred}})
            self.latest = centred, core
        made, layout = core(rows)
        return self._finish(root, made, layout, centred)

    def _survey(
        self, path: str, values: list[Any], inherited: Any, above: tuple[list[Any], ...]
    ) -> _Field:
        own = rule_at(path, self.options["rules"])
        field = _Field(path, values, own or inherited, {})
        one_array = own and path and any(isinstance(value, list) for value in values)
        if not (one_array or callable(own) or isinstance(own, Keep | Drop)):
            parts = [_parts(value, whole_sample=not path) for value in values]
            rows = zip(parts, values, *above, strict=True)
            if any(part and endless(value, tuple(outer)) for part, value, *outer in rows):
                return field
            for key in {key: None for part in parts for key in part}:
                column, below = [part.get(key) for part in parts], joined(path, key)
                field.children[key] = self._survey(below, column, field.rule, (*above, values))
        return field

    def _finish(self, field: _Field, made: Any, layout: Layout, centred: Mapping[str, Pad]) -> Any:
        """Turn what the core made of a field into what MONAI expects."""
        if made is None or callable(field.rule):
            return made
        if isinstance(made, torch.Tensor):
            in_centre = field.path in centred
            # Only a MetaTensor can record its padding, so an image is one even if it needed none.
            record = field.has_meta or (in_centre and field.is_image)
            return _finish_tensor(field, made, layout, in_centre and self.may_nudge, record)
        if isinstance(made, np.ndarray):  # of strings or dates
            return made if made.ndim < 2 else _PerSample(made)
        if type(made) is list:
            by_position = not field.path or any(isinstance(item, _ARRAYS) for item in made)
            if not (by_position and field.children):
                return _per_sample(made)
        children = field.children or {0: field}  # a bare sample, before its added keys
        if type(made) in (list, tuple):
            stayed = (child for child in children.values() if not isinstance(child.rule, Drop))
            children = dict(enumerate(stayed))
        parts = {
            key: self._finish(children[key], part, layout, centred) if key in children else part
            for key, part in _parts(made, whole_sample=True).items()
        }
        return _with_parts(made, parts)


def _parts(value: Any, whole_sample: bool) -> Mapping[Any, Any]:
    """Return the fields of a container that is batched field by field."""
    crops = isinstance(value, list) and any(isinstance(item, _ARRAYS) for item in value)
    return parts_of(value, lists=whole_sample or crops)


def _with_parts(container: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(container, list | tuple):
        return getattr(container, "_make", type(container))(parts.values())
    if isinstance(container, dict):
        container.update(parts)
    else:
        for name, part in parts.items():
            object.__setattr__(container, name, part)
    return container


# Padding


def _centring_rules(root: _Field) -> dict[str, Pad]:
    """Return the rules for `pad=True`. The user's are centred too, so that images stay aligned."""
    rules = {}
    for field, rank, spatial in _spatial_fields(root):
        rule = field.rule or Pad()
        if not isinstance(rule, Pad):
            continue
        channels = set(range(rank - spatial))
        axes = tuple(range(rank - spatial, rank)) if rule.axes is None else rule.axes
        padded = {axis % rank for axis in ([axes] if isinstance(axes, int) else axes)}
        if padded <= channels:
            continue
        if padded & channels or rule.side == "left":
            raise BatchError(
                f"'{field.path}' under {rule!r} would not line up with the images that pad=True "
                "centres. Leave pad=True out, and give each image a Pad rule",
                path=field.path,
            )
        rules[field.path] = rule if rule.like else replace(rule, axes=axes, side="center")
    return {path: rule for path, rule in rules.items() if rule.like is None or rule.like in rules}


def _spatial_fields(root: _Field) -> Iterator[tuple[_Field, int, int]]:
    """Yield the images and the arrays on their grids, with their rank and their spatial rank."""
    leaves = [(field, list(map(_shape, field.values))) for field in root.leaves()]
    grids = [[shape[1:] for shape in shapes] for field, shapes in leaves if field.is_image]
    for field, shapes in leaves:
        # An image is on its own grid. A mask without channels may also be on a larger one.
        if spatial := max((_shared_axes(shapes, grid) for grid in grids), default=0):
            yield field, max(map(len, shapes)), spatial


def _shared_axes(shapes: list[tuple[int, ...]], grid: list[tuple[int, ...]]) -> int:
    """Return the rank of a grid if each row that has both ends with its shape, and else 0."""
    pairs = [(shape, size) for shape, size in zip(shapes, grid, strict=True) if shape and size]
    if all(shape[-len(size) :] == size for shape, size in pairs):
        return max((len(size) for _, size in pairs), default=0)
    return 0


def _shape(value: Any) -> tuple[int, ...]:
    """Return the shape of an array or a list of numbers, and `()` for all else."""
    outer: tuple[Any, ...] = ()
    while isinstance(value, list) and value and not endless(value, outer):
        value, outer = value[0], (*outer, value)
    if outer:
        return tuple(map(len, outer)) if isinstance(value, Number) else ()
    return tuple(getattr(value, "shape", ())) if hasattr(value, "__array__") else ()


def _finish_tensor(
    field: _Field, tensor: torch.Tensor, layout: Layout, nudge: bool, record: bool
) -> Any:
    if not (nudge or record) or not isinstance(field.rule, Stack | Pad | None):
        return tensor
    room = np.array(tensor.shape[1:], np.int64)
    sizes = np.array([_shape(value) or room for value in field.values], np.int64)
    starts = np.zeros_like(sizes)
    if (sizes != room).any():
        starts[:] = layout.starts(field.path).tolist()
    if nudge:
        # MONAI crops from room // 2 - size // 2: one further than "center" for odd in even sizes.
        steps = (sizes % 2 > room % 2) & (sizes < room)
        for row, count in enumerate((steps @ tensor.stride()[1:]).tolist()):
            _roll(tensor[row], count)
        starts += steps
    return _with_metadata(field, tensor, sizes, starts) if record else tensor


def _roll(row: torch.Tensor, count: int) -> None:
    """Move the last elements of a contiguous tensor to its front, in place."""
    if count and row.is_cpu and not row.requires_grad:
        data, size = row.view(-1).view(torch.uint8).numpy().data, count * row.itemsize
        last = bytes(data[-size:])
        data[size:] = data[:-size]
        data[:size] = last
    elif count:
        row.copy_(row.roll(count))


def _padding_record(size: Any, start: Any, room: Any) -> dict[str, Any]:
    """Return the history entry that `PadListDataCollate.inverse` undoes by a centre crop."""
    margins = tuple(zip(start.tolist(), (room - size - start).tolist(), strict=True))
    record = {
        TraceKeys.CLASS_NAME: PadListDataCollate.__name__,
        TraceKeys.ID: id(_Collate),
        TraceKeys.TRACING: True,
        TraceKeys.DO_TRANSFORM: True,
        TraceKeys.ORIG_SIZE: tuple(size[1:].tolist()),
        TraceKeys.LAZY: False,
        TraceKeys.EXTRA_INFO: {"padded": margins},
    }
    if size[0] != room[0] or (start != room // 2 - size // 2).any():
        # The crop would be wrong. Under this status `Compose.inverse` refuses, giving the reason.
        reason = f"anybatch padded this image by {margins}, which a centre crop doesn't undo."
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


def _with_metadata(field: _Field, tensor: torch.Tensor, sizes: Any, starts: Any) -> Any:
    room = np.array(tensor.shape[1:], np.int64)
    images = [v if isinstance(v, MetaTensor) else MetaTensor([]) for v in field.values]
    _refuse(field, (sizes > room).any(axis=1), "would be truncated. Crop it with a transform")
    pending = [image.has_pending_operations for image in images]
    _refuse(field, pending, "has pending lazy operations. Run lazy transforms in a Compose")
    metas = [image.meta for image in images]
    histories = [image.applied_operations for image in images]
    if (sizes != room).any():
        for row, image in enumerate(images):
            histories[row] = [*histories[row], _padding_record(sizes[row], starts[row], room)]
            metas[row] = {**metas[row], MetaKeys.AFFINE: _translated(image.affine, starts[row, 1:])}
    meta, histories = _batch_metadata(field.path, metas, histories)
    cls = MetaTensor if type(tensor) is torch.Tensor else _stand_in_class(type(tensor))
    batch = cls(tensor)
    batch.meta, batch.applied_operations, batch.is_batch = meta, histories, True
    ranks = [value.spatial_ndim for value in field.values if isinstance(value, MetaTensor)]
    batch.spatial_ndim = min(*(ranks or [tensor.ndim - 2, 3]), max(tensor.ndim - 1, 1))
    return batch


def _refuse(field: _Field, at_fault: Any, problem: str) -> None:
    if rows := np.flatnonzero(at_fault).tolist():
        message = f"'{field.path}' in sample {rows[0]} {problem}"
        raise BatchError(message, path=field.path, samples=rows)


def _batch_meta_dicts(metas: list[Any]) -> Any:
    return _batch_metadata(None, [meta or {} for meta in metas], [None] * len(metas))[0]


def _batch_metadata(
    path: str | None, metas: list[Any], histories: list[Any]
) -> tuple[Any, list[Any]]:
    """Stack the entries that have one form in all rows, and keep the others per sample."""
    columns = {key: [meta.get(key) for meta in metas] for key in {k: 0 for m in metas for k in m}}
    irregular = [key for key, column in columns.items() if not _stacks(column)]
    try:
        made = _METADATA(_metadata_rows(metas, histories, irregular))
    except BatchError:  # rare, so only now is each entry tried alone
        irregular += [key for key in columns if key not in irregular and not _joins(columns[key])]
        try:
            made = _METADATA(_metadata_rows(metas, histories, irregular))
        except BatchError as error:  # its path and its fixes are not the user's
            problem = str(error).partition("\n")[0].removeprefix(f"'{error.path}' ")
            owner = "" if path is None else f" of '{path}'"
            where = f" in sample {error.samples[0]}" if error.samples else ""
            message = f"a metadata or history entry{owner}{where} {problem}\nRemove that entry."
            raise type(error)(message, path=path or "", samples=error.samples) from None
    kept = map(_per_sample, zip(*made["irregular"], strict=True))
    entries = made["regular"] | dict(zip(irregular, kept, strict=True))
    batched = {key: entries[key] for key in columns}
    absent = [[key for key in irregular if key not in meta] for meta in metas]
    return _PartialMeta(batched, absent) if any(absent) else batched, made["operations"]


def _metadata_rows(metas: list[Any], histories: list[Any], irregular: list[Any]) -> list[Any]:
    regular = [key for key in metas[0] if key not in irregular]
    return [
        {
            "regular": {key: meta[key] for key in regular},
            "irregular": [meta.get(key) for key in irregular],
            "operations": history,
        }
        for meta, history in zip(metas, histories, strict=True)
    ]


def _joins(column: list[Any]) -> bool:
    """Tell whether one dtype holds all these values."""
    try:
        Batcher(to="torch")(column)
    except BatchError:
        return False
    return True


def _stacks(column: list[Any]) -> bool:
    shapes = set(map(_numeric_shape, column))
    return len(shapes) == 1 and None not in shapes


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
    """Metadata with keys that some samples lack, and lack again when they are split off."""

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


@cache
def _stand_in_class(carrier: type[torch.Tensor]) -> Any:
    """Return a worker's `MetaTensor`. It travels as a `carrier`, which needs no descriptor."""

    class StandIn(MetaTensor):  # type: ignore[misc]
        def __reduce_ex__(self, protocol: Any) -> Any:
            return _rebuild, (self.as_subclass(carrier), vars(self))

    return StandIn


def _rebuild(tensor: torch.Tensor, attributes: dict[str, Any]) -> Any:
    image = tensor.as_subclass(MetaTensor)
    vars(image).update(attributes)
    return image
