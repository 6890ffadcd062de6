"""Columns as people have them: Arrow's lists and nulls, and Python lists with an odd one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

import anybatch as ab
from benchmarks import samples
from benchmarks.batches import assert_equal
from benchmarks.ring import Call, Ring, prepared
from benchmarks.workload import Peer, Workload, on_each

BY_HAND = "pyarrow + NumPy"
ARROW_ROWS, ARROW_KEYS = 4096, [f"field{n}" for n in range(26)]
LIST_ROWS, LIST_KEYS, ODD_ROW = 2048, ARROW_KEYS[:22], 1000
_CONCAT = {"*": ab.Concat(offsets=True)}


def _list_table(rng: Generator, index: int) -> Any:
    import pyarrow as pa

    return pa.table({key: samples.id_lists(rng, ARROW_ROWS, 0, 8) for key in ARROW_KEYS})


def _lists_by_hand(table: Any) -> Any:
    """Like ours, its tensors are copies, since Arrow's memory must not be written to."""
    batch = {}
    for key, column in zip(table.column_names, table.columns, strict=True):
        (lists,) = column.chunks
        offsets = lists.offsets.to_numpy()
        batch[key] = torch.from_numpy(lists.values.to_numpy()[offsets[0] : offsets[-1]].copy())
        batch[f"{key}_offsets"] = torch.from_numpy(np.subtract(offsets, offsets[0], dtype=np.int64))
    return batch


def _table_with_nulls(rng: Generator, index: int) -> Any:
    """Half of the columns are int64 and half float32. A tenth of the cells are null."""
    import pyarrow as pa

    def column(dtype: str) -> Any:
        values = rng.integers(1, 1000, ARROW_ROWS).astype(dtype)
        return pa.array(values, mask=rng.random(ARROW_ROWS) < 0.1)

    return pa.table({key: column("f4" if n % 2 else "i8") for n, key in enumerate(ARROW_KEYS)})


def _nulls_by_hand(table: Any) -> Any:
    """Multiplies each cell's bits by its validity, which beats `fill_null` and `np.where`."""
    batch = {}
    for key, column in zip(table.column_names, table.columns, strict=True):
        (array,) = column.chunks
        bits, data = array.buffers()
        valid = np.unpackbits(np.frombuffer(bits, np.uint8), count=len(array), bitorder="little")
        as_integers = np.frombuffer(data, f"i{array.type.byte_width}", len(array))
        batch[key] = torch.from_numpy((as_integers * valid).view(array.type.to_pandas_dtype()))
    return batch


def _clean_rows(rng: Generator, index: int) -> list[dict[str, Any]]:
    import pyarrow as pa

    return pa.table({key: samples.id_lists(rng, LIST_ROWS, 1, 4) for key in LIST_KEYS}).to_pylist()


def _joining_lists(ring: Ring) -> Call:
    return on_each(ab.Batcher(to="torch", rules=_CONCAT, missing="fill"))(ring)


def _lists_with(what: str, odd: Callable[[list[int]], Any]) -> Workload:
    """Return the workload in which one row has `odd(ids)` in place of each of its lists."""

    def spoiled(rows: list[Any]) -> list[Any]:
        row = {key: odd(ids) for key, ids in rows[ODD_ROW].items()}
        return [*rows[:ODD_ROW], row, *rows[ODD_ROW + 1 :]]

    def check(ours: Any, clean: Any) -> None:
        for key in LIST_KEYS:
            ids, offsets = clean[key].numpy(), clean[f"{key}_offsets"].numpy().copy()
            start, stop = offsets[ODD_ROW : ODD_ROW + 2]
            if odd is not np.array:  # the row has no ids
                ids = np.delete(ids, slice(start, stop))
                offsets[ODD_ROW + 1 :] -= stop - start
            assert_equal([ours[key], ours[f"{key}_offsets"]], [ids, offsets])

    return Workload(
        f"Python lists with {what}",
        _clean_rows,
        1,
        [Peer("anybatch on the clean lists", _joining_lists)],
        ours=lambda ring: _joining_lists(prepared(ring, spoiled)),
        check=check,
    )


WORKLOADS = [
    Workload(
        "Arrow lists",
        _list_table,
        1,
        [Peer(BY_HAND, on_each(_lists_by_hand))],
        ours=on_each(ab.Batcher(to="torch", rules=_CONCAT).columns),
    ),
    Workload(
        "Arrow columns with nulls",
        _table_with_nulls,
        1,
        [Peer(BY_HAND, on_each(_nulls_by_hand))],
        ours=on_each(ab.Batcher(to="torch", missing="fill").columns),
    ),
    _lists_with("an empty one", lambda ids: []),
    _lists_with("a None", lambda ids: None),
    _lists_with("an array", np.array),
]
