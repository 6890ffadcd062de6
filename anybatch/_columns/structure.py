"""Walking all samples side by side, into one node for each path.

Throughout, `values` holds one path's values, and `holders` says which samples they come from.
"""

from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from anybatch._columns import errors
from anybatch._columns.arrange import AddedKey, arranged, arranged_root
from anybatch._columns.columns import (
    Branch,
    Column,
    Columns,
    Gapped,
    Holders,
    Kept,
    Link,
    Made,
    Node,
    Nothing,
    Slot,
    values_slot,
)
from anybatch._columns.field import bulk_reader, read_dense, read_field, read_lists
from anybatch._columns.limits import Room
from anybatch._columns.links import link_at, require
from anybatch._columns.parts import Uneven, take_apart
from anybatch._columns.sources import read_one_by_one
from anybatch._columns.sparse import is_sparse_field, takes_sparse
from anybatch._columns.tables import Table, rows_of
from anybatch._columns.whole import closed_class, kept_copies, shared
from anybatch._frameworks.lookup import owner_of
from anybatch._kernel import kernel
from anybatch._options.options import Options
from anybatch._options.rules import ArrayRule, Concat, Drop, Pad, Same, linked_to
from anybatch._options.sites import Site
from anybatch._trees.containers import (
    DICT,
    Container,
    handler_of,
    is_record,
)
from anybatch._trees.kinds import (
    ABSENT,
    ARRAY,
    EMPTY,
    GAP,
    KEPT,
    LIST,
    MAPPING,
    NONE,
    NUMERIC,
    RECORD,
    TUPLE,
    kind_of,
    kind_of_sequence,
    sole_kind,
)
from anybatch._trees.paths import MAX_DEPTH, OverLimit, TooDeep
from anybatch._trees.pytrees import static_fields

R = TypeVar("R", bound="Reader")


def read_freely(
    samples: Any, indices: Sequence[int], options: Options, row_count: int, reader_class: type[R]
) -> tuple[Columns, R]:
    """Return the columns of samples that no example constrains, and the reader that made them."""
    to_jax = options.to is not None and options.to.name == "jax"
    reader = reader_class(options, indices, row_count, for_jax=to_jax)
    columns = reader.read(samples)
    if reader.met_static and options.to is None:  # only now is the target known
        names = {one.name for column in columns.fields for one in column.frameworks}
        if names == {"jax"}:
            reader = reader_class(options, indices, row_count, for_jax=True)
            columns = reader.read(samples)
    return columns, reader


class Reader:
    """Reads the samples of one call. With `for_jax`, static fields count as `Same`."""

    def __init__(
        self, options: Options, indices: Sequence[int], row_count: int, for_jax: bool
    ) -> None:
        self.options, self.sites = options, options.sites
        self.indices, self.row_count = indices, row_count
        self.for_jax, self.met_static = for_jax, False
        self.room = Room(options.max_bytes)
        self.fields: list[Column] = []
        self.nodes: dict[str, Node] = {}  # by path
        self.open_paths: list[str] = []  # without a value to show what another batch has there
        self.added: dict[tuple[str, ...], list[AddedKey]] = {}  # by their owner's trail

    def read(self, samples: Any) -> Columns:
        root, holders = self.sites.root, Holders(self.indices)
        tree = self.nodes[""] = self._visit(root, samples, holders)
        if self.added or self.options.row_mask:
            tree = arranged_root(tree, root, holders, self.added, self.options.row_mask)
        for path in self.sites.named:
            require(path, self.nodes, self.open_paths, self.options)
        links = self._links() if self.options.linked_paths else ()
        return Columns(tree, self.fields, self.indices, self.row_count, links)

    def _visit(self, site: Site, values: Any, holders: Holders) -> Node:
        """Read one path. Mostly the values' types alone say what it is."""
        if type(values) is not list:
            return self._visit_table(site, values, holders)
        types = kernel.types(values)
        read_in_bulk = None if site.whole else bulk_reader(types)
        if read_in_bulk and (column := read_in_bulk(site, holders, values)):
            return self._array(column)
        kind = sole_kind(types)
        if not site.whole:
            if kind in NUMERIC:
                return self._array(read_one_by_one(site, holders, values))
            if kind is MAPPING or (kind is RECORD and len(types) == 1):
                return self._branch(site, values, holders, types)
            # A rule that matches a tuple may make one array of it.
            if kind is TUPLE and not (site.matched and site.depth):
                return self._branch(site, values, holders, types)
            if kind is LIST and self.room.take_plain_lists(values):
                column = read_lists(site, holders, values)
                if column:
                    return self._array(column)
        if type(site.rule) is Drop:
            return Nothing(dropped=True)
        kinds = [KEPT] * len(values) if kind is KEPT else self._kinds(site, values, holders)
        if GAP in kinds or NONE in kinds:
            return self._visit_with_gaps(site, values, holders, kinds)
        return self._visit_by_kind(site, values, holders, kinds)

    def _visit_table(self, site: Site, column: Any, holders: Holders) -> Node:
        """Read a table or a dense column, row by row only where that is needed."""
        if type(site.rule) is Drop:
            return Nothing(dropped=True)
        if not site.whole:
            if type(column) is Table:
                parts = list(column.values())
                return self._children(site, None, holders, DICT, tuple(column), parts)
            if isinstance(column, np.ndarray):
                return self._array(read_dense(site, holders, column, column))
            owner = owner_of(column)
            if owner and owner.on_host(column):
                dense = read_dense(site, holders, column, owner.to_host(column))
                return self._array(dense._replace(frameworks=(owner,)))
        return self._visit(site, rows_of(column, len(holders.indices)), holders)

    def _kinds(self, site: Site, values: list[Any], holders: Holders) -> list[str]:
        """Return the kind of each value, looking into lists and tuples."""
        kinds = list(map(kind_of, values))
        for place, kind in enumerate(kinds):
            if kind in (LIST, TUPLE) and not site.whole:
                try:
                    kinds[place] = kind_of_sequence(values[place], site.depth, site.matched)
                except OverLimit as limit:
                    raise limit.error(site.path, [holders.indices[place]]) from None
            may_be_sparse = kinds[place] in (KEPT, LIST) and takes_sparse(site)
            if may_be_sparse and is_sparse_field(values[place], site.depth):
                kinds[place] = ARRAY
        return kinds

    def _visit_with_gaps(
        self, site: Site, values: list[Any], holders: Holders, kinds: list[str]
    ) -> Node:
        """Read a field that is absent or `None` in some samples."""
        present = set(kinds) - {GAP, NONE}
        if present and NONE in kinds and site.depth == 0:
            raise errors.sample_is_none(holders.indices, kinds)
        # Where values are taken as they are, `None` is one of them.
        only_objects = KEPT in present and present <= {KEPT, EMPTY}
        none_is_value = only_objects or not isinstance(site.rule, ArrayRule)
        has_value = bool(present) or (none_is_value and NONE in kinds)
        lacking = GAP in kinds or not none_is_value
        if site.missing == "error" and lacking and (present or {GAP, NONE} <= set(kinds)):
            raise errors.missing(site.path, holders.indices, kinds, none_is_value)

        node: Node
        if not has_value:
            node = Nothing(dropped=False)
            self._leave_open(site)
        elif none_is_value or site.missing == "keep":
            node = self._whole(site, values, holders)
            if not none_is_value:
                self._leave_open(site, site.named or site.whole or present <= {ARRAY, EMPTY})
        else:
            places = [place for place, kind in enumerate(kinds) if kind in present]
            node = self._visit(site, [values[place] for place in places], holders.only(places))
        return Gapped.of(node, holders, kinds)

    def _visit_by_kind(
        self, site: Site, values: list[Any], holders: Holders, kinds: list[str]
    ) -> Node:
        """Read a field that all of these samples have. An empty list goes with most kinds."""
        if site.whole:
            if site.missing == "keep":
                self._leave_open(site)
            return self._whole(site, values, holders)
        found, types = set(kinds) - {EMPTY}, kernel.types(values)
        if found <= NUMERIC and (found or site.explicit):
            if not found:
                self.open_paths.append(site.path)
            self.room.take_lists(site, values, holders)
            return self._array(read_field(site, holders, values, types))
        if found <= {KEPT}:
            if site.named and type(site.rule) in (Pad, Concat) and not closed_class(values):
                raise errors.not_arrays(site, values, holders.indices)
            if not found:
                self.open_paths.append(site.path)
            return self._whole(site, values, holders)
        one_class = len(types) == 1 or RECORD not in found
        if len(found) == 1 and one_class and (LIST in found or EMPTY not in kinds):
            return self._branch(site, values, holders, types)
        raise errors.mixed(site.path, values, holders.indices, kinds)

    def _array(self, column: Column) -> Slot:
        """Take in a column, and return the slot of its array."""
        slot, site = values_slot(len(self.fields)), column.site
        self.fields.append(column)
        if site.added and column.rule is site.rule:  # a scalar that only inherits a rule adds none
            self._add_keys(site, slot.field)
        return slot

    def _add_keys(self, site: Site, field: int | None) -> None:
        self.added[site.trail] = [
            AddedKey(site, name, Slot(field, what)) for what, name in site.added
        ]

    def _leave_open(self, site: Site, adds_keys: bool = True) -> None:
        """Note a field that has no array here, but may have one or more in another batch."""
        self.open_paths.append(site.path)
        if site.added and adds_keys:
            self._add_keys(site, None)

    def _whole(self, site: Site, values: list[Any], holders: Holders) -> Node:
        """Take the values as they are: for a per-sample list, for `Same` or for a function."""
        if type(site.rule) is Same:
            return shared(site, values, holders)
        types = kernel.types(values)
        if type(ABSENT) in types:
            values = [None if value is ABSENT else value for value in values]
        if callable(site.rule):
            return Made(site, holders.spread(values, len(self.indices)))
        if site.named and not site.whole and (cls := closed_class(values)):
            raise errors.closed_class(
                site.path, cls, f"{site.rule!r} can't batch it", holders.indices
            )
        copies, columns = kept_copies(site, values, holders)
        return Kept(site, holders.spread(copies, self.row_count), list(map(self._array, columns)))

    def _branch(
        self, site: Site, values: list[Any], holders: Holders, types: tuple[type, ...]
    ) -> Branch:
        """Read values that are containers."""
        if site.depth >= MAX_DEPTH:
            raise TooDeep().error(site.path, holders.indices)
        container, keys, parts = take_apart(site, values, holders, types)
        # Unless keys may be missing, the first that is ends the call.
        if type(parts) is Uneven and self.options.missing != "error":
            self.room.take_gaps(site, parts.count_gaps())
        return self._children(site, values, holders, container, keys, parts)

    def _children(
        self,
        site: Site,
        values: list[Any] | None,
        holders: Holders,
        container: Container,
        keys: tuple[Hashable, ...],
        parts: Sequence[Any],
    ) -> Branch:
        """Read a container's children. `parts` has the values of each key."""
        cls = container[0]
        if self.sites.optional and cls not in (tuple, list) and not is_record(cls):
            absent = self.sites.absent_keys(site, keys)
            keys += absent
            parts = [*parts, *[[ABSENT] * len(holders.indices)] * len(absent)]
        self.room.take_fields(site, len(keys))
        children: dict[Any, Any] = dict.fromkeys(keys)
        static = () if cls is dict or cls is tuple else self._static_keys(site, values)
        for place, child in site.children(keys):
            if static and keys[place] in static:
                child = child.static
            node = self._visit(child, parts[place], holders)
            children[keys[place]] = self.nodes[child.path] = node
        branch = Branch(site, holders, values, container, children)
        return arranged(branch, self.added) if self.sites.rearrange else branch

    def _static_keys(self, site: Site, values: list[Any] | None) -> frozenset[str]:
        """Return the keys of a container that count as `Same`."""
        cls: type = type(values[0]) if values else dict
        static = static_fields(values[0]) if values and not handler_of(cls) else frozenset()
        self.met_static |= bool(static)
        return static if self.for_jax else frozenset()

    def _links(self) -> tuple[Link, ...]:
        """Say what the batch has at each path that other fields depend on."""
        for column in self.fields:
            for path in linked_to(column.rule):
                require(path, self.nodes, self.open_paths, self.options)
        paths = self.options.linked_paths
        return tuple([link_at(path, self.nodes, self.open_paths) for path in paths])
