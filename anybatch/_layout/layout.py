"""The record of how a batch was made, and what can be asked of it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from anybatch._columns.columns import Columns
from anybatch._emit import to_target
from anybatch._errors import BatchError, ShapeError, StructureError, fault, newer_release
from anybatch._fill.added import cast_table
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import resolve, sliceable
from anybatch._layout.crop import by_sample, crop
from anybatch._layout.record import NO_BATCH, Record, placement_in, record_of
from anybatch._options.arguments import whole_number, whole_numbers
from anybatch._plan import table_cast
from anybatch._plan.placement import Placement
from anybatch._plan.plan import Plan
from anybatch._trees.paths import nearest, prefixes
from anybatch._workers.process import in_worker

_FORMAT = 3


class Layout:
    """How a batch was made: small, picklable, and returned under `return_layout=True`.

    It holds sizes, not masks or data. Its methods build arrays in the batch's framework, with an
    entry for each of the batch's `B` rows, filler included. For a batch of groups they have a
    leading axis too. Of a field under `inner`, they describe the outermost `Concat`.
    """

    __module__ = "anybatch"

    _target: Adapter
    _count: int
    _rows: int
    _root: Record
    _groups: Sequence["Layout"] = ()

    def __init__(self) -> None:
        raise BatchError("a Layout comes from a call with return_layout=True")

    def __len__(self) -> int:
        """Return the number of real samples."""
        return self._count

    def __repr__(self) -> str:
        groups = f"{len(self._groups)} groups of " if self._groups else ""
        return f"<Layout of {self._count} samples in {groups}{self._rows} rows>"

    def shapes(self, path: str) -> Any:
        """Return each sample's size after truncation, as `(B, rank)`."""
        return self._table(path, lambda one: one._placement(path).sizes())

    def starts(self, path: str) -> Any:
        """Return where each sample starts in its row, or under `Concat` in the whole array."""
        return self._table(path, lambda one: one._placement(path).starts())

    def mask(self, path: str) -> Any:
        """Return a mask over the batch axis and the padded axes that is false on padding.

        Under `Concat` with a size option, it is over the joined axis. It knows only sizes, so it is
        true on the masked cells of a masked array.
        """
        placement = self._placement(path)
        if placement.concat is not None and not placement.sized:
            raise fault(BatchError, path, "is concatenated, so it has offsets, not a mask")
        return self._table(path, lambda one: one._placement(path).mask())

    def offsets(self, path: str) -> Any:
        """Return where each sample of a concatenated field starts and the last ends: `(B + 1,)`."""
        placement = self._placement(path)
        if placement.concat is None:
            raise fault(BatchError, path, "is not concatenated, so it has a mask, not offsets")
        return self._table(path, lambda one: one._placement(path).offsets())

    def present(self, path: str) -> Any:
        """Return which rows had a value other than `None` for a field, as `(B,)`."""
        return self._table(path, lambda one: one._present(path))

    def row_mask(self) -> Any:
        """Return which rows are real samples, as `(B,)`."""
        return self._table("", lambda one: np.arange(one._rows) < one._count)

    def crop(
        self,
        array: Any,
        like: str,
        axes: int | Sequence[int] | None = None,
        stride: int | Sequence[int] = 1,
    ) -> list[Any]:
        """Cut a model's output into one part per real sample, each of that sample's size.

        The parts are views, where the framework has such. Under `inner`, a sample's part is a list
        with a part for each item, and the axes are the items' own; with none to cut, as for one
        score per item, it is one array. A batch of groups gives a list of parts for each group.

        Args:
            array: Any framework's array, with the batch's rows, or concatenated as `like` is. A
                container of such gives a container for each sample, with its scalars as they are.
            like: The path of the field whose sizes to cut to.
            axes: The axes to cut, counted without the batch axis in both arrays. Negative ones
                suit arrays of different rank. They default to the rule's.
            stride: How many times smaller than the field the array is, rounding up: an int, or one
                for each of those axes.
        """
        if count := len(self._groups):
            parts = by_sample(array, lambda one: _entries(one, count), count)
            each = zip(self._groups, parts, strict=True)
            return [group.crop(part, like, axes, stride) for group, part in each]
        self._placement(like)
        return by_sample(array, lambda one: self._cropped(one, like, axes, stride), self._count)

    def __getstate__(self) -> dict[str, Any]:
        sizes = {"count": self._count, "rows": self._rows}
        return {
            "format": _FORMAT,
            "target": self._target,
            **sizes,
            "root": self._root,
            "groups": self._groups,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _FORMAT:
            raise newer_release("Layout", f"format {state['format']}")
        self._target, self._root = resolve(state["target"]), state["root"]
        self._count, self._rows = state["count"], state["rows"]
        self._groups = state.get("groups", ())

    def _cropped(self, array: Any, like: str, axes: Any, stride: Any) -> list[Any]:
        record = self._find(like)[-1]
        *outer, placement = [placement_in(one) for one in (*record.get("outer", ()), record)]
        has_only_items = len(array.shape) == 1 and placement.concat is None
        if outer and (has_only_items or (record["axes"] if axes is None else axes) in ((), [])):
            placement, axes = outer.pop(), 0  # there is nothing to cut inside an item
        cut = self._axes_to_cut(like, axes, placement.shapes.shape[1])
        strides = whole_numbers("stride", stride, least=1)
        if not isinstance(strides, tuple):
            strides = (strides,) * len(cut)
        if len(strides) != len(cut):
            raise BatchError(f"stride={strides} needs one entry for each of the axes {cut}")
        parts = crop(array, like, placement, dict(zip(cut, strides, strict=True)))
        for level in reversed(outer):
            parts = [parts[start:stop] for start, stop in pairwise(level.offsets().tolist())]
        return parts[: self._count]

    def _present(self, path: str) -> Any:
        present = np.arange(self._rows) < self._count
        for record in self._find(path, below_none=True):
            present[list(record["gaps"])] = False
        return present

    def _axes_to_cut(self, like: str, axes: Any, rank: int) -> tuple[int, ...]:
        if axes is None:
            axes = self._find(like)[-1]["axes"]
        if axes is None and rank > 1:
            raise fault(BatchError, like, f"was padded on all its {rank} axes: give crop axes=")
        if axes is None:
            return tuple(range(rank))
        listed = axes if isinstance(axes, Sequence) else [axes]
        return tuple(whole_number("axes", axis) for axis in listed)

    def _table(self, path: str, make: Callable[["Layout"], Any]) -> Any:
        """Return the table that `make` gives for this layout or its groups, as the target's."""
        table = np.stack(list(map(make, self._groups))) if self._groups else make(self)
        has_the_first_axis = len(table) == (len(self._groups) or self._rows)
        splits_like_the_batch = has_the_first_axis and len(self._target.shards) <= 1
        target = self._target if splits_like_the_batch else self._target.unsharded()
        cast = table_cast(table.dtype, {}, target)
        table = cast_table(table, cast, path, target)
        return to_target(table, target, in_worker()) if cast.held else table

    def _placement(self, path: str) -> Placement:
        record = self._find(path)[-1]
        if record["kind"] != "array":
            raise fault(StructureError, path, "is not an array in this batch")
        return placement_in((*record.get("outer", ()), record)[0])

    def _find(self, path: str, below_none: bool = False) -> list[Record]:
        """Return the records from the root down to a path, or to a field above it with no value."""
        chains, path = dict(_chains("", [self._root])), str(path)
        for above in prefixes(path) if below_none else ():
            if above in chains and chains[above][-1]["kind"] == "none":
                return chains[above]
        if path not in chains:
            raise fault(StructureError, path, "is not in this batch", advice=nearest(path, chains))
        return chains[path]


def layout_of(columns: Columns, plan: Plan) -> Layout:
    """Return the layout of a planned batch."""
    root = record_of(columns.program.tree, columns, plan)
    return _layout(plan.schema.target, plan.sample_count, plan.row_count, root)


def layout_of_groups(groups: Sequence[Columns], plans: Sequence[Plan]) -> Layout:
    """Return the layout of a planned batch of groups."""
    each = list(map(layout_of, groups, plans))
    layout = _layout(each[0]._target, sum(map(len, each)), each[0]._rows, each[0]._root)
    layout._groups = each
    return layout


def empty_layout(target: Adapter | None) -> Layout:
    """Return the layout of no batch at all, as when `skip_none` leaves out every sample."""
    return _layout((target or resolve("numpy")).unsharded(), 0, 0, NO_BATCH)


def _layout(target: Adapter, sample_count: int, row_count: int, root: Record) -> Layout:
    layout = Layout.__new__(Layout)
    layout._target, layout._root = target, root
    layout._count, layout._rows = sample_count, row_count
    return layout


def _entries(array: Any, count: int) -> list[Any]:
    if array.shape[0] != count:
        raise ShapeError(f"crop takes a leading axis of {count} groups, not {array.shape}")
    whole = sliceable(array)
    return [whole[entry, ...] for entry in range(count)]


def _chains(path: str, chain: list[Record]) -> Iterator[tuple[str, list[Record]]]:
    """Yield each path at or below the end of a chain, with the records that lead to it."""
    record = chain[-1]
    if record.get("bare"):
        yield from _chains(path, [record["children"][0]])
        return
    yield path, chain
    for key, child in record.get("children", {}).items():
        if child["kind"] != "added":
            yield from _chains(f"{path}.{key}" if len(chain) > 1 else str(key), [*chain, child])
