"""Random dtypes, views, fields and trees.

Hypothesis takes longer to check a new strategy than to draw from it, so the busiest are made once.
"""

from collections import OrderedDict
from functools import cache

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

from anybatch import Concat, Pad, Stack
from tests.support import Attributed, Example, Point

STANDARD = [np.dtype(code) for code in "?BbHhIiQqfdFD"]
DTYPES = [*STANDARD, *map(np.dtype, ("f2", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn))]
seeds = st.integers(0, 2**32 - 1)
strides = st.sampled_from([1, 1, 2, -1, -3])
offsets = st.sampled_from([0, 0, 1, 16])
numbers = st.integers(-99, 99) | st.booleans() | st.integers(-99, 99).map(lambda n: n / 4)
# The default alphabet, said in a way that Hypothesis doesn't take seconds to work out.
texts = st.text(st.characters(exclude_categories=["Cs"]), max_size=3)
objects = texts | st.lists(st.fixed_dictionaries({"a": numbers}))
rows = st.lists(numbers, max_size=4)
nests = st.lists(st.lists(numbers, min_size=1, max_size=3), max_size=3)
containers = st.sampled_from([dict, dict, OrderedDict, tuple, Point, Example, Attributed])
permutations = cache(st.permutations)


def small_values(shape, dtype, seed):
    """Values that survive any join, and JAX's 32 bits."""
    low = 0 if dtype.kind in "bu" else -15
    values = np.random.default_rng(seed).integers(low, 2 if dtype.kind == "b" else 16, shape)
    return np.asarray(values * (1 + 2j) if dtype.kind == "c" else values).astype(dtype)


def extreme_values(shape, dtype, seed):
    """Any bit pattern at all."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.random.default_rng(seed).integers(0, 2 if dtype.kind == "b" else 256, size, np.uint8)
    return raw.view(dtype).reshape(shape)


@st.composite
def views(draw, array):
    """The same values, at any offset, alignment, stride, axis order and byte order."""
    swapped = array.dtype in STANDARD and draw(st.booleans())
    dtype = array.dtype.newbyteorder() if swapped else array.dtype
    order = draw(permutations(range(array.ndim)))
    steps = [draw(strides) for _ in order]
    shape = [array.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    offset = draw(offsets)
    raw = np.full(offset + int(np.prod(shape)) * dtype.itemsize, 0x55, np.uint8)
    view = raw[offset:].view(dtype).reshape(shape)
    view = view[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    view[...] = array
    view.flags.writeable = draw(st.booleans())
    return view


@st.composite
def columns(draw, count, shape, ragged=(), dtypes=DTYPES, values=small_values, shortest=0):
    """One view per sample, of up to three dtypes, differing in size on the `ragged` axes."""
    pool = st.sampled_from(draw(st.lists(st.sampled_from(dtypes), min_size=1, max_size=3)))
    arrays = []
    for _ in range(count):
        own = [draw(st.integers(shortest, 6)) if a in ragged else n for a, n in enumerate(shape)]
        arrays.append(draw(views(values(own, draw(pool), draw(seeds)))))
    return arrays


def shapes(least=0, shortest=0):
    return st.lists(st.integers(shortest, 4), min_size=least, max_size=3)


@st.composite
def padded_fields(draw, count, dtypes=DTYPES, cuts=True):
    """Arrays, and the arguments of a `Pad` that suits them."""
    mode = draw(st.sampled_from(["constant", "constant", "edge", "reflect", "wrap"]))
    shortest = int(mode != "constant")
    shape = draw(shapes(1, shortest))
    rank = len(shape)
    axes = draw(st.lists(st.integers(0, rank - 1), min_size=1, unique=True))
    arrays = draw(columns(count, shape, axes, dtypes, shortest=shortest))
    options = {"value": draw(st.integers(0, 1)), "mode": mode}
    options["side"] = draw(st.sampled_from(["right", "left", "center"]))
    options["axes"] = tuple(axis - rank * draw(st.booleans()) for axis in axes)
    sizes = st.integers(1, 8) if cuts else st.integers(6, 8)
    per_axis = sizes | st.tuples(*[sizes] * len(axes))
    choices = {"size": per_axis, "multiple_of": per_axis, "buckets": st.lists(sizes, min_size=1)}
    if name := draw(st.sampled_from([None, *choices])):
        options[name] = draw(choices[name])
    if draw(st.booleans()):
        options["max_size"] = draw(per_axis)
    if {"size", "buckets", "max_size"} & set(options):
        options["truncate"] = draw(st.sampled_from(["right", "left"]))
    elif axes == list(range(rank)) and not name:
        del options["axes"]
    return arrays, options


@st.composite
def concatenated_fields(draw, count, dtypes=DTYPES):
    shape = draw(shapes(1))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    return draw(columns(count, shape, [axis % len(shape)], dtypes)), axis


@st.composite
def leaves(draw, count, adds):
    """One value per sample, and a rule that takes them and loses nothing."""
    added = st.booleans() if adds else st.none()

    def each(values):
        return draw(st.lists(values, min_size=count, max_size=count))

    match draw(st.integers(0, 9)):
        case 0:
            return each(numbers), None
        case 1:
            return each(objects), None
        case 2:
            return [array[()] for array in draw(columns(count, ()))], None
        case 3:
            return each(rows), Pad(1, lengths=draw(added))
        case 4:
            return each(nests), Pad(side=draw(st.sampled_from(["left", "center"])))
        case 5:
            arrays, options = draw(padded_fields(count, cuts=False))
            return arrays, Pad(**options, mask=draw(added), lengths=draw(added))
        case 6:
            arrays, axis = draw(concatenated_fields(count))
            return arrays, Concat(axis, offsets=draw(added), index=draw(added))
        case 7:
            return [list(a) for a in draw(columns(count, (1, 2, 2), [0]))], draw(
                st.sampled_from([Pad(), Concat()])
            )
    return draw(columns(count, draw(shapes()))), draw(st.sampled_from([None, Stack()]))


@st.composite
def trees(draw, count, path=(), adds=True):
    """Samples of one random structure, with their rules and the paths that some lack."""
    if path and (len(path) == 3 or draw(st.booleans())):
        values, rule = draw(leaves(count, adds))
        return values, {".".join(path): rule} if rule else {}, []
    cls = draw(containers)
    mapping = issubclass(cls, dict)
    keys = ["0", "1"] if cls is tuple else ["x", "y", "z"] if mapping else ["x", "y"]
    parts = [draw(trees(count, (*path, key), mapping or cls is tuple)) for key in keys]
    rules = {name: rule for _, part, _ in parts for name, rule in part.items()}
    optional = [name for _, _, part in parts for name in part]
    samples = [
        dict(zip(keys, row, strict=True)) for row in zip(*(p[0] for p in parts), strict=True)
    ]
    if mapping and draw(st.booleans()):
        optional.append(".".join((*path, "z")))
        for sample in draw(st.lists(st.sampled_from(samples), max_size=2)):
            sample.pop("z", None) if draw(st.booleans()) else sample.update(z=None)
    if mapping:
        return [cls(draw(st.permutations(list(s.items())))) for s in samples], rules, optional
    return [tuple(s.values()) if cls is tuple else cls(**s) for s in samples], rules, optional


@st.composite
def jobs(draw):
    """Samples, and options with which they can be batched."""
    samples, rules, optional = draw(trees(draw(st.integers(1, 4))))
    missing = {path: draw(st.sampled_from(["fill", "fill", "keep"])) for path in optional}
    return samples, {"rules": rules, "missing": missing, "rows": draw(st.sampled_from([None, 5]))}
