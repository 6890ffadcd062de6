"""As inputs.py, for what the second release added. The pickles name these, so they stay here."""

import dataclasses

import numpy as np

import anybatch as ab
from anybatch.extend import Preset
from tests.stored.inputs import LENGTHS

GRAPH_SIZES = [[length, 3 * length % 7 + 1] for length in LENGTHS]
SAMPLERS = {
    "sum": (LENGTHS, {"max_elements": 20, "cost": "sum", "seed": 3}),
    "budgets": (GRAPH_SIZES, {"max_elements": (20, 14), "cost": "sum", "max_samples": 4}),
    "multiple": (LENGTHS, {"max_elements": 32, "buckets": [4, 8, 16], "multiple_of": 2}),
    "ranks": (LENGTHS, {"max_elements": 14, "cost": "sum", "rank": 1, "world_size": 2}),
    "unshuffled": (LENGTHS, {"max_elements": 20, "cost": "sum", "shuffle": False}),
}
# No token is 0, which is padding, and none occurs twice.
DOCUMENTS = [{"ids": [100 * (n + 1) + i for i in range(size)]} for n, size in enumerate(LENGTHS)]
BATCHES = [{"ids": np.array(document["ids"])} for document in DOCUMENTS]
EXAMPLE = {"ids": [0], "wrist": np.zeros((1, 2), "u1"), "pose": {"angle": np.float32(0)}}


@dataclasses.dataclass
class Text:
    ids: object
    mask: object = None


class NamedSampler(ab.BudgetSampler):
    def __init__(self, name):
        super().__init__([2, 9, 3, 8, 2], 18, shuffle=False)
        self.name = name


class Centring(Preset):
    def __init__(self, value, **options):
        self.value = value
        super().__init__(**options)

    def default_rules(self, samples):
        return {"x": ab.Pad(self.value, side="center")}


class Counting:
    """An iterator that keeps its own place, as torch's convention has it."""

    def __init__(self, items):
        self.items, self.place = items, 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.place == len(self.items):
            raise StopIteration
        self.place += 1
        return self.items[self.place - 1]

    def state_dict(self):
        return {"place": self.place}

    def load_state_dict(self, state):
        self.place = state["place"]


class Stream(Counting):
    """An iterable that keeps the place of its iterators, as a stream of `datasets` does."""

    def __iter__(self):
        while self.place < len(self.items):
            yield next(self)


def packed(source, size=12, **options):
    return ab.pack(source, size, window=4, resumable=True, **options)


# Each builds a pipeline anew, to save its state or to load one.
PIPELINES = {
    "pack-list": lambda: packed(DOCUMENTS),
    "pack-generator": lambda: packed(document for document in DOCUMENTS),
    "pack-iterator": lambda: packed(Counting(DOCUMENTS)),
    "pack-iterable": lambda: packed(Stream(DOCUMENTS)),
    "pack-options": lambda: packed(
        DOCUMENTS, 5, value={"ids": -1}, segments=None, positions="at", too_long="split",
        max_segments=2,
    ),
    "prefetch-list": lambda: ab.prefetch(BATCHES, "numpy"),
    "prefetch-iterator": lambda: ab.prefetch(Counting(BATCHES), "numpy"),
    "prefetch-iterable": lambda: ab.prefetch(Stream(BATCHES), "numpy", size=3),
    "prefetch-pack": lambda: ab.prefetch(packed(Counting(DOCUMENTS)), "numpy"),
}  # fmt: skip


def as_lists(items):
    """The rows or batches of a pipeline, as JSON holds them."""
    return [{key: array.tolist() for key, array in item.items()} for item in items]


def assert_each_once(items):
    """Assert that the rows or batches of a whole pass hold each token of the documents once."""
    found = [token for item in items for token in np.ravel(item["ids"]) if token > 0]
    assert sorted(found) == [token for document in DOCUMENTS for token in document["ids"]]


def for_new_rules():
    """Two samples with a field for each rule and argument that the second release added."""
    return [
        {
            "users": [10, 11, 12],
            "items": np.float32([20, 21]),
            "edges": [[2], [1]],
            "count": 3,
            "parents": [-1, 0, 1],
            "boxes": np.float32([[1, 2]]),
            "text": Text([5, 6]),
            "unit": "mm",
            "extras": {"sizes": [1, 2], "tag": "a"},
        },
        {
            "users": [13],
            "items": np.float32([22]),
            "edges": [[0], [0]],
            "count": 1,
            "parents": [-1],
            "boxes": np.float32([]),
            "text": Text([7]),
            "unit": "mm",
            "extras": {"sizes": [3], "tag": "b"},
        },
    ]


def wide():
    """A dataset with values that JAX narrows, a ragged field and a field of text."""
    return [{"id": n, "x": np.ones(1 + n % 3), "name": "a"} for n in range(6)]
