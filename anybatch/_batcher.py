"""The calls that make a batch."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, chain, pairwise
from typing import Any, NoReturn

from anybatch._columns import Example, errors, read
from anybatch._columns.columns import Columns
from anybatch._columns.foreign import table_columns
from anybatch._columns.groups import group_of
from anybatch._columns.tree import Program
from anybatch._emit import Wrap, check_error, emit
from anybatch._errors import BatchError, newer_release
from anybatch._fill import fill, fill_groups
from anybatch._layout.layout import empty_layout, layout_of, layout_of_groups
from anybatch._memory.pool import Pool
from anybatch._options.fixes import fit_fixes
from anybatch._options.options import Options, unknown_options
from anybatch._options.typed import Mode, Rules, Target
from anybatch._plan import Planner
from anybatch._plan.plan import Plan
from anybatch._storage.store import Fields
from anybatch._tables.table import Table, selection_of
from anybatch._trees.stopping import stopped
from anybatch._workers.allocator import Allocator
from anybatch._workers.process import in_worker

_FORMAT = 1
_WORKING_STATE = ("_options", "_example", "_program", "_planner", "_pool")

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
        self._program: Program | None = None
        self._planner = Planner(self._options)
        self._pool = Pool()

    def __call__(self, samples: Iterable[Any]) -> Any:
        """Turn samples, or the rows of a `Table`, into one batch."""
        return self._run(selection_of(samples) if type(samples) is Table else as_list(samples))

    def columns(self, mapping: Any) -> Any:
        """Batch all rows of `{key: column}` or of a table. It is short for a call on a `Table`."""
        return self(Table(mapping))

    def groups(self, groups: Iterable[Iterable[Any]]) -> Any:
        """Make one batch whose arrays have a leading axis, with an entry for each list of samples.

        Each entry is the batch of its samples, with its own offsets and shifts, and all have the
        same shapes. So concatenated fields need a size option, and groups of unequal length need
        `rows`. A sharding splits the leading axis. A field that is kept, or given to a function,
        has a list with an entry for each group. Errors count the samples through all groups.
        """
        parts = [_as_group(part) for part in as_list(groups)]
        samples = (parts and selection_of(*parts)) or list(chain.from_iterable(parts))
        samples, indices = self._without_none(samples)
        if not indices:
            return self._no_batch(sum(map(len, parts)))
        starts = [bisect_left(indices, end) for end in accumulate(map(len, parts), initial=0)]
        rows = [range(*bounds) for bounds in pairwise(starts)]
        options = self._options
        try:
            if options.rows is None and len(set(map(len, rows))) > 1:
                raise errors.unequal_groups(list(map(len, rows)), options.row_mask)
            longest = max(rows, key=len)
            row_count = self._row_count(indices[longest.start : longest.stop])
            columns = self._read(samples, indices, len(indices))
            each = [group_of(columns, own, row_count) for own in rows]
            plans = self._planner.plan_groups(columns, each)
            layout = layout_of_groups(each, plans) if options.return_layout else None
            memory = Allocator(plans[0].schema.target, self._pool)
            arrays = fill_groups(plans, each, memory, options.threads)
            made = emit(columns, plans[0], arrays, memory, groups=rows)
        except Exception as error:
            self._fail(error, in_groups=True)
        return made if layout is None else (made, layout)

    def __repr__(self) -> str:
        arguments = (f"{name}={value!r}" for name, value in self._options.given().items())
        return f"Batcher({', '.join(arguments)})"

    def __getstate__(self) -> dict[str, Any]:
        own = {k: v for k, v in vars(self).items() if k not in _WORKING_STATE}  # a subclass's
        return {"format": _FORMAT, "options": self._options.given(), "attributes": own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _FORMAT:
            raise newer_release("Batcher", f"format {state['format']}")
        if unknown := unknown_options(state["options"]):
            raise newer_release("Batcher", f"the option {unknown[0]}")
        Batcher.__init__(self, **state["options"])
        vars(self).update(state["attributes"])

    def _run(self, samples: Any, wrapping: Wrapping | None = None) -> Any:
        """The four stages: read, plan, fill and emit."""
        options, count = self._options, len(samples)
        samples, indices = (
            self._without_none(samples) if options.skip_none else (samples, range(count))
        )
        if not indices:
            return self._no_batch(count)
        try:
            row_count = len(indices) if options.rows is None else self._row_count(indices)
            columns = self._read(samples, indices, row_count)
            plan = self._planner.plan(columns)
            layout = layout_of(columns, plan) if options.return_layout else None
            wrap = wrapping(columns, plan) if wrapping else None
            memory = Allocator(plan.schema.target, self._pool)
            arrays = fill(plan, columns.fields, memory, options.threads)
            made = emit(columns, plan, arrays, memory, wrap)
        except Exception as error:
            self._fail(error)
        return made if layout is None else (made, layout)

    def _read(self, samples: Any, indices: Sequence[int], row_count: int) -> Columns:
        columns = read(samples, indices, row_count, self._options, self._example, self._program)
        self._program = columns.program if columns.program.finds else None
        return columns

    def _without_none(self, samples: Any) -> tuple[Any, Sequence[int]]:
        """Return the samples that `skip_none` leaves, and their places among all."""
        if not self._options.skip_none or type(getattr(samples, "store", None)) is Fields:
            return samples, range(len(samples))
        samples = list(samples)
        indices = [index for index, sample in enumerate(samples) if sample is not None]
        return [samples[index] for index in indices], indices

    def _no_batch(self, skipped: int) -> Any:
        """Return the result of a call that has no samples, or only those that were skipped."""
        if not skipped:
            raise errors.no_samples()
        return (None, empty_layout(self._options.to)) if self._options.return_layout else None

    def _row_count(self, indices: Sequence[int]) -> int:
        row_count = self._options.row_count(len(indices))
        if row_count < len(indices):
            raise errors.too_many_samples(indices, self._options.rows, row_count)
        return row_count

    def _fail(self, error: Exception, in_groups: bool = False) -> NoReturn:
        """Raise an error of a call in the form that the caller, or a loader, needs."""
        if isinstance(error, StopIteration):
            raise stopped("making a batch") from error
        if isinstance(error, BatchError):
            fit_fixes(error, self._options, in_groups)
        elif in_worker():  # it is from the user's code, such as a sample's own method
            check_error("", error)
        raise error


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


def _as_group(samples: Any) -> Any:
    if isinstance(samples, Mapping) or not isinstance(samples, Iterable):
        raise BatchError(f"each group must be a list of samples, not this {type(samples).__name__}")
    return samples if type(samples) is Table else as_list(samples)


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
