"""What a version is asked about a seed. Each public function here is one job."""

import contextlib
import dataclasses
import itertools
import pickle
import warnings
from pprint import pformat

import jax
import numpy as np

import anybatch as ab
from differential import cases
from differential.describe import (
    children_of,
    describe,
    describe_error,
    describe_state,
    without_addresses,
)

METHODS = ("shapes", "starts", "mask", "offsets", "present")


def outcome(seed):
    """Return all that can be seen of a case's result, by part."""
    case = cases.draw(seed)
    try:
        batcher = _warmed_up(case)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            made = _call(batcher, case)
    except Exception as error:
        message = {"text": without_addresses(str(error))}
        return {"error": describe_error(error), "message": message}
    texts = {f"{one.category.__name__}: {one.message}" for one in caught}
    parts = {"warnings": {"texts": sorted(texts)}}
    if not case.options.get("return_layout"):
        return parts | {"batch": describe(made), "unbatch": _unbatched(seed, made, None)}
    made, layout = made
    stored = pickle.loads(pickle.dumps(layout))
    return parts | {
        "batch": describe(made),
        "layout": _answers(layout, case, made),
        "layout state": describe_state(stored.__getstate__()),
        "unbatch": _unbatched(seed, made, stored if seed % 2 else layout),
    }


def errors_of_parts(seed):
    """Return the errors that each field of a case gives alone, with any subset of the samples."""
    case, errors = cases.draw(seed), []
    for field in case.fields:
        alone = _with_one_field(case, field)
        for part in [*_with_fewer_samples(alone), *_with_fewer_samples(_without_sizes(alone))]:
            try:
                _call(_warmed_up(part), part)
            except Exception as error:
                errors.append(describe_error(error))
    return errors


def text(seed):
    """Return a case as a person reads it."""
    case = cases.draw(seed)
    given = {"samples": case.samples} if case.table is None else {"columns": case.table}
    return pformat(
        {"options": case.options, "history": case.history, **given}, 1, 100, sort_dicts=False
    )


def _warmed_up(case):
    batcher = ab.Batcher(**case.options)
    for samples in case.history:
        with contextlib.suppress(Exception):
            batcher(samples)
    return batcher


def _call(batcher, case):
    return batcher(case.samples) if case.table is None else batcher.columns(case.table)


def _attempt(function, *arguments):
    try:
        return describe(function(*arguments))
    except Exception as error:
        return {"type": "error", **describe_error(error)}


def _answers(layout, case, made):
    """Return what a layout's methods say about each field."""
    answers = {"len": describe(len(layout)), "row_mask()": _attempt(layout.row_mask)}
    arrays = dict(_arrays_by_path(made, ()))
    for field in case.fields:
        for method in METHODS:
            answers[f"{method}({field.path!r})"] = _attempt(getattr(layout, method), field.path)
        if field.path in arrays:
            shape = tuple(arrays[field.path].shape)
            output = np.arange(np.prod(shape, dtype=int)).reshape(shape)
            answers[f"crop({field.path!r})"] = _attempt(layout.crop, output, field.path)
    return {"children": answers}


def _arrays_by_path(value, steps):
    if hasattr(value, "shape"):
        yield ".".join(map(str, steps)), value
        return
    for key, child in (children_of(value) or {}).items():
        yield from _arrays_by_path(child, (*steps, key))


def _unbatched(seed, made, layout):
    # JAX compiles each new way to slice an array, which takes as long as ten cases.
    has_jax = any(isinstance(array, jax.Array) for _, array in _arrays_by_path(made, ()))
    if has_jax and layout is None and seed % 50:
        return {}
    return _attempt(ab.unbatch, made, layout)


def _with_one_field(case, field):
    """Return a case that drops all fields but one and those that it follows."""
    leaders = {one.path: one.leader for one in case.fields}
    staying = [field.path]
    while leaders[staying[-1]] is not None:
        staying.append(leaders[staying[-1]])
    dropped = {path: ab.Drop() for path in leaders if path not in staying}
    rules = {
        pattern: rule
        for pattern, rule in case.options["rules"].items()
        if getattr(rule, "like", getattr(rule, "shift", None)) not in dropped
    }
    options = case.options | {"rules": rules | dropped}
    return dataclasses.replace(case, options=options, history=[])


def _without_sizes(case):
    """Return a case whose `Pad`s have just a value and a dtype: one rule may have two faults."""
    rules = dict(case.options["rules"])
    for pattern, rule in rules.items():
        if type(rule) is ab.Pad:
            rules[pattern] = ab.Pad(rule.value, dtype=rule.dtype)
    return dataclasses.replace(case, options=case.options | {"rules": rules})


def _with_fewer_samples(case):
    """Yield a case, and then each with some samples skipped. The others keep their positions."""
    yield case
    options = case.options | {"skip_none": True}
    for stay in itertools.product([True, False], repeat=len(case.samples)):
        samples = [
            sample if stays else None for sample, stays in zip(case.samples, stay, strict=True)
        ]
        yield dataclasses.replace(case, options=options, samples=samples, table=None)
