"""Reading samples against an example, which fixes the keys, dtypes and ranks of every batch."""

from collections.abc import Collection, Hashable, Sequence
from functools import cached_property
from typing import Any

from anybatch._columns import errors
from anybatch._columns.columns import Column, Columns, Holders
from anybatch._columns.expected import as_expected
from anybatch._columns.field import read_field
from anybatch._columns.groups import part_of
from anybatch._columns.kinds import kinds_of
from anybatch._columns.parts import types_of
from anybatch._columns.records import are_listed, prepared
from anybatch._columns.structure import Reader, read_freely
from anybatch._columns.tree import Branch, Kept, Node, Nothing, Shared, Slot, without_gaps
from anybatch._errors import BatchError
from anybatch._options.options import Options
from anybatch._options.rules import Drop
from anybatch._options.sites import Site
from anybatch._storage.store import Selection
from anybatch._trees.containers import Container, is_record, split
from anybatch._trees.kept import copied
from anybatch._trees.kinds import ABSENT, EMPTY, GAP, KEPT, NONE, kind_of
from anybatch._trees.stopping import stopped

_GAP_TYPES = {type(ABSENT), type(None)}


class Example:
    """The example, read once.

    Attributes:
        nodes: What it has at each site's trail: a `Column` for an array, and else the tree's node.
        values: At each trail that has one, its value, in a sequence of one.
        for_jax: Whether static fields count as `Same`.
        beside_jax: The example to use if the samples make JAX the target, where that matters.
    """

    def __init__(self, options: Options, for_jax: bool = False) -> None:
        try:
            columns, reader = _read_alone(options, for_jax)
        except BatchError as error:
            raise errors.in_the_example(error) from error
        except StopIteration as error:
            raise stopped("reading the example") from error
        self.for_jax = reader.for_jax
        may_go_to_jax = reader.met_static and options.to is None and not self.for_jax
        self.beside_jax = Example(options, for_jax=True) if may_go_to_jax else None
        self.nodes: dict[tuple[str, ...], Any] = {}
        self.values: dict[tuple[str, ...], Any] = {}
        for trail, found in reader.by_trail.items():
            node: Any = without_gaps(found)
            if type(node) is Slot and node.field is not None:
                node = columns.fields[node.field]
                self.values[trail] = (*node.outer, node)[0].values
            elif type(node) is not Nothing:
                self.values[trail] = columns.found[node.place][1]
            _check_it_is_fixed(node)
            self.nodes[trail] = node


class _Recorder(Reader):
    """Notes each site's node. Paths won't do: a key that is empty or has a dot may repeat one."""

    @cached_property
    def by_trail(self) -> dict[tuple[str, ...], Node]:
        return {}

    def _visit(self, site: Site, values: Any, holders: Holders) -> Node:
        node = self.by_trail[site.trail] = super()._visit(site, values, holders)
        return node


def _read_alone(options: Options, for_jax: bool) -> tuple[Columns, _Recorder]:
    if not for_jax:
        return read_freely([options.example], [0], options, row_count=1, reader_class=_Recorder)
    reader = _Recorder(options, [0], row_count=1, for_jax=True)
    return reader.read([options.example]), reader


def _check_it_is_fixed(node: Any) -> None:
    """Fail if the example can't fix what a field is."""
    if type(node) is Column and not node.dtypes and node.rule.dtype is None:
        raise errors.example_is_empty(node.site.path)
    if type(node) in (Column, Branch) and node.site.depth and node.site.missing == "keep":
        raise errors.example_with_keep(node.site.path)


class ExampleReader(Reader):
    """Reads the samples of one call, and makes of each field what the example has there."""

    def __init__(
        self, example: Example, options: Options, indices: Sequence[int], row_count: int
    ) -> None:
        super().__init__(options, indices, row_count, example.for_jax)
        self.expected, self.own_values = example.nodes, example.values
        self.beside_jax = example.beside_jax

    def read(self, samples: Any) -> Columns:
        columns = super().read(samples)
        if self.beside_jax is None:
            return columns
        if {one.name for column in columns.fields for one in column.frameworks} != {"jax"}:
            return columns
        reader = ExampleReader(self.beside_jax, self.options, self.indices, self.row_count)
        return reader.read(samples)

    def _visit(self, site: Site, values: Any, holders: Holders) -> Node:
        if type(site.rule) is Drop:
            return super()._visit(site, values, holders)
        expected = self.expected[site.trail]
        values = prepared(site, holders, values, self.room)
        if type(values) is not list:
            may_stay = type(expected) in (Column, Branch) and len(values)
            if may_stay and (values.present is None or site.missing == "fill"):
                return self._visit_present(site, values, holders)
            values = list(values)
        if type(expected) is Nothing:
            return self._visit_nothing(site, values, holders)
        if _GAP_TYPES.isdisjoint(types_of(values)):
            return self._visit_present(site, values, holders)

        kinds = list(map(kind_of, values))
        none_is_value = type(expected) not in (Column, Branch)
        if site.depth == 0 and not none_is_value:
            raise errors.sample_is_none(holders.indices, kinds)
        if site.missing == "error" and (GAP in kinds or not none_is_value):
            raise errors.missing(site.path, holders.indices, kinds, none_is_value)
        places = [place for place, kind in enumerate(kinds) if kind not in (GAP, NONE)]
        if none_is_value:
            node = self._visit_present(site, values, holders)
        else:
            node = self._visit_present(site, [values[p] for p in places], holders.only(places))
        return self._with_gaps(node, holders, kinds)

    def _visit_nothing(self, site: Site, values: list[Any], holders: Holders) -> Node:
        """Read a field for which the example has no value, so that no sample may have one."""
        kinds = list(map(kind_of, values))
        pairs = zip(holders.indices, kinds, strict=True)
        if having := [index for index, kind in pairs if kind not in (GAP, NONE)]:
            raise errors.not_in_the_example(site.path, having)
        self._leave_open(site)
        return self._with_gaps(Nothing(dropped=False), holders, kinds)

    def _visit_present(self, site: Site, values: Any, holders: Holders) -> Node:
        """Read the values of a field, of which there may be none."""
        expected = self.expected[site.trail]
        if type(expected) not in (Column, Branch):
            return self._visit_whole(site, values, holders)
        if not values and type(expected) is Branch:
            return self._children(site, [], holders, expected.container, (), [])
        if not values:
            return self._array(part_of(expected, range(0)).emptied((0,) * expected.rank))
        node = super()._visit(site, values, holders)
        if type(node) is not Kept:
            return node
        values = list(values)
        if type(expected) is Column and set(kinds_of(site, holders, values)) == {EMPTY}:
            return self._array(read_field(site, holders, values, self.room))
        raise self._unlike(site, values, holders)

    def _visit_whole(self, site: Site, values: list[Any], holders: Holders) -> Node:
        expected = self.expected[site.trail]
        is_static = type(expected) is Shared and not site.matched
        if is_static and all(value is ABSENT for value in values):
            own = copied(self.own_values[site.trail], 0)  # a static field has no filler
            return Shared(site, self._note(holders, own))
        if not site.whole:  # the example has an object here, such as a string
            kinds = kinds_of(site, holders, values)
            others = [p for p, kind in enumerate(kinds) if kind not in (KEPT, EMPTY, GAP, NONE)]
            if others:
                raise self._unlike(site, [values[p] for p in others], holders.only(others))
        elif site.missing == "keep":
            self._leave_open(site)
        return self._whole(site, values, holders)

    def _array(self, column: Column) -> Slot:
        if column.site.alone:
            return super()._array(column)
        expected = self.expected[column.site.trail]
        if type(expected) is not Column:
            raise self._unlike(column.site, column.values, column.holders)
        return super()._array(as_expected(column, expected))

    def _expected(self, site: Site) -> Any:
        return self.expected[site.trail]

    def _keys_of_records(self, site: Site) -> Sequence[Hashable]:
        own = self.own_values[site.trail]
        return tuple(own[0]) if are_listed(own) else ()

    def _visited_keys(self, site: Site, keys: tuple[Hashable, ...]) -> Collection[Hashable]:
        return split(self.own_values[site.trail][0])

    def _children(
        self,
        site: Site,
        values: Any,
        holders: Holders,
        container: Container,
        keys: tuple[Hashable, ...],
        parts: Sequence[Any],
    ) -> Branch:
        expected = self.expected[site.trail]
        if type(expected) is not Branch or not _stands_for(container, expected.container):
            if type(expected) is Branch and container[0] is expected.container[0]:
                raise errors.context_unlike_the_example(site.path, container, expected, holders)
            raise self._unlike(site, values, holders)
        own_keys = tuple(split(self.own_values[site.trail][0]))
        if container[0] in (tuple, list) and values and keys != own_keys:
            raise errors.length_unlike_the_example(site.path, len(keys), len(own_keys), holders)
        places = {key: place for place, key in enumerate(keys)}
        own_parts = [
            parts[places.pop(key)] if key in places else _lacking(site.child(key), values, holders)
            for key in own_keys
        ]
        for key in sorted(places, key=str):
            if type(site.child(key).rule) is not Drop:
                rows = zip(holders.indices, parts[places[key]], strict=True)
                having = [index for index, value in rows if value is not ABSENT]
                raise errors.not_in_the_example(site.child(key).path, having)
        return super()._children(site, values, holders, expected.container, own_keys, own_parts)

    def _static_keys(self, site: Site, values: Any) -> frozenset[str]:
        return super()._static_keys(site, self.own_values[site.trail])

    def _unlike(self, site: Site, values: Any, holders: Holders) -> BatchError:
        own = self.own_values[site.trail]
        value = [own[0]] if are_listed(own) else own[0]
        return errors.unlike_the_example(site.path, value, values, holders.indices)


def _lacking(site: Site, containers: Any, holders: Holders) -> Any:
    """Return the values of a key that no container has. In a list, each mapping gets a `None`."""
    if are_listed(containers) and site.missing != "error":
        return Selection(containers.store.lacking, containers.rows)
    return [ABSENT] * len(holders.indices)


def _stands_for(container: Container, expected: Container) -> bool:
    """Tell whether the samples' container can become the example's. Any mapping can another."""
    classes = (container[0], expected[0])
    mappings = all(issubclass(cls, dict) and not is_record(cls) for cls in classes)
    return mappings or container == expected
