"""Showing a preset each field of a batch as it is put together."""

from collections.abc import Callable, Mapping
from typing import Any

from anybatch._columns.columns import Columns
from anybatch._columns.tree import Branch, Kept, Node, Slot, without_gaps
from anybatch._options.rules import Rule
from anybatch._plan.plan import Plan
from anybatch._preset.field import Field


class Wrapper:
    """The `Wrap` of one batch. It turns the tree's nodes into `Field`s for a preset's `wrap`."""

    def __init__(
        self,
        wrap: Callable[[Field, Any], Any],
        rule_at: Callable[[str], Rule | None],
        defaults: Mapping[str, Rule],
        columns: Columns,
        plan: Plan,
    ) -> None:
        self._wrap, self._rule_at, self._defaults = wrap, rule_at, defaults
        self._columns = columns._replace(fields=list(columns.fields))  # the fill empties its list
        self._plan = plan
        self._fields: dict[Any, Field] = {}  # by the name of their node, for their container

    def __call__(self, node: Node, made: Any) -> Any:
        field = self._field(node)
        if field is None:
            return made
        self._fields[_name(node)] = field
        return self._wrap(field, made)

    def _field(self, node: Node) -> Field | None:
        """Return the field of an array, a per-sample list or one of the samples' containers."""
        rows, margins, children = self._columns.row_count, None, {}
        if type(node) is Slot and node.field is not None and node.what == "values":
            column = self._columns.fields[node.field]
            if column.site.alone:
                return None
            own = (*column.outer, column)[0]
            path, values = own.site.path, own.holders.spread(own.values, rows)
            margins = None if column.outer else self._plan.fields[node.field].placement.margins()
        elif type(node) is Kept:
            path, values = node.site.path, self._columns.by_row(node.place)
        elif type(node) is Branch and not node.bare:
            path, values = node.site.path, self._columns.by_row(node.place)
            names = {key: _name(child) for key, child in node.children.items()}
            children = {
                key: self._fields[name] for key, name in names.items() if name in self._fields
            }
        else:
            return None
        return Field(
            path=path,
            values=values,
            rule=self._rule_at(path),
            default=self._defaults.get(path),
            margins=margins,
            children=children,
        )


def _name(node: Node) -> Any:
    """Return an array's slot, or another node's place."""
    present = without_gaps(node)
    return present if type(present) is Slot else getattr(present, "place", None)
