"""Showing a preset each field of a batch as it is put together."""

from collections.abc import Callable, Mapping
from typing import Any

from anybatch._columns.columns import Branch, Columns, Gapped, Kept, Node, Slot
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
        self._columns, self._plan = columns, plan
        self._fields: dict[int, Field] = {}  # by the id of their node, for their container

    def __call__(self, node: Node, made: Any) -> Any:
        field = self._field(node)
        if field is None:
            return made
        self._fields[id(node)] = field
        return self._wrap(field, made)

    def _field(self, node: Node) -> Field | None:
        """Return the field of an array, a per-sample list or one of the samples' containers."""
        rows, margins, children = self._columns.row_count, None, {}
        if type(node) is Slot and node.field is not None and node.what == "values":
            column = self._columns.fields[node.field]
            path, values = column.site.path, column.holders.spread(column.values, rows)
            margins = self._plan.fields[node.field].placement.margins()
        elif type(node) is Kept:
            path, values = node.site.path, node.values
        elif type(node) is Branch and node.values is not None:
            path, values = node.site.path, node.holders.spread(node.values, rows)
            for key, child in node.children.items():
                present = child.node if type(child) is Gapped else child
                if id(present) in self._fields:
                    children[key] = self._fields[id(present)]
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
