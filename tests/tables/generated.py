"""Seeded Arrow tables of any type, chunks, slices and nulls, and options for them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

import anybatch as ab

LEAVES = [pa.int8(), pa.int64(), pa.uint16(), pa.float32(), pa.float64(), pa.bool_()]
OTHERS = [pa.string(), pa.timestamp("ms"), pa.date32(), pa.dictionary(pa.int8(), pa.int64())]
LISTS = [pa.list_, pa.list_, pa.large_list, pa.list_view, lambda kind: pa.list_(kind, 2)]


def arrow_type(chance, depth=0):
    roll = chance.random()
    if depth < 3 and roll < 0.55 - 0.12 * depth:
        return chance.choice(LISTS)(arrow_type(chance, depth + 1))
    if depth < 2 and roll < 0.65:
        return pa.struct({key: arrow_type(chance, depth + 1) for key in "pq"})
    return chance.choice(LEAVES * 3 + (OTHERS if depth < 2 else []))


def value(chance, kind, nulls, lengths):
    if chance.random() < nulls:
        return None
    if pa.types.is_struct(kind):
        return {field.name: value(chance, field.type, nulls, lengths) for field in kind}
    if pa.types.is_nested(kind):
        count = kind.list_size if pa.types.is_fixed_size_list(kind) else chance.choice(lengths)
        return [value(chance, kind.value_type, nulls, lengths) for _ in range(count)]
    number = chance.choice([0, 1, 2, 3, 100])
    if kind == pa.int64() and chance.random() < 0.05:
        return 2**60 + 1
    if pa.types.is_floating(kind):
        return number + chance.choice([0, 0, 0, 0.5])
    return {pa.string(): str(number), pa.bool_(): number > 1}.get(kind, number)


def column(chance, kind, count):
    """Return a column in chunks, each a slice of a longer array."""
    nulls = chance.choice([0, 0, 0, 0.15])
    lengths = chance.choice([[2], [1, 2, 3], [0, 1, 2, 4]])
    cuts = sorted(chance.randint(0, count) for _ in range(chance.randint(0, 3)))
    chunks = []
    for start, stop in zip([0, *cuts], [*cuts, count], strict=True):
        before, after = chance.choice([0, 0, 3, 9]), chance.randint(0, 2)
        rows = [value(chance, kind, nulls, lengths) for _ in range(before + stop - start + after)]
        chunks.append(pa.array(rows, kind).slice(before, stop - start))
    return pa.chunked_array(chunks, kind)


def some(chance, **choices):
    return {
        name: chance.choice(values) for name, values in choices.items() if chance.random() < 0.3
    }


def rule(chance, level=0):
    keys = {name: [f"{name}{level}" if level else True] for name in ("mask", "lengths")}
    dtype = some(chance, dtype=["float32", "int32", "float64", None, None])
    roll = chance.random()
    if roll < 0.1:
        return ab.Stack(**dtype)
    if roll < 0.55:
        sizes = some(chance, side=["left", "center"], value=[1], mode=["edge", "constant"])
        if chance.random() < 0.25:
            sizes |= {"axes": 0, "max_size": 2, "truncate": chance.choice(["left", "right"])}
        masks = {"mask": keys["mask"][0]} if chance.random() < 0.5 else {}
        return ab.Pad(**sizes, **dtype, **some(chance, **keys) | masks)
    keys |= {name: [f"{name}{level}" if level else True] for name in ("offsets", "index")}
    arguments = some(chance, multiple_of=[4], **keys) | dtype
    if chance.random() < 0.25:
        arguments |= {"max_length": 2, "truncate": chance.choice(["left", "right", None])}
    if level < 2 and chance.random() < 0.4:
        return ab.Concat(inner=rule(chance, level + 1), **arguments)
    return ab.Concat(chance.choice([0, 0, 0, -1]), **arguments)


class Job(NamedTuple):
    source: pa.Table
    rows: list  # as pyarrow reads them
    batches: list  # the indices of each
    options: dict


def job(chance):
    count, names = chance.randint(1, 12), "ab"[: chance.randint(1, 2)]
    table = pa.table({name: column(chance, arrow_type(chance), count) for name in names})
    whole = [ab.Keep(), ab.Keep(convert=True), ab.Drop(), ab.Same(), len]
    rules = {
        name: chance.choice(whole) if chance.random() < 0.1 else rule(chance)
        for name in names
        if chance.random() < 0.85
    }
    options = some(chance, rows=[8], row_mask=["real"], pad=[True], dtypes=[{"int64": "int32"}])
    options |= {"rules": rules, "missing": chance.choice(["error", "fill", "fill", "keep"])}
    batches = [
        np.array([chance.randrange(count) for _ in range(chance.randint(1, 6))]) for _ in range(2)
    ]
    return Job(table, table.to_pylist(), [*batches, slice(chance.randrange(count), None)], options)
