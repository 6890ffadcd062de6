"""The case of a seed: a `Batcher`'s options, the batches that it has seen, and one more."""

from dataclasses import dataclass
from random import Random
from typing import Any

import array_api_strict
import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import anybatch as ab
from anybatch_adapters.jax import JaxAdapter
from differential import faults, fields, tables, trees

FAULTY = 0.25  # the share of cases that are spoiled


@dataclass
class Case:
    options: dict[str, Any]
    history: list[list[Any]]  # empty for a cold call
    samples: list[Any]
    table: Any  # if not `None`, the samples as columns, to batch in their place
    fields: list[fields.Field]


@dataclass
class Draft:
    """A batch before it is put together: a column of values for each path."""

    root: Any
    fields: list[fields.Field]
    options: dict[str, Any]
    count: int
    columns: dict[str, list[Any]]


class Dataset:
    """A tree of fields with options that suit it, from which to draw batches."""

    def __init__(self, rng):
        framework = rng.choice(["numpy"] * 3 + ["torch"] * 3 + ["jax", "array_api_strict"])
        pad, plain = rng.random() < 0.25, rng.random() < 0.12
        place = fields.Place("", "", True, framework, pad, plain, earlier=[])
        self.root, self.fields = trees.grow(rng, place), place.earlier
        self.options = {"to": some_target(rng, framework), "pad": place.pad}
        self.options["rules"] = self._some_rules(rng)
        self.optional = []
        if not plain:
            self.optional = self._allow_gaps(rng)
            self._add_options(rng)

    def _some_rules(self, rng):
        rules = {}
        for field in self.fields:
            if field.rule is not None and (field.path or field.rule != ab.Drop()):
                rules[some_pattern(rng, field.path) + field.below] = field.rule
        for branch in trees.branches(self.root):
            if rng.random() < 0.04:
                whole = [ab.Keep(), ab.Keep(convert=True)] * bool(branch.path)
                rules[branch.path] = rng.choice([ab.Pad(1), ab.Stack(dtype="complex64"), *whole])
        if rng.random() < 0.04:
            rules[rng.choice(["*", "**.x", "*.*", "**.nothing"])] = ab.Pad(rng.choice([0, 1]))
        return dict(rng.sample(list(rules.items()), len(rules)))

    def _allow_gaps(self, rng):
        """Set `missing`, and return the nodes that some samples may lack."""
        nodes = [node for node in [*self.fields, *trees.branches(self.root)] if node.path]
        if not nodes or rng.random() > 0.25:
            return []
        optional = rng.sample(nodes, rng.randint(1, min(len(nodes), 2)))
        modes = ["fill", "fill", "keep"]
        by_pattern = {some_pattern(rng, node.path): rng.choice(modes) for node in optional}
        self.options["missing"] = rng.choice([rng.choice(modes), by_pattern])
        return optional

    def _add_options(self, rng):
        has_keys = getattr(self.root, "container", None) in trees.MAPPINGS
        replacements = [{"float64": "float32"}, {"int64": "int32", "float32": "bfloat16"}]
        for name, chance, value in [
            ("rows", 0.15, rng.choice([6, 8])),
            ("row_mask", 0.15 if has_keys else 0.01, "real"),
            ("dtypes", 0.15, rng.choice(replacements)),
            ("skip_none", 0.12, True),
            ("max_bytes", 0.05, 1 << 24),
            ("return_layout", 0.4, True),
        ]:
            if rng.random() < chance:
                self.options[name] = value

    def draft(self, count, sizes, types, values):
        """Draw the columns of a batch from three seeds, one for each stream of `Dice`."""
        dice = fields.Dice(Random(sizes), Random(types), Random(values))
        columns = {field.path: [field.draw(dice) for _ in range(count)] for field in self.fields}
        for node in self.optional:
            column = columns.get(node.path) or [node.container] * count
            gaps = [None, trees.ABSENT]
            columns[node.path] = [dice.types.choice([value] * 4 + gaps) for value in column]
        return Draft(self.root, self.fields, self.options, count, columns)


def some_target(rng, framework):
    if rng.random() < 0.02:
        mesh = Mesh(np.array(jax.devices()[:2]), ("rows",))
        return JaxAdapter(NamedSharding(mesh, PartitionSpec("rows")))
    own = array_api_strict if framework == "array_api_strict" else framework
    return rng.choice([None] * 3 + [own] * 3 + ["numpy", "torch", "jax", array_api_strict])


def some_pattern(rng, path):
    """Return a path, or now and then a wildcard that matches it."""
    if not path or rng.random() < 0.85:
        return path
    return rng.choice([f"{path}*", f"{path}.**", f"**.{path}", f"*{path}"])


def samples_of(rng, draft):
    mixed_order = rng.random() < 0.1
    samples = []
    for row in range(draft.count):
        sample = trees.build(draft.root, draft.columns, row, mixed_order and row % 2 == 1)
        skipped = draft.options.get("skip_none") and rng.random() < 0.25
        samples.append(None if skipped or sample is trees.ABSENT else sample)
    return samples


def history_of(rng, dataset, count, sizes, types):
    """Return earlier batches. Most end with two of the next one's sizes and types."""

    def batch(source=dataset, count=count, sizes=sizes, types=types, fault=None):
        draft = source.draft(count, sizes, types, rng.random())
        if fault:
            fault(rng, draft)
        return samples_of(rng, draft)

    unlike = [
        lambda: batch(sizes=rng.random()),
        lambda: batch(sizes=rng.random(), count=rng.randint(1, 6)),
        lambda: batch(types=rng.random()),
        lambda: batch(fault=rng.choice(faults.IN_SAMPLES)),
        lambda: batch(source=Dataset(rng)),
    ]
    like = [batch()] * rng.choice([2, 2, 3])
    other = [rng.choice(unlike)()] * rng.choice([1, 2])
    return rng.choice([like, like, other + like, like + other, other])


def draw(seed):
    """Return the case of a seed. It is the same in every process."""
    rng = Random(seed)
    dataset = Dataset(rng)
    count, sizes, types = rng.choice([1, 2, 2, 3, 3, 4, 6]), rng.random(), rng.random()
    draft = dataset.draft(count, sizes, types, rng.random())
    if rng.random() < FAULTY:
        for _ in range(rng.choice([1, 1, 1, 2])):
            rng.choice(faults.IN_SAMPLES + faults.IN_OPTIONS)(rng, draft)
    samples = samples_of(rng, draft) if rng.random() > 0.001 else []
    history = history_of(rng, dataset, count, sizes, types) if rng.random() < 0.5 else []
    table = None
    if all(type(sample) is dict for sample in samples) and rng.random() < 0.25:
        table = tables.table_of(rng, samples)
    return Case(dataset.options, history, samples, table, dataset.fields)
