"""A user's own samples, classes and functions. The pickles name these, so they stay here."""

import dataclasses
from collections import OrderedDict, defaultdict, namedtuple

import attrs
import numpy as np

import anybatch as ab

LENGTHS = [5, 1, 9, 3, 3, 7, 2, 8, 4, 6, 1, 12, 2, 5, 7, 3, 10, 4, 2, 6]
SAMPLER_OPTIONS = {
    "max_elements": 16,
    "max_samples": 3,
    "buckets": [4, 8, 16],
    "seed": 7,
    "rank": 1,
    "world_size": 2,
}
TEXTS = [
    {"input_ids": [3, 4, 5], "weights": [0.5, 1.0, 2.0], "source": "a"},
    {"input_ids": [6], "weights": [4.0], "source": "b"},
]
COLUMNS = {"id": [1, 2], "text": [{"tokens": [7, 8]}, {"tokens": [9]}]}

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Scene:
    points: object
    name: object
    note: object = None


@attrs.define
class Box:
    corner: object


class Graph:
    def __init__(self, nodes):
        self.nodes = nodes


ab.register(Graph, vars, lambda fields: Graph(**fields))


class Scaling(ab.Batcher):
    def __init__(self, factor, **options):
        super().__init__(**options)
        self.factor = factor
        self._calls = 0

    def __call__(self, samples):
        self._calls += 1
        return super().__call__(samples) * self.factor


def total(values):
    return sum(values)


def for_every_rule():
    """Two samples with a field for each rule and each argument, and a sample that is None."""
    first = {
        "stacked": 1,
        "sized": [1, 2, 3, 4],
        "alike": [5, 6, 7, 8],
        "rounded": np.arange(1, 4, dtype="u1"),
        "bucketed": np.int8([[1, 2]]),
        "capped": [1.5, 2.5, 3.5],
        "nodes": np.float32([[1], [2]]),
        "edges": np.int64([[0], [1]]),
        "kept": [1, "a"],
        "converted": [np.ones(1, "u1")],
        "dropped": object(),
        "summed": 3,
        "filled": 9,
        "optional": 4,
        "other": [1],
    }
    second = {
        "stacked": 2,
        "sized": [9],
        "alike": [3],
        "rounded": np.uint8([7]),
        "bucketed": np.int8([[3, 4, 5]]),
        "capped": [4.5],
        "nodes": np.float32([[3]]),
        "edges": np.int64([[0, 0], [0, 0]]),
        "kept": None,
        "converted": [np.zeros(2, "u1")],
        "dropped": object(),
        "summed": 4,
        "other": [2, 3],
    }
    return [first, None, second]


def in_every_container():
    """Two samples with each kind of container, and of value that a layout restores."""
    return [
        {
            "scene": Scene(np.ones((size, 2), dtype), name),
            "box": Box([size, 0.5]),
            "pair": Pair(np.float32(size), True),
            "ordered": OrderedDict(order),
            "default": defaultdict(list, a=size),
            "graph": Graph(np.arange(size)),
            "views": [np.full(1, size), (size, 1j)],
            "ragged": [[1] * size, [2]],
            "history": ["flip", {"axis": size}],
            **optional,
        }
        for size, dtype, name, order, optional in [
            (2, "u1", "a", {"x": 1, "y": 2}, {"optional": 7}),
            (1, "f4", "b", {"y": 3, "x": 4}, {}),
        ]
    ]


def with_odd_ones():
    """A dataset with a ragged field, and one sample with an odd shape and one without a key."""
    samples = [{"x": np.ones(4, "f4"), "tokens": [1] * (1 + n % 5), "note": n} for n in range(20)]
    samples[3]["x"] = np.ones(3, "f4")
    del samples[5]["note"]
    return samples
