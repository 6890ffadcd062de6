"""The calls that make a batch."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from anybatch._errors import BatchError, Fix, fault, offer
from anybatch._fill import fill, settle_residents
from anybatch._foreign import table_columns
from anybatch._layout import layout_of
from anybatch._options import Options
from anybatch._plan import choose_target, plan
from anybatch._pool import Pool
from anybatch._recipe import Recipe, recipe_of
from anybatch._rules import Rule
from anybatch._tables import read_table
from anybatch._tree import Frame
from anybatch._walk import Walk
from anybatch._workers import output_for

_FORMAT = 1
_WORKING_STATE = ("_options", "_pool", "_recipe", "_calls_to_recipe")
_CALLS_BETWEEN_RECIPES = 8  # so that data which seldom repeats pays little for the attempts


class Batcher:
    """A collate function: callable, picklable and thread-safe. It reuses large buffers.

    Args:
        to: `"numpy"`, `"torch"`, `"jax"`, an `Adapter` or an array API namespace. By default, the
            framework of the samples' arrays.
        pad: Make `Pad()` the default rule for arrays.
        rules: A rule or a function by path pattern.
        dtypes: Result dtypes to replace everywhere, such as `{"float64": "float32"}`.
        missing: For a key that is absent or `None` in some samples: `"error"`, `"keep"` (a list
            with `None`) or `"fill"` (filler). One mode, or modes by path pattern.
        skip_none: Leave out samples that are `None`. If all are, the batch is `None`.
        rows: Grow the batch axis to this size with filler.
        row_mask: The name of an added top-level key that marks the real rows.
        max_bytes: Refuse a larger batch before allocating it. By default, the machine's memory.
        return_layout: Return `(batch, layout)`.

    Raises:
        BatchError: An option is invalid.
    """

    __module__ = "anybatch"

    def __init__(
        self,
        *,
        to: Any = None,
        pad: bool = False,
        rules: Mapping[str, Rule] | None = None,
        dtypes: Mapping[Any, Any] | None = None,
        missing: str | Mapping[str, str] = "error",
        skip_none: bool = False,
        rows: int | None = None,
        row_mask: str | None = None,
        max_bytes: int | None = None,
        return_layout: bool = False,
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
        )
        self._pool = Pool()
        self._recipe: Recipe | None = None
        self._calls_to_recipe = 1  # one that is called just once needs none

    def __call__(self, samples: Iterable[Any]) -> Any:
        """Turn samples into one batch."""
        options = self._options
        values = list(samples) if type(samples) is list else _as_list(samples)
        if recipe := self._recipe:
            output = output_for(recipe.target, options.dtypes, self._pool)
            if (made := recipe.follow(values, output)) is not None:
                return made
            self._recipe = None
        if options.skip_none and values:
            positions = [position for position, value in enumerate(values) if value is not None]
            if not positions:
                return (None, layout_of(None, options)) if options.return_layout else None
            return self._run([values[position] for position in positions], positions)
        return self._run(values, range(len(values)))

    def columns(self, mapping: Any) -> Any:
        """Make the same batch from `{key: column}`, or from an Arrow or pandas table."""
        table, count = read_table(mapping)
        return self._run(table, range(count))

    def __repr__(self) -> str:
        defaults = Batcher()._options.arguments()
        given = self._options.arguments().items()
        return f"Batcher({', '.join(f'{k}={v!r}' for k, v in given if v != defaults[k])})"

    def __getstate__(self) -> dict[str, Any]:
        own = {k: v for k, v in vars(self).items() if k not in _WORKING_STATE}  # a subclass's
        return {"format": _FORMAT, "options": self._options.arguments(), "attributes": own}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _FORMAT:
            raise BatchError(f"this Batcher has format {state['format']}: upgrade anybatch")
        Batcher.__init__(self, **state["options"])
        vars(self).update(state["attributes"])

    def _run(self, values: Any, positions: Sequence[int]) -> Any:
        try:
            return self._pipeline(values, positions)
        except BatchError as error:
            if error._fixes:
                offer(error, list(filter(None, map(self._options.suited, error._fixes))))
            raise

    def _pipeline(self, values: Any, positions: Sequence[int]) -> Any:
        options, count = self._options, len(positions)
        if not count:
            raise BatchError("there are no samples to batch")
        if options.rows is not None and count > options.rows:
            problem = f"comes in a batch of {count}, more than rows={options.rows}"
            fixes = [Fix({"rows": count}, "make room for all")]
            raise fault(BatchError, "", problem, samples=positions[options.rows :], fixes=fixes)
        frame = Frame(positions, options.rows or count)
        walk = Walk(options.sites, frame, values, options.row_mask)
        target = options.to or choose_target(walk.leaves)
        plan(walk, options, target)
        self._calls_to_recipe -= 1
        if self._calls_to_recipe < 0 and not options.return_layout:
            self._recipe, self._calls_to_recipe = recipe_of(walk, target), _CALLS_BETWEEN_RECIPES
        output = output_for(target, options.dtypes, self._pool)
        for leaf in walk.leaves:
            if leaf.column.resident:
                settle_residents(leaf, output)
        layout = layout_of(walk, options, target) if options.return_layout else None
        if output.pool:
            output.pool.begin()
        for leaf in walk.leaves:
            fill(leaf, output)
        if walk.row_mask:
            walk.row_mask.value = output.derived("", frame.row_mask())
        made = walk.root.build(output)
        return made if layout is None else (made, layout)


def batch(
    samples: Iterable[Any],
    *,
    to: Any = None,
    pad: bool = False,
    rules: Mapping[str, Rule] | None = None,
    dtypes: Mapping[Any, Any] | None = None,
    missing: str | Mapping[str, str] = "error",
    skip_none: bool = False,
    rows: int | None = None,
    row_mask: str | None = None,
    max_bytes: int | None = None,
    return_layout: bool = False,
) -> Any:
    """Turn samples into one batch. The options are those of `Batcher`, which suits a loop better.

    Raises:
        BatchError: The samples can't be batched. The message names the field, the samples and
            the fix.
    """
    options = dict(locals())
    del options["samples"]
    return Batcher(**options)(samples)


def _as_list(samples: Any) -> list[Any]:
    if isinstance(samples, Mapping) or table_columns(samples) is not None:
        raise BatchError(
            f"samples must be a list of samples, not a {type(samples).__name__}. For "
            "{key: column}, call Batcher.columns; for one sample, put it in a list"
        )
    try:
        items = None if isinstance(samples, str | bytes) else iter(samples)
    except TypeError:
        items = None
    if items is None:
        raise BatchError(f"samples must be an iterable of samples, not a {type(samples).__name__}")
    return list(items)
