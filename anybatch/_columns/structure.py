"""Walking all samples side by side, into one node for each path.

Throughout, `values` holds one path's values, and `holders` says which samples they come from.
"""

from collections.abc import Collection, Hashable, Sequence
from typing import Any, TypeVar

from anybatch._columns import errors
from anybatch._columns.arrange import AddedKey, arranged, arranged_root
from anybatch._columns.columns import Column, Columns, Holders
from anybatch._columns.field import read_array, read_field, without_none
from anybatch._columns.kinds import kinds_of
from anybatch._columns.limits import Room
from anybatch._columns.links import check_kept_list, check_opened_list, link_at, require
from anybatch._columns.parts import Uneven, look_of, take_apart, types_of
from anybatch._columns.records import are_listed, of_empty_lists, prepared
from anybatch._columns.tree import (
    ARRAY,
    OPEN,
    SKIP,
    WHOLE,
    Branch,
    Find,
    Gapped,
    Kept,
    Link,
    Made,
    Node,
    Nothing,
    Program,
    Shared,
    Slot,
)
from anybatch._columns.whole import closed_class, taken_whole
from anybatch._options.options import Options
from anybatch._options.rules import ArrayRule, Concat, Drop, Pad, Same, linked_to
from anybatch._options.sites import Site
from anybatch._storage.arrow import read_arrow_scalar
from anybatch._storage.lists import Lists, innermost
from anybatch._storage.store import Fields, Store
from anybatch._trees import kinds as kind
from anybatch._trees.containers import Container, handler_of, is_record
from anybatch._trees.kinds import ABSENT, EMPTY, GAP, KEPT, NONE, is_arrow_scalar, sole_kind
from anybatch._trees.paths import MAX_DEPTH, TooDeep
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
    """Reads the samples of one call, and notes its steps for the next.

    Attributes:
        for_jax: Whether static fields count as `Same`.
        finds: The steps so far.
        repeatable: Whether those are all that it has done, so that they may be taken again.
        open_paths: Those that have no value in this batch, so that their type is unknown.
    """

    def __init__(
        self, options: Options, indices: Sequence[int], row_count: int, for_jax: bool
    ) -> None:
        self.options, self.sites = options, options.sites
        self.indices, self.row_count = indices, row_count
        self.for_jax, self.met_static = for_jax, False
        self.room = Room(options.max_bytes)
        self.fields: list[Column] = []
        self.found: list[tuple[Holders, Any]] = []
        self.finds: list[Find] = []
        self.repeatable = True
        self.nodes: dict[str, Node] = {}  # by path
        self.open_paths: list[str] = []
        self.added: dict[tuple[str, ...], list[AddedKey]] = {}  # by their owner's trail

    def read(self, samples: Any) -> Columns:
        root, holders = self.sites.root, Holders(self.indices)
        tree = self.nodes[""] = self._visit(root, samples, holders)
        if self.added or self.options.row_mask:
            if type(tree) is not Branch:
                self._note(holders, [None] * len(self.indices))  # for a tuple around the sample
            tree = arranged_root(tree, root, len(self.found) - 1, self.added, self.options.row_mask)
        for path in self.sites.named:
            self._require(path)
        links = self._links() if self.options.linked_paths else ()
        finds = self.finds if self.repeatable and not self.met_static else None
        program = Program.of(finds, tree, links)
        return Columns(program, self.fields, self.found, self.indices, self.row_count)

    def _visit(self, site: Site, values: Any, holders: Holders) -> Node:
        """Read one path. Mostly the values' types alone say what it is."""
        if type(site.rule) is Drop:
            self.finds.append(Find(SKIP, site))
            return Nothing(dropped=True)
        values = prepared(site, holders, values, self.room)
        if not site.whole:
            if column := read_array(site, holders, values, self.room):
                self.finds.append(Find(ARRAY, site, column.rule, self._expected(site)))
                return self._array(column)
            types = types_of(values)
            if types and _are_containers(site, types):
                return self._branch(site, values, holders, types)
            if type(values) is not list:
                return self._visit_selection(site, values, holders)
            if any(map(is_arrow_scalar, types)):
                self.repeatable = False
                plain = [read_arrow_scalar(v) if is_arrow_scalar(type(v)) else v for v in values]
                return self._visit(site, plain, holders)
        kinds = kinds_of(site, holders, values)
        if GAP in kinds or NONE in kinds:
            return self._visit_with_gaps(site, values, holders, kinds)
        return self._visit_by_kind(site, values, holders, kinds)

    def _visit_selection(self, site: Site, values: Any, holders: Holders) -> Node:
        """Read a table's column that is no array: by row, unless it is containers with nulls."""
        if values.present is None or site.missing != "fill" or not site.depth:
            return self._visit(site, list(values), holders)
        nulls = holders.only((~values.present).nonzero()[0])
        having, present = without_none(holders, values)
        if not _is_a_container(site, values.store):
            return self._visit(site, list(values), holders)
        return self._gapped(self._visit(site, present, having), nulls, [True] * len(nulls.indices))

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
                self._leave_open(site, site.named or site.whole or present <= {kind.ARRAY, EMPTY})
        else:
            places = [place for place, own in enumerate(kinds) if own in present]
            node = self._visit(site, [values[place] for place in places], holders.only(places))
        return self._with_gaps(node, holders, kinds)

    def _visit_by_kind(
        self, site: Site, values: list[Any], holders: Holders, kinds: list[str]
    ) -> Node:
        """Read a field that all of these samples have. An empty list goes with most kinds."""
        if site.whole:
            if site.missing == "keep":
                self._leave_open(site)
            return self._whole(site, values, holders)
        found, types = set(kinds) - {EMPTY}, types_of(values)
        if not values:  # a table's column of objects, inside containers that are all null
            return self._whole(site, values, holders)
        if found == {KEPT}:
            if site.named and type(site.rule) in (Pad, Concat) and not closed_class(values):
                raise errors.not_arrays(site, values, holders.indices)
            return self._whole(site, values, holders)

        self.repeatable = False  # the rest was decided by what is in the lists
        if not found:
            self.open_paths.append(site.path)
            if keys := self._keys_of_records(site):
                return self._branch(site, of_empty_lists(keys, values), holders, (Fields,))
            if not site.explicit:
                return self._whole(site, values, holders)
        if found <= kind.NUMERIC:
            self.room.take_lists(site, values, holders)
            return self._array(read_field(site, holders, values, self.room))
        are_records = found == {kind.MAPPING} and list in types  # but not all in one way
        one_class = len(types) == 1 or kind.RECORD not in found
        may_be_empty = kind.LIST in found or EMPTY not in kinds
        if len(found) == 1 and one_class and may_be_empty and not are_records:
            return self._branch(site, values, holders, types)
        raise errors.mixed(site.path, values, holders.indices, kinds)

    def _keys_of_records(self, site: Site) -> Sequence[Hashable]:
        """Return the keys that lists of mappings have here, if all are empty."""
        return self.sites.named_keys(site) if site.takes_records else ()

    def _expected(self, site: Site) -> Any:
        """Return what the example has at a site."""
        return None

    def _note(self, holders: Holders, values: Any) -> int:
        """Note what the samples have at a node, and return its place."""
        self.found.append((holders, values))
        return len(self.found) - 1

    def _with_gaps(self, node: Node, holders: Holders, kinds: list[str]) -> Gapped:
        """Return a node with the gaps that the kinds of its samples' values show."""
        places = [place for place, own in enumerate(kinds) if own in (GAP, NONE)]
        return self._gapped(node, holders.only(places), [kinds[p] is NONE for p in places])

    def _gapped(self, node: Node, lacking: Holders, were_none: list[bool]) -> Gapped:
        self.repeatable = False
        return Gapped(node, self._note(lacking, were_none))

    def _array(self, column: Column) -> Slot:
        """Take in a column, and return the slot of its array."""
        field, site = len(self.fields), column.site
        self.fields.append(column)
        sites = [level.site for level in column.outer]
        if column.rule is site.rule:  # a scalar that only inherits a rule adds no keys
            sites.append(site)
        self._add_keys(sites, field)
        return Slot(field)

    def _add_keys(self, sites: Sequence[Site], field: int | None) -> None:
        keys = [
            AddedKey(site, name, Slot(field, what, site.level))
            for site in sites
            for what, name in site.added
        ]
        if keys:
            self.added[sites[0].trail] = keys

    def _leave_open(self, site: Site, adds_keys: bool = True) -> None:
        """Note a field that has no array here, but may have one or more in another batch."""
        self.open_paths.append(site.path)
        if adds_keys:
            self._add_keys(site.levels, None)

    def _whole(self, site: Site, values: list[Any], holders: Holders) -> Node:
        """Take the values as they are: for a per-sample list, for `Same` or for a function."""
        if not site.whole:
            check_kept_list(site, values, self.options)
        taken, columns = taken_whole(site, holders, values, self.room)
        self.finds.append(Find(WHOLE, site, types_of(values)))
        self.repeatable &= not getattr(site.rule, "convert", False)
        place = self._note(holders, taken)
        if type(site.rule) is Same:
            return Shared(site, place)
        if callable(site.rule):
            return Made(site, place)
        return Kept(site, place, list(map(self._array, columns)))

    def _branch(self, site: Site, values: Any, holders: Holders, types: tuple[type, ...]) -> Branch:
        """Read values that are containers."""
        if site.depth >= MAX_DEPTH:
            raise TooDeep().error(site.path, holders.indices)
        container, keys, parts = take_apart(site, values, holders, types)
        # Unless keys may be missing, the first that is ends the call.
        if type(parts) is Uneven and self.options.missing != "error":
            self.room.take_gaps(site, parts.count_gaps())
        step = len(self.finds)
        self.finds.append(Find(OPEN, site))
        branch = self._children(site, values, holders, container, keys, parts)

        look = look_of(types, container, keys)
        order = [place for place, child in reversed(site.children(keys))]
        visited = self._visited_keys(site, keys)
        self.finds[step] = Find(OPEN, site, look, [p for p in order if keys[p] in visited])
        self.repeatable &= look is not None and type(parts) is not Uneven
        if are_listed(values):
            check_opened_list(branch, values.store.listed, self.fields, self.nodes, self.options)
        return branch

    def _visited_keys(self, site: Site, keys: tuple[Hashable, ...]) -> Collection[Hashable]:
        """Return those of a container's keys that have steps of their own."""
        return set(keys)

    def _children(
        self,
        site: Site,
        values: Any,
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
        place = self._note(holders, values)
        static = () if cls is dict or cls is tuple else self._static_keys(site, values)
        for number, child in site.children(keys):
            if static and keys[number] in static:
                child = child.static
            elif are_listed(values):
                child = child.in_records(values.store.listed, self.sites)
            node = self._visit(child, parts[number], holders)
            children[keys[number]] = self.nodes[child.path] = node
        branch = Branch(site, place, container, children)
        return arranged(branch, self.added) if self.sites.rearrange else branch

    def _static_keys(self, site: Site, values: Any) -> frozenset[str]:
        """Return the keys of a container that count as `Same`."""
        cls: type = type(values[0]) if values else dict
        static = static_fields(values[0]) if values and not handler_of(cls) else frozenset()
        self.met_static |= bool(static)
        return static if self.for_jax else frozenset()

    def _links(self) -> tuple[Link, ...]:
        """Say what the batch has at each path that other fields depend on."""
        for column in self.fields:
            for path in linked_to(column.rule):
                self._require(path)
        paths = self.options.linked_paths
        return tuple([link_at(path, self.nodes, self.open_paths) for path in paths])

    def _require(self, path: str) -> None:
        require(path, self.nodes, self.found, self.open_paths, self.options)


def _are_containers(site: Site, types: tuple[type, ...]) -> bool:
    """Tell whether values of these types are containers, whatever they hold."""
    if issubclass(types[0], Store):
        return types == (Fields,)
    own = sole_kind(types)
    if own is kind.TUPLE:
        return not (site.matched and site.depth)  # a rule that matches it may make it one array
    return own is kind.MAPPING or (own is kind.RECORD and len(types) == 1)


def _is_a_container(site: Site, store: Store) -> bool:
    """Tell whether the rows of a table's column are read as containers."""
    if type(store) is Lists and site.takes_records:
        store = innermost(store)
    return type(store) is Fields
