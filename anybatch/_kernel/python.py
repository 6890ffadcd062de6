"""The primitives in Python. They define what their C twins in `native` must do.

An *array* here is a NumPy array, or an object that exports host memory through DLPack. The
caller vouches that this memory holds just its values: a tensor that requires grad, is lazily
negated, or has no storage may be refused or may be read as it lies.

A dense or ragged source, from `sources.py`, serves for a list of arrays. Its holes are ignored.

A primitive that is given a list `later` may put its work off, by adding to that list. Its output is
then complete only after `carry_out`. These twins put nothing off, and so use one thread.
"""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from anybatch._kernel.sources import Chunks, Dense, Ragged
from anybatch._kernel.sources import Sizes as Sizes

Shape = tuple[int, ...]
Later = list[object]

MAX_RANK = 63  # NumPy's limit, less the batch axis
_AT_ONCE = 256  # np.concatenate keeps several pointers per array, which add up for small ones
_CHANGED = "an array changed its shape while it was being batched"


def types(values: list[Any], /) -> tuple[type, ...]:
    """Return the distinct types of the values, in the order first seen."""
    return tuple(dict.fromkeys(map(type, values)))


def gather(containers: list[Any], keys: tuple[Any, ...], /) -> list[list[Any]] | None:
    """Return one column per key from plain dicts, tuples or lists.

    The result is `None` unless every container has just these keys.
    """
    if any(size != len(keys) for size in set(map(len, containers))):
        return None
    try:
        return [[container[key] for container in containers] for key in keys]
    except LookupError:
        return None


def count_numbers(lists: list[Any], /) -> int:
    """Return how many elements `read_numbers` may allocate for these nests, up to `sys.maxsize`.

    Only first items are followed, so the time does not grow with the count. A nest counts as if
    all its rows were like its first, and as nothing if that doesn't begin with a number.
    """
    return min(sum(map(math.prod, filter(None, map(_first_shape, lists)))), sys.maxsize)


def read_numbers(lists: list[Any], /) -> list[NDArray[Any] | None]:
    """Turn each rectangular nest of plain lists and tuples of Python numbers into an array.

    The dtype is bool, int64 or float64, by the highest kind present. The entry is `None` for
    anything else: no elements, ragged, other types, an int outside int64, or an int beyond
    2**53 in size beside a float.
    """
    return [_read_nest(nest) for nest in lists]


def read_lists(lists: list[Any], /) -> tuple[NDArray[Any], Sizes, Sizes, int] | None:
    """Read plain lists of Python numbers, flat or rectangular, into one flat array.

    Returns:
        That array, each list's start in it, their shapes, and how many entries were left out.
        The rank is that of the first list that begins with a number; if none does, the result is
        `None`. `[]` has a shape of zeros. So has an entry that is left out, whose start is -1: one
        of another rank, or that `read_numbers` would refuse alone or beside the others' floats.
    """
    seeming = [_first_shape(nest) if type(nest) is list else [] for nest in lists]
    rank = len(next(filter(None, seeming), []))
    if not rank:
        return None
    pairs = zip(lists, seeming, strict=True)
    arrays = [_read_nest(nest) if len(shape) == rank else None for nest, shape in pairs]
    dtype = np.result_type(bool, *{array.dtype for array in arrays if array is not None})
    starts, shapes = np.full(len(lists), -1, np.int64), np.zeros((len(lists), rank), np.int64)
    parts, used = [np.empty(0, dtype)], 0
    for row, (nest, array) in enumerate(zip(lists, arrays, strict=True)):
        if type(nest) is list and not nest:
            starts[row] = used
        elif array is not None and (array.dtype == dtype or _within_floats(array)):
            starts[row], shapes[row] = used, array.shape
            parts.append(array.ravel())
            used += array.size
    return np.concatenate(parts), starts, shapes, int((starts < 0).sum())


def spans(
    offsets: Chunks, sizes: tuple[Any, ...] | None, items: Sizes, rows: Sizes, /
) -> tuple[Sizes, Sizes] | None:
    """Return the first item and the length of some lists, or `None` if their offsets are damaged.

    Args:
        offsets: For each chunk, where its lists start among its own items, and where the last ends.
        sizes: For each chunk, the lengths of its lists, unless each ends where the next starts.
        items: The bounds of the chunks' items. The starts that are returned count through them all.
        rows: The lists to look up.
    """
    starts, lengths = np.empty((2, len(rows)), np.int64)
    for number, chosen, places in _by_chunk(offsets, rows):
        own, first = offsets.arrays[number], items[number]
        start = own[places].astype(np.int64)
        length = own[places + 1] - start if sizes is None else sizes[number][places]
        if ((start < 0) | (length < 0) | (length > items[number + 1] - first - start)).any():
            return None
        starts[chosen], lengths[chosen] = first + start, length
    return starts, lengths


def bits(bitmaps: Chunks, firsts: Sizes, rows: Sizes, /) -> NDArray[np.bool_]:
    """Return some bits of bitmaps, each of which starts at its entry of `firsts`.

    A bitmap is an array of bytes, lowest bit first, or `None` if all its bits are set.
    """
    found = np.ones(len(rows), bool)
    for number, chosen, places in _by_chunk(bitmaps, rows):
        if (bitmap := bitmaps.arrays[number]) is not None:
            bit = places + firsts[number]
            found[chosen] = bitmap[bit >> 3] >> (bit & 7) & 1
    return found


def extremes(table: Sizes, /) -> tuple[Shape, Shape]:
    """Return the least and the greatest entry in each column of a table that has rows."""
    return tuple(table.min(axis=0).tolist()), tuple(table.max(axis=0).tolist())


def export(arrays: list[Any], /) -> Sequence[Any] | None:
    """Ask arrays once for their memory, or return `None` if one can't be viewed.

    The other primitives take the result in place of the list, and needn't ask again. Like any view
    of a tensor, it holds only until that tensor is resized.
    """
    try:
        return [array if isinstance(array, np.ndarray) else _view(array) for array in arrays]
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return None


def describe(arrays: Any, /) -> tuple[tuple[np.dtype[Any], ...], Shape, Shape, Sizes] | None:
    """Return the distinct dtypes, the smallest and largest size per axis, and all the shapes.

    The result is `None` if there are no arrays, their ranks differ, or one can't be viewed.
    """
    views = export(arrays)
    if views is None:
        return None
    distinct = {view.shape for view in views}
    if len(set(map(len, distinct))) != 1:
        return None
    axes = list(zip(*distinct, strict=True))
    if len(distinct) == 1:
        sizes = np.full((len(views), len(axes)), views[0].shape, np.int64)
    else:  # a list of the shapes would rival small arrays in size
        shapes = chain.from_iterable(view.shape for view in views)
        sizes = np.fromiter(shapes, np.int64).reshape(len(views), len(axes))
    dtypes = tuple(dict.fromkeys([view.dtype for view in views]))
    return dtypes, tuple(map(min, axes)), tuple(map(max, axes)), sizes


def value_range(arrays: Any, /) -> tuple[float, float]:
    """Return bounds on the values other than NaN, rounded to the nearest float.

    They are the least and greatest value for native integers, float32 and float64, and
    infinite for any other dtype. With no values they are `(inf, -inf)`.
    """
    low, high = math.inf, -math.inf
    taken = _taken(arrays)
    for view in map(_view, [taken] if isinstance(taken, np.ndarray) else taken):
        if not view.dtype.isnative or view.dtype.char not in "bBhHiIlLqQfd":
            low, high = -math.inf, math.inf
        elif view.size:
            least, greatest = _extremes(view)
            low, high = min(low, least), max(high, greatest)
    return low + 0.0, high + 0.0  # whether -0.0 or 0.0 came first is an accident


def stack(
    out: NDArray[Any],
    sources: Any,
    shapes: Sizes,
    starts: Sizes | None,
    fill: NDArray[Any] | None,
    later: Later | None = None,
    rows: Sizes | None = None,
    /,
) -> None:
    """Cast `sources[i]`, of shape `shapes[i]`, into `out[i]` with its corner at `starts[i]`.

    What sticks out of the row is cut off, so a start may be negative. With `rows`, which must
    rise, a source goes to `out[rows[i]]`. All else in `out` becomes `fill`, a 0-d array of its
    dtype. No `starts` or no `fill` means zeros. `sources` may be one array with a row per sample.
    Casts are not checked.
    """
    row_shape = out.shape[1:]
    filler = np.zeros((), out.dtype) if fill is None else fill
    wanted = (len(sources), len(row_shape))
    agree = shapes.shape == wanted and (starts is None or starts.shape == wanted)
    if len(sources) > len(out) or not agree:
        raise ValueError("out, sources, shapes and starts don't agree")
    if rows is not None:
        if len(rows) != len(sources) or (np.diff(rows, prepend=-1, append=len(out)) <= 0).any():
            raise ValueError("rows must rise within out, with one for each source")
        together = np.empty((len(sources), *row_shape), out.dtype)
        stack(together, sources, shapes, starts, fill)
        out[...], out[rows] = filler, together
        _normalize(out)
        return
    sources = _taken(sources)
    with np.errstate(all="ignore"):
        if isinstance(sources, np.ndarray) and (starts is None or (starts == starts[:1]).all()):
            if sources.ndim != out.ndim or (shapes != sources.shape[1:]).any():
                raise ValueError(_CHANGED)
            if sources.shape != out.shape or starts is not None:
                out[...] = filler
            corner = starts[0].tolist() if starts is not None and len(starts) else [0] * wanted[1]
            to, source = overlap(sources.shape, [0, *corner], out.shape)
            out[to] = _castable(sources[source], out)
        else:
            _stack_rows(out, sources, shapes, starts, filler)
    _normalize(out)


def concatenate(out: NDArray[Any], sources: Any, axis: int, later: Later | None = None, /) -> None:
    """Cast the sources into `out`, end to end along `axis`. Casts are not checked."""
    views = [s if type(s) is np.ndarray else _view(s) for s in _taken(sources)]
    if sum([view.size for view in views]) != out.size:  # NumPy's own sum can overflow, and crash
        raise ValueError(_CHANGED)
    with np.errstate(all="ignore"):
        _join(out, views, axis)
    _normalize(out)


def mark(
    out: NDArray[np.bool_], shapes: Sizes, starts: Sizes | None, later: Later | None = None, /
) -> None:
    """Make `out` true just where `stack` would put sources of these shapes."""
    out[...] = False
    for row, (to, _) in enumerate(_overlaps(shapes, starts, out.shape[1:])):
        out[(row, *to)] = True


def shift(
    indices: NDArray[Any], axis: int, shapes: Sizes, offsets: Sizes, counts: Sizes, /
) -> bool:
    """Add `offsets[i]` to the indices that came from a source of shape `shapes[i]`, or refuse.

    The sources lie end to end along `axis`. Each index must lie in `range(counts[i])`, in one of
    NumPy's integer dtypes that holds `offsets[i] + counts[i]`. If not, the result is false and
    nothing has changed. The two tables have one column, or one for each entry of the other axis.
    """
    if indices.dtype.kind not in "iu" or (offsets < 0).any() or (counts < 0).any():
        return False
    if (offsets.astype(np.uint64) + counts.astype(np.uint64) > np.iinfo(indices.dtype).max).any():
        return False
    lines, lengths = np.moveaxis(indices, axis, -1), shapes[:, axis]
    if (lines < 0).any() or (lines >= counts.repeat(lengths, axis=0).T).any():
        return False
    np.atleast_2d(lines)[...] += offsets.repeat(lengths, axis=0).T.astype(indices.dtype)
    return True


def carry_out(later: Later, threads: int, /) -> None:
    """Do all the work that was put off, on at most so many threads, and empty its list."""
    if later:  # only C can, and it comes here only for lack of memory
        raise MemoryError("no memory is left to fill the batch")


def forget_threads() -> None:
    """Start new threads from now on, as a forked child must."""


def stream_as_amd(yes: bool, /) -> None:
    """Write large outputs as suits AMD's processors, or others. Tests use it to reach both ways."""


def overlap(
    shape: Sequence[int], corner: Sequence[int], room: Sequence[int]
) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Return the part of `room` that a box at `corner` covers, and the same part of the box."""
    in_room, in_box = [], []
    for length, start, size in zip(shape, corner, room, strict=True):
        first = min(max(start, 0), size)
        last = max(min(start + length, size), first)
        skipped = max(first - start, 0)
        in_room.append(slice(first, last))
        in_box.append(slice(skipped, skipped + last - first))
    return tuple(in_room), tuple(in_box)


def _taken(sources: Any) -> Any:
    """Return a dense or ragged source as one array if NumPy can gather it, or else as a list."""
    if type(sources) is Ragged:
        return list(Ragged(sources.chunks, sources.starts, sources.shapes))
    if type(sources) is not Dense:
        return sources
    arrays = sources.chunks.arrays
    if len({(array.dtype, array.shape[1:]) for array in arrays}) > 1:
        return list(sources)
    taken = np.empty((len(sources), *arrays[0].shape[1:]), arrays[0].dtype)
    for number, chosen, places in _by_chunk(sources.chunks, sources.starts):
        taken[chosen] = arrays[number][places]
    return taken


def _by_chunk(chunks: Chunks, positions: Sizes) -> Iterator[tuple[int, Any, Sizes]]:
    """Yield the number of each chunk in use, the index of its positions, and their places in it."""
    first, end = chunks.bounds[[0, -1]]
    if len(positions) and not first <= positions.min() <= positions.max() < end:
        raise IndexError("a row lies outside its column")
    if len(chunks.arrays) == 1:
        yield 0, ..., positions
        return
    numbers, places = chunks.locate(positions)
    order = numbers.argsort()
    for chosen in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
        if len(chosen):
            yield numbers[chosen[0]], chosen, places[chosen]


def _overlaps(shapes: Sizes, starts: Sizes | None, room: Shape) -> Iterable[tuple[Any, Any]]:
    """Return `overlap` for each row, with `None` as the part of a box that fits whole."""
    if starts is None and room and shapes.shape[1] == len(room) and (shapes >= 0).all():
        # Slicing cuts at the end by itself.
        boxes = zip(*[map(slice, sizes) for sizes in shapes.T.tolist()], strict=True)
        kept = None if (shapes <= room).all() else tuple(map(slice, room))
        return ((box, kept) for box in boxes)
    corners = np.zeros_like(shapes) if starts is None else starts
    pairs = zip(shapes.tolist(), corners.tolist(), strict=True)
    return (overlap(shape, corner, room) for shape, corner in pairs)


def _stack_rows(
    out: NDArray[Any], sources: Any, shapes: Sizes, starts: Sizes | None, filler: NDArray[Any]
) -> None:
    room = out.shape[1:]
    if isinstance(sources, np.ndarray):
        sources = [sources[row, ...] for row in range(len(sources))]
    views: list[Any] = [s if type(s) is np.ndarray else _view(s) for s in sources]
    if len(views) != len(shapes):
        raise ValueError(_CHANGED)
    if starts is None and (shapes == room).all():
        if any(shape != room for shape in {view.shape for view in views}):
            raise ValueError(_CHANGED)
        out[len(views) :] = filler
        if views and room and out.flags.c_contiguous:
            for first in range(0, len(views), _AT_ONCE):
                some = views[first : first + _AT_ONCE]
                _join(out[first:][: len(some)].reshape(len(some) * room[0], *room[1:]), some, 0)
        else:
            for row, view in enumerate(views):
                out[row, ...] = _castable(view, out)
        return
    out[...] = filler
    rows = zip(views, shapes.tolist(), _overlaps(shapes, starts, room), strict=True)
    for row, (view, shape, (to, kept)) in enumerate(rows):
        if view.shape != tuple(shape):
            raise ValueError(_CHANGED)
        out[(row, *to, ...)] = _castable(view[kept] if kept else view, out)


def _join(out: NDArray[Any], views: list[Any], axis: int) -> None:
    if any(dtype.kind == "c" for dtype in {view.dtype for view in views}):
        views = [_castable(view, out) for view in views]
    np.concatenate(views, axis, out=out, casting="unsafe")


def _extremes(view: NDArray[Any]) -> tuple[float, float]:
    low = float(view.min())
    if not math.isnan(low):
        return low, float(view.max())
    # A signalling NaN makes np.fmin forget what came before it, so NaNs are filtered in pieces.
    low, high = math.inf, -math.inf
    for piece in np.nditer(view, ["external_loop", "buffered"]):
        numbers = np.extract(~np.isnan(piece), piece)
        low, high = float(numbers.min(initial=low)), float(numbers.max(initial=high))
    return low, high


def _view(array: Any) -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    if hasattr(array, "storage_offset") and array.numel() and _lacks_memory(array):
        raise BufferError("the tensor has no memory")
    return np.from_dlpack(array)


def _lacks_memory(tensor: Any) -> bool:
    # Such a tensor exports its offset from address 0, as if that were an address.
    return tensor.data_ptr() == tensor.storage_offset() * tensor.element_size()


def _castable(view: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    # NumPy warns about dropping imaginary parts even when all are zero.
    return view.real if view.dtype.kind == "c" and out.dtype.kind not in "cO" else view


def _normalize(out: NDArray[Any]) -> None:
    # PIL stores True as the byte 255, which NumPy copies and other frameworks misread.
    if out.dtype == bool:
        np.not_equal(out.view(np.uint8), 0, out=out)


def _first_shape(nest: Any) -> list[int]:
    """Return the lengths met on following first items, or none unless they lead to a number."""
    shape: list[int] = []
    while type(nest) in (list, tuple) and nest and len(shape) < MAX_RANK:
        shape.append(len(nest))
        nest = nest[0]
    return shape if type(nest) in (bool, int, float) else []


def _within_floats(array: NDArray[Any]) -> bool:
    return bool(array.min() >= -(2**53) and array.max() <= 2**53)


def _read_nest(nest: Any) -> NDArray[Any] | None:
    shape: list[int] = []
    level, kinds = [nest], {type(nest)}
    while kinds <= {list, tuple}:
        sizes = set(map(len, level))
        if len(sizes) != 1 or 0 in sizes or len(shape) == MAX_RANK:
            return None
        shape += sizes
        # Each list is looked at once: one that holds itself twice would double at each level.
        distinct = dict(zip(map(id, level), level, strict=True))
        level = level[0] if len(distinct) == 1 else list(chain.from_iterable(distinct.values()))
        kinds = set(map(type, level))
    if not shape or not kinds <= {bool, int, float}:
        return None
    if {int, float} <= kinds and any(type(x) is int and abs(x) > 2**53 for x in level):
        return None
    if math.prod(shape) > sys.maxsize // 8:
        raise MemoryError("a nest of lists holds more numbers than any array can")
    for _ in shape[1:]:
        nest = chain.from_iterable(nest)
    dtype = np.float64 if float in kinds else np.int64 if int in kinds else np.bool_
    try:
        return np.fromiter(nest, dtype, math.prod(shape)).reshape(shape)
    except OverflowError:
        return None
