"""Making a `Plan`, or finding the one that an earlier batch had."""

from collections.abc import Sequence
from typing import Any

from anybatch._columns.columns import Column, Columns
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import resolve
from anybatch._memory.cache import Cache
from anybatch._options.options import Options
from anybatch._plan import errors
from anybatch._plan.limits import check_shards, check_size
from anybatch._plan.plan import Plan, Schema
from anybatch._plan.schema import make_schema
from anybatch._plan.shapes import place_fields
from anybatch._plan.shifts import is_count

_BYTES_PER_FIELD = 2000  # a generous guess at the objects that describe one


class Planner:
    """Plans the batches of one `Batcher`. It remembers a few schemas, and plans that may repeat."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._schemas: Cache[Schema] = Cache()
        self._plans: Cache[Plan] = Cache()

    def plan(self, columns: Columns) -> Plan:
        """Return the plan for these columns, or raise what is wrong with their dtypes or shapes."""
        target = self._options.to or _choose_target(columns.fields)
        key: list[Any] = [len(columns.indices), columns.program.links]
        for column in columns.fields:
            irregular = column.nested or column.masked or column.outer
            if irregular or column.smallest != column.largest or column.holders.rows is not None:
                return self._plans_of(columns, None, target)[0]
            key += column.site, column.dtype, column.dtypes, column.largest, len(column.shapes)
        plan = self._plans.get(tuple(key))
        if plan is None or not _still_holds(plan.schema, target):
            (plan,) = self._plans_of(columns, None, target)
            if not _has_counts(columns):
                self._plans.put(tuple(key), plan, _weight(plan.schema) + _tables_weight(plan))
        return plan

    def plan_groups(self, columns: Columns, groups: Sequence[Columns]) -> list[Plan]:
        """Return a plan for each group of the samples. They give all groups the same shapes."""
        return self._plans_of(columns, groups, self._options.to or _choose_target(columns.fields))

    def _plans_of(
        self, columns: Columns, groups: Sequence[Columns] | None, target: Adapter
    ) -> list[Plan]:
        schema, options = self._schema(columns, target), self._options
        placed = zip(place_fields(columns, groups, schema), groups or [columns], strict=True)
        plans = [Plan(schema, fields, len(own.indices), own.row_count) for fields, own in placed]
        if target.shards:
            check_shards(plans[0], options, len(groups) if groups else None)
        check_size(plans[0], columns, options.max_bytes, len(plans))
        return plans

    def _schema(self, columns: Columns, target: Adapter) -> Schema:
        types = [(c.site, c.dtype, c.dtypes, len(c.largest), c.blank) for c in columns.fields]
        key = (columns.program.links, *types)
        schema = self._schemas.get(key)
        if schema is None or not _still_holds(schema, target):
            schema = make_schema(columns, self._options, target)
            self._schemas.put(key, schema, _weight(schema))
        return schema


def _choose_target(fields: Sequence[Column]) -> Adapter:
    """Return the framework of the samples' arrays."""
    found = {one.name: (one, column) for column in fields for one in column.frameworks}
    if len(found) > 1:
        raise errors.several_frameworks({name: c.site.path for name, (_, c) in found.items()})
    if not found:
        return resolve("numpy")
    ((framework, _),) = found.values()
    return framework


def _still_holds(schema: Schema, target: Adapter) -> bool:
    """Tell whether a schema suits the target as it is now. JAX's 64-bit mode may have changed."""
    if schema.target is not target:
        return False
    for asked, answer in schema.answers:
        now = target.dtype_for(asked)
        # To NumPy, None equals float64.
        if now is not answer and (now is None or answer is None or now != answer):
            return False
    return True


def _has_counts(columns: Columns) -> bool:
    """Tell whether a `shift` names a count, whose values are then part of the plan."""
    links = columns.program.links
    return any(is_count(columns.fields[link.field]) for link in links if link.field is not None)


def _weight(schema: Schema) -> int:
    fillers = sum(field.filler.nbytes for field in schema.fields if field.filler is not None)
    return fillers + _BYTES_PER_FIELD * len(schema.fields)


def _tables_weight(plan: Plan) -> int:
    return sum(field.placement.table_bytes() for field in plan.fields)
