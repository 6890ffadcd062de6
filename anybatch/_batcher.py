"""The calls that make a batch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

from anybatch._columns import Example, read, read_table
from anybatch._columns.columns import Column, Columns
from anybatch._columns.foreign import table_columns
from anybatch._emit import Wrap, check_error, emit
from anybatch._errors import BatchError, newer_release
from anybatch._fill import fill
from anybatch._layout.layout import empty_layout, layout_of
from anybatch._memory.pool import Pool
from anybatch._options.fixes import fit_fixes
from anybatch._options.options import Options, unknown_options
from anybatch._options.typed import Mode, Rules, Target
from anybatch._plan import Planner
from anybatch._plan.plan import Plan
from anybatch._trees.stopping import stopped
from anybatch._workers.allocator import Allocator
from anybatch._workers.process import in_worker

_FORMAT = 1
_WORKING_STATE = ("_options", "_example", "_planner", "_pool")

# How a preset takes part: given a batch's columns and plan, it returns its `Wrap`.
Wrapping = Callable[[Columns, Plan], Wrap]


class Batcher:
    """A collate function: callable, picklable and thread-safe. It reuses large buffers.

    Args:
        to: `"numpy"`, `"torch"`, `"jax"`, `"mlx"`, `"cupy"`, an `Adapter` or an array API
            namespace. By default, the framework of the samples' arrays.
        pad: Make `Pad()` the default rule for arrays.
        rules: A rule or a function by path pattern.
        dtypes: Result dtypes to replace everywhere, such as `{"float64": "float32"}`.
        missing: For a key that is absent or `None` in some samples: `"error"`, `"keep"` (a list
            with `None`) or `"fill"` (filler). One mode, or modes by path pattern.
        skip_none: Leave out samples that are `None`. If all are, the batch is `None`.
        rows: Grow the batch axis with filler: to this size, or the smallest of these that fits.
        row_mask: The name of an added top-level key that marks the real rows.
        max_bytes: Refuse a larger batch before allocating it. By default, the machine's memory
            or its container's limit.
        return_layout: Return `(batch, layout)`.
        example: A sample that fixes the keys, dtypes and ranks of every batch, and the sizes of
            the axes that are neither padded nor concatenated. It is placed in no batch.
        threads: The most threads that one call uses; a small batch uses one. By default it is 1
            in a worker, and else follows the process's CPUs and `OMP_NUM_THREADS`, up to 4.

    Raises:
        BatchError: An option is invalid.
    """

    __module__ = "anybatch"

    def __init__(
        self,
        *,
        to: Target | None = None,
        pad: bool = False,
        rules: Rules | None = None,
        dtypes: Mapping[Any, Any] | None = None,
        missing: Mode | Mapping[str, Mode] = "error",
        skip_none: bool = False,
        rows: int | Sequence[int] | None = None,
        row_mask: str | None = None,
        max_bytes: int | None = None,
        return_layout: bool = False,
        example: Any = None,
        threads: int | None = None,
    ) -> None:
        self._options = Options(
            to=to,
            pad=pad,
            rules=rules,
            dtypes=dtypes,
            missing=missing,
            skip_none=skip_none,
            rows=rows,
            row_mask=row_mask,
            max_bytes=max_bytes,
            return_layout=return_layout,
            example=example,
            threads=threads,
        )
        self._example = None if example is None else Example(self._options)
        self._planner = Planner(self._options)
        self._pool = Pool()

    def __call__(self, samples: Iterable[Any]) -> Any:
        """Turn samples into one batch."""
        return self._from_samples(as_list(samples))

    def columns(self, mapping: Any) -> Any:
        """Make the same batch from `{key: column}`, or from an Arrow, pandas or polars table."""
        table, count = read_table(mapping)
        return self._run(table, range(count))

    def __repr__(self) -> str:
        arguments = (f"{name}={value!r}" for name, value in self._options.given().items())
        return f"Batcher({', '.join(arguments)})"

    def __getstate__(self) -> dict[str, Any]:
        own = {k: v for k, v in vars(self).items() if k not in _WORKING_STATE}  # a subclass's
        # Only the options in use are stored, so an older release refuses just what it lacks.
        return {"format": _FORMAT, "options": self._options.given(), "attributes": own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _FORMAT:
            raise newer_release("Batcher", f"format {state['format']}")
        if unknown := unknown_options(state["options"]):
            raise newer_release("Batcher", f"the option {unknown[0]}")
        Batcher.__init__(self, **state["options"])
        vars(self).update(state["attributes"])

    def _from_samples(self, samples: list[Any], wrapping: Wrapping | None = None) -> Any:
        options = self._options
        if not (options.skip_none and samples):
            return self._run(samples, range(len(samples)), wrapping)
        indices = [index for index, sample in enumerate(samples) if sample is not None]
        if not indices:
            return (None, empty_layout(options.to)) if options.return_layout else None
        return self._run([samples[index] for index in indices], indices, wrapping)

    def _run(self, samples: Any, indices: Sequence[int], wrapping: Wrapping | None = None) -> Any:
        """The four stages: read, plan, fill and emit."""
        try:
            columns = read(samples, indices, self._options, self._example)
            plan = self._planner.plan(columns)
            layout = layout_of(columns, plan) if self._options.return_layout else None
            wrap = wrapping(columns, plan) if wrapping else None
            tree, fields = columns.tree, _each_once(columns.fields)
            del columns  # a list of small sources rivals their batch in size

            memory = Allocator(plan.schema.target, self._pool)
            arrays = fill(plan, fields, memory, self._options.threads)
            made = emit(tree, plan, arrays, memory, wrap)
        except BatchError as error:
            fit_fixes(error, self._options)
            raise
        except StopIteration as error:
            raise stopped("making a batch") from error
        except Exception as error:  # from the user's code, such as a sample's own method
            if in_worker():
                check_error("", error)
            raise
        return made if layout is None else (made, layout)


def batch(
    samples: Iterable[Any],
    *,
    to: Target | None = None,
    pad: bool = False,
    rules: Rules | None = None,
    dtypes: Mapping[Any, Any] | None = None,
    missing: Mode | Mapping[str, Mode] = "error",
    skip_none: bool = False,
    rows: int | Sequence[int] | None = None,
    row_mask: str | None = None,
    max_bytes: int | None = None,
    return_layout: bool = False,
    example: Any = None,
    threads: int | None = None,
) -> Any:
    """Turn samples into one batch. The options are those of `Batcher`, which suits a loop better.

    Raises:
        BatchError: The samples can't be batched. The message names the field, the samples and
            the fix.
    """
    options = dict(locals())
    del options["samples"]
    return Batcher(**options)(samples)


def as_list(samples: Any) -> list[Any]:
    """Return the samples in a list of their own, or fail if they are something else."""
    if type(samples) is list:
        return samples.copy()
    kind = type(samples).__name__
    if isinstance(samples, Mapping) or table_columns(samples) is not None:
        raise BatchError(
            f"samples must be a list of samples, not a {kind}. For "
            "{key: column}, call Batcher.columns; for one sample, put it in a list"
        )
    try:
        items = None if isinstance(samples, str | bytes) else iter(samples)
    except TypeError:
        items = None
    if items is None:
        raise BatchError(f"samples must be an iterable of samples, not a {kind}")
    return list(items)


def _each_once(fields: Sequence[Column]) -> Iterator[Column]:
    """Return an iterator that lets go of each column as it hands it over."""
    waiting = list(fields[::-1])
    return map(list.pop, repeat(waiting, len(waiting)))
