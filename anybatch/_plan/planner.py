"""Making a `Plan`, or finding the one that an earlier batch had."""

from collections.abc import Sequence
from operator import attrgetter

from anybatch._columns.columns import ROW_MASK, Column, Columns, Slot, values_slot
from anybatch._frameworks.adapter import Adapter
from anybatch._frameworks.lookup import resolve
from anybatch._memory.cache import Cache
from anybatch._options.options import Options
from anybatch._plan import errors
from anybatch._plan.limits import check_shards, check_size
from anybatch._plan.placement import Placement
from anybatch._plan.plan import ArrayPlan, FieldPlan, FieldSchema, Plan, Schema
from anybatch._plan.schema import make_schema
from anybatch._plan.shapes import place_fields
from anybatch._plan.shifts import is_count

# All that a schema and a plan depend on in a column, and so all that their caches compare.
_TYPES = attrgetter("site", "dtype", "dtypes", "rank", "blank")
_TYPES_AND_SHAPES = attrgetter(
    "site", "dtype", "dtypes", "smallest", "largest", "holders.rows", "nested", "masked"
)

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
        key = (len(columns.indices), columns.links, *map(_TYPES_AND_SHAPES, columns.fields))
        plan = self._plans.get(key)
        if plan is None or not _still_holds(plan.schema, target):
            plan = _make_plan(columns, self._schema(columns, target), self._options)
            if _may_repeat(columns):
                self._plans.put(key, plan, _weight(plan.schema) + _tables_weight(plan))
        return plan

    def _schema(self, columns: Columns, target: Adapter) -> Schema:
        key = (columns.links, *map(_TYPES, columns.fields))
        schema = self._schemas.get(key)
        if schema is None or not _still_holds(schema, target):
            schema = make_schema(columns, self._options, target)
            self._schemas.put(key, schema, _weight(schema))
        return schema


def _make_plan(columns: Columns, schema: Schema, options: Options) -> Plan:
    placements = place_fields(columns, schema)
    fields, arrays = [], {}
    for number, (field, placement) in enumerate(zip(schema.fields, placements, strict=True)):
        slot = values_slot(number)
        only_stacked = _is_only_stacked(columns.fields[number], field, placement)
        fields.append(FieldPlan(slot, field, placement, only_stacked))
        arrays[slot] = ArrayPlan(field.site, placement.shape, field.cast)
        for what, cast in field.added.items():
            arrays[Slot(number, what)] = ArrayPlan(field.site, placement.shape_of(what), cast)
    if schema.row_mask:
        arrays[ROW_MASK] = ArrayPlan(options.sites.root, (columns.row_count,), schema.row_mask)
    plan = Plan(schema, tuple(fields), arrays, len(columns.indices), columns.row_count)
    if schema.target.shards:
        check_shards(plan, options.row_mask)
    check_size(plan, columns, options.max_bytes)
    return plan


def _is_only_stacked(column: Column, field: FieldSchema, placement: Placement) -> bool:
    if field.cast.risky or field.added or field.site.alone:
        return False
    if column.nested or column.masked or not column.dtypes:
        return False
    one_per_row = placement.concat is None and placement.rows is None
    constant = not placement.axes or placement.mode == "constant"
    return one_per_row and constant and placement.corners() is None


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


def _may_repeat(columns: Columns) -> bool:
    """Tell whether a plan follows from its key alone."""
    if not all(map(_is_regular, columns.fields)):
        return False
    linked = [columns.fields[link.field] for link in columns.links if link.field is not None]
    return not any(map(is_count, linked))


def _is_regular(column: Column) -> bool:
    """Tell whether the cache's key says all about a column: each sample has it, in one shape."""
    irregular = column.nested or column.masked or column.holders.rows is not None
    return column.smallest == column.largest and not irregular


def _weight(schema: Schema) -> int:
    fillers = sum(field.filler.nbytes for field in schema.fields if field.filler is not None)
    return fillers + _BYTES_PER_FIELD * len(schema.fields)


def _tables_weight(plan: Plan) -> int:
    return sum(field.placement.table_bytes() for field in plan.fields)
