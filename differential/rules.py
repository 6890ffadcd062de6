"""Rules with random arguments that suit a field, so that most batches succeed."""

import anybatch as ab

LONGEST = 5  # no ragged axis is longer, but by a fault


def count_values(values):
    """A function rule whose result shows what it was given."""
    return {"count": len(values), "values": values}


def whole(rng):
    """Return a rule that takes any value."""
    return rng.choice(
        [ab.Keep(), ab.Keep(convert=True), ab.Keep(convert=True), ab.Drop(), count_values]
    )


def dtype_argument(rng, dtype):
    if rng.random() > 0.2:
        return None
    if dtype.startswith("complex"):
        return "complex128"
    if "float" in dtype:
        return rng.choice(["float32", "float16", "float64", "bfloat16"])
    return rng.choice(["int16", "int32", "int64", "float32"])


def pad_value(rng, dtype):
    if dtype == "bool":
        return rng.choice([0, True])
    if dtype.startswith("uint"):
        return rng.choice([0, 1, 99])
    if dtype.startswith("int"):
        return rng.choice([0, 1, -1, -100])
    return rng.choice([0, 0, -1, 0.5, float("nan"), float("-inf")])


def added_keys(rng, place, *arguments):
    """Return some of the arguments that add a key, each with `True` or a name."""
    chance = 0.4 if place.has_room else 0.005
    chosen = [argument for argument in arguments if rng.random() < chance]
    return {name: rng.choice([True, True, f"{name}_of_{place.key}"]) for name in chosen}


def size_arguments(rng, count):
    """Return the size options for `count` padded axes."""

    def per_axis(*sizes):
        if count > 1 and rng.random() < 0.5:
            return tuple(rng.choice(sizes) for _ in range(count))
        return rng.choice(sizes)

    truncate = rng.choice(["left", "right"])
    choices = [
        {"size": per_axis(LONGEST, 8)},
        {"size": per_axis(1, 2, 3), "truncate": truncate},
        {"multiple_of": per_axis(2, 3, 4)},
        {"multiple_of": per_axis(2, 4), "max_size": per_axis(LONGEST, 6)},
        {"buckets": [2, 4, 8]},
        {"buckets": [1, 3], "truncate": truncate},
        {"max_size": per_axis(2, 3), "truncate": truncate},
    ]
    return rng.choice(choices)


def stack(rng, dtype):
    return ab.Stack(dtype=dtype_argument(rng, dtype))


def pad(rng, place, dtype, rank, axes, **fixed):
    """Return a `Pad` over `axes`, where `None` is all of them."""
    arguments = {
        "value": pad_value(rng, dtype),
        "dtype": dtype_argument(rng, dtype),
        "mode": rng.choice(["constant"] * 9 + ["edge", "reflect", "wrap"]),
        **added_keys(rng, place, "mask", "lengths"),
    }
    if axes is not None:
        spelled = tuple(rng.choice([axis, axis - rank]) for axis in axes)
        arguments["axes"] = spelled[0] if len(axes) == 1 and rng.random() < 0.7 else spelled
    if "like" not in fixed:
        arguments["side"] = rng.choice(["right", "right", "left", "center"])
        if (axes or rank == 1) and rng.random() < 0.5:
            arguments |= size_arguments(rng, len(axes or [0]))
    return ab.Pad(**arguments | fixed)


def concat(rng, place, dtype, rank, axis, shift=None):
    return ab.Concat(
        rng.choice([axis, axis - rank]),
        shift=shift,
        dtype=None if shift else dtype_argument(rng, dtype),
        **added_keys(rng, place, "offsets", "index"),
    )
