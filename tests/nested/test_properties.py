"""Inner rules, lists of mappings and groups equal plain loops, however the samples come."""

import os
import pickle
import random

import numpy as np
import pytest

import anybatch as ab
from tests.nested.by_hand import by_hand, random_rule, random_value, truncated
from tests.support import check, host, is_array

SEEDS = 3000 if os.environ.get("HYPOTHESIS_PROFILE") == "thorough" else 80


def plain(value):
    """Return arrays, at any depth, as lists."""
    if isinstance(value, dict):
        return {key: plain(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return host(value).tolist() if is_array(value) or isinstance(value, np.generic) else value


def with_arrays(value, sizes):
    """Return nested lists with an array in place of each list that is rectangular."""
    if not isinstance(value, list):
        return value
    items = [with_arrays(item, sizes[1:]) for item in value]
    if not items:
        return [] if None in sizes[1:] else np.zeros((0, *sizes[1:]), int)
    shapes = {getattr(item, "shape", () if type(item) is int else None) for item in items}
    return np.array(items) if len(shapes) == 1 and None not in shapes else items


class Job:
    """A random rule for the field "x", with options, and how its samples hold it."""

    def __init__(self, rng, form, records, grouped):
        self.rng, self.form, self.records, self.grouped = rng, form, records, grouped
        self.rule, self.sizes = random_rule(rng, rng.randint(0, 2), sized=grouped)
        while records and self.sizes[:1] != (None,):
            self.rule, self.sizes = random_rule(rng, rng.randint(0, 2), sized=grouped)
        self.path = "events.x" if records else "x"
        self.options = {"rules": {self.path: self.rule}, "return_layout": True}
        chosen = {"rows": 5, "missing": "fill", "skip_none": True}
        chosen["example"] = self.sample(random_value(rng, self.sizes, 0))
        self.options |= {name: value for name, value in chosen.items() if rng.random() < 0.4}

    def sample(self, value):
        if not self.records:
            return {"x": with_arrays(value, self.sizes) if self.form == "arrays" else value}
        if self.form == "arrays" and value:
            value = [with_arrays(item, self.sizes[1:]) for item in value]
        return {"events": value and [{"x": item} for item in value]}

    def values(self, count):
        empty, lacking = self.rng.choice([0, 0.3, 1]), self.rng.choice([0, 0.3, 1])
        lacking *= "missing" in self.options
        values = [random_value(self.rng, self.sizes, empty) for _ in range(count)]
        return [None if self.rng.random() < lacking else value for value in values]

    def shows_its_type(self, values):
        """Tell whether anything says that the values are integers, and of which rank."""
        has_a_number = any(map(str.isdigit, str([truncated(one, self.rule) for one in values])))
        return has_a_number or self.form == "arrow" or "example" in self.options

    def inputs(self, groups):
        """Return the samples of each group, or its rows of one table."""
        samples = [list(map(self.sample, group)) for group in groups]
        if self.form in ("lists", "arrays"):
            for own in samples if "skip_none" in self.options else ():
                own.insert(self.rng.randint(0, len(own)), None)
            return samples
        rows = [sample for own in samples for sample in own][::-1]
        table = self.arrow(rows) if self.form == "arrow" else ab.Table.from_samples(rows)
        places = iter(reversed(range(len(rows))))
        return [table[[next(places) for _ in own]] for own in samples]

    def arrow(self, rows):
        pa = pytest.importorskip("pyarrow")
        kind = pa.int64()
        for axis, size in reversed(list(enumerate(self.sizes))):
            kind = pa.struct({"x": kind}) if self.records and not axis else kind
            kind = pa.list_(kind, size or -1)
        return ab.Table(pa.Table.from_pylist(rows, pa.schema({self.path.split(".")[0]: kind})))


def crops_to_its_values(rule, sizes):
    """Tell whether `crop` takes all the filler away, which it can't inside a ragged value."""
    if type(rule) is ab.Concat:
        return (
            rule.inner is None
            or type(rule.inner) is ab.Stack
            or crops_to_its_values(rule.inner, sizes[1:])
        )
    return sizes == (None,)


def run(job, to):
    """Give one `Batcher` a few batches that differ, and return how many could be compared."""
    rng, rows, compared = job.rng, job.options.get("rows"), 0
    collate = pickle.loads(pickle.dumps(ab.Batcher(to=to, **job.options)))
    for _ in range(3):
        count = rng.randint(1, 4)
        others = [rng.randint(0, 4) if rows else count for _ in range(2 * job.grouped)]
        groups = [job.values(size) for size in rng.sample([count, *others], len(others) + 1)]
        if not job.shows_its_type([value for group in groups for value in group]):
            continue
        inputs = job.inputs(groups)
        made, layout = collate.groups(inputs) if job.grouped else collate(inputs[0])
        expected = by_hand(groups, job.rule, rows or count, job.sizes)
        arrays = made["events"] if job.records else made
        assert arrays.keys() == expected.keys()
        for key, array in expected.items():
            check(arrays[key], array if job.grouped else array[0], to)
        samples = [[plain(job.sample(truncated(v, job.rule))) for v in own] for own in groups]
        back = plain(ab.unbatch(made, pickle.loads(pickle.dumps(layout))))
        assert back == (samples if job.grouped else samples[0])
        if crops_to_its_values(job.rule, job.sizes):
            parts = plain(layout.crop(arrays["x"], job.path))
            own = [[truncated(value, job.rule) or [] for value in group] for group in groups]
            assert parts == (own if job.grouped else own[0])
        compared += 1
    return compared


@pytest.mark.parametrize("grouped", [False, True], ids=["batch", "groups"])
@pytest.mark.parametrize("records", [False, True], ids=["values", "mappings"])
@pytest.mark.parametrize("form", ["lists", "arrays", "from_samples", "arrow"])
def test_a_batch_equals_plain_loops_and_gives_its_samples_back(form, records, grouped):
    compared = 0
    for seed in range(SEEDS):
        job = Job(random.Random(seed), form, records, grouped)
        try:
            compared += run(job, "numpy")
        except Exception as error:
            error.add_note(f"seed {seed}: {job.options}")
            raise
    assert compared > SEEDS


@pytest.mark.parametrize("grouped", [False, True], ids=["batch", "groups"])
def test_so_it_does_for_every_target(to, grouped):
    forms = ["lists", "arrays", "from_samples"]
    jobs = [Job(random.Random(-seed), forms[seed % 3], seed % 2, grouped) for seed in range(18)]
    assert sum(run(job, to) for job in jobs) > len(jobs)
