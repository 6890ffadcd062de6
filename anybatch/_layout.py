"""The record of how a batch was made, and what can be asked of it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from anybatch._adapter import Adapter
from anybatch._arguments import whole_number
from anybatch._errors import BatchError, ShapeError, StructureError, fault
from anybatch._frameworks import resolve, sliceable
from anybatch._options import Options
from anybatch._paths import nearest, prefixes
from anybatch._placement import Placement
from anybatch._record import Record, record_of
from anybatch._walk import Walk
from anybatch._workers import output_for

_FORMAT = 1


class Layout:
    """How a batch was made: small, picklable, and returned under `return_layout=True`.

    It holds sizes, not masks or data. Its methods build arrays in the batch's framework, with an
    entry for each of the batch's `B` rows, filler included.
    """

    __module__ = "anybatch"

    _target: Adapter
    _count: int
    _rows: int
    _root: Record

    def __init__(self) -> None:
        raise BatchError("a Layout comes from a call with return_layout=True")

    def __len__(self) -> int:
        """Return the number of real samples."""
        return self._count

    def __repr__(self) -> str:
        return f"<Layout of {self._count} samples in {self._rows} rows>"

    def shapes(self, path: str) -> Any:
        """Return each sample's size after truncation, as `(B, rank)`."""
        return self._emit(path, self._placement(path).sizes())

    def starts(self, path: str) -> Any:
        """Return where each sample starts in its row, or under `Concat` in the whole array."""
        return self._emit(path, self._placement(path).starts())

    def mask(self, path: str) -> Any:
        """Return a mask over the batch axis and the padded axes that is false on padding.

        It knows only sizes, so it is true on the masked cells of a masked array.
        """
        placement = self._placement(path)
        if placement.concat is not None:
            raise fault(BatchError, path, "is concatenated, so it has offsets, not a mask")
        return self._emit(path, placement.mask())

    def offsets(self, path: str) -> Any:
        """Return where each sample of a concatenated field starts and the last ends: `(B + 1,)`."""
        placement = self._placement(path)
        if placement.concat is None:
            raise fault(BatchError, path, "is not concatenated, so it has a mask, not offsets")
        return self._emit(path, placement.offsets())

    def present(self, path: str) -> Any:
        """Return which rows had a value other than `None` for a field, as `(B,)`."""
        present = np.arange(self._rows) < self._count
        for record in self._find(path, below_none=True):
            present[list(record["gaps"])] = False
        return self._emit(path, present)

    def row_mask(self) -> Any:
        """Return which rows are real samples, as `(B,)`."""
        return self._emit("", np.arange(self._rows) < self._count)

    def crop(self, array: Any, like: str, axes: int | Sequence[int] | None = None) -> list[Any]:
        """Cut a model's output into one view per real sample, each of that sample's size.

        Args:
            array: Any framework's array, with the batch's rows, or concatenated as `like` is.
            like: The path of the field whose sizes to cut to.
            axes: The axes to cut, counted without the batch axis in both arrays. Negative ones
                suit arrays of different rank. They default to the rule's.
        """
        placement = self._placement(like)
        array, batched = sliceable(array), int(placement.concat is None)
        if not hasattr(array, "shape"):
            raise BatchError(f"crop takes an array, not a {type(array).__name__}")
        shape, room = tuple(array.shape)[batched:], placement.shape[batched:]
        cut = self._axes_to_cut(like, axes, len(room))
        rank = min(len(shape), len(room))
        fits = all(-rank <= axis < rank and shape[axis] == room[axis] for axis in cut)
        if not fits or (batched and tuple(array.shape[:1]) != (self._rows,)):
            problem = (
                f"is {placement.shape}, so {tuple(array.shape)} can't be cut like it on axes {cut}"
            )
            raise fault(ShapeError, like, problem, advice="Negative axes= count from the end.")
        parts = []
        starts, sizes = placement.starts().tolist(), placement.sizes().tolist()
        for row in range(self._count):
            index = [slice(None)] * len(shape)
            for axis in cut:
                index[axis] = slice(starts[row][axis], starts[row][axis] + sizes[row][axis])
            parts.append(array[(*[row] * batched, *index, ...)])
        return parts

    def __getstate__(self) -> dict[str, Any]:
        sizes = {"count": self._count, "rows": self._rows}
        return {"format": _FORMAT, "target": self._target, **sizes, "root": self._root}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _FORMAT:
            raise BatchError(f"this Layout has format {state['format']}: upgrade anybatch")
        self._target, self._root = resolve(state["target"]), state["root"]
        self._count, self._rows = state["count"], state["rows"]

    def _axes_to_cut(self, like: str, axes: Any, rank: int) -> tuple[int, ...]:
        if axes is None:
            axes = self._find(like)[-1]["axes"]
        if axes is None and rank > 1:
            raise fault(BatchError, like, f"was padded on all its {rank} axes: give crop axes=")
        if not isinstance(axes, Sequence):
            axes = range(rank) if axes is None else [axes]
        return tuple(whole_number("axes", axis) for axis in axes)

    def _emit(self, path: str, table: Any) -> Any:
        divides = len(table) == self._rows and len(self._target.shards) <= 1
        target = self._target if divides else self._target.unsharded()
        return output_for(target, {}, None).derived(path, table)

    def _placement(self, path: str) -> Placement:
        record = self._find(path)[-1]
        if record["kind"] != "array":
            raise fault(StructureError, path, "is not an array in this batch")
        return Placement(**record["placement"])

    def _find(self, path: str, below_none: bool = False) -> list[Record]:
        """Return the records from the root down to a path, or to a field above it with no value."""
        chains, path = dict(_chains("", [self._root])), str(path)
        for above in prefixes(path) if below_none else ():
            if above in chains and chains[above][-1]["kind"] == "none":
                return chains[above]
        if path not in chains:
            raise fault(StructureError, path, "is not in this batch", advice=nearest(path, chains))
        return chains[path]


def layout_of(walk: Walk | None, options: Options, target: Adapter | None = None) -> Layout:
    """Return the layout of a planned batch, or of no batch at all."""
    layout = Layout.__new__(Layout)
    layout._target = target or (options.to or resolve("numpy")).unsharded()
    layout._count, layout._rows = (len(walk.frame.positions), walk.frame.rows) if walk else (0, 0)
    layout._root = record_of(walk.root, walk.frame) if walk else {"kind": "none", "gaps": {}}
    return layout


def _chains(path: str, chain: list[Record]) -> Iterator[tuple[str, list[Record]]]:
    record = chain[-1]
    if record.get("bare"):
        yield from _chains(path, [record["children"][0]])
        return
    yield path, chain
    for key, child in record.get("children", {}).items():
        if child["kind"] != "added":
            yield from _chains(f"{path}.{key}" if len(chain) > 1 else str(key), [*chain, child])
