"""Walking the samples once, into one node per path.

Throughout, `values` holds one path's values and `at` the positions of their samples.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from anybatch import _mismatches as mismatch
from anybatch._containers import DICT, Container, container_of, is_record, registered, split
from anybatch._frameworks import owner_of
from anybatch._kept import copied
from anybatch._kernel import kernel
from anybatch._kinds import (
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
    TooDeep,
    kind_of,
    kind_of_sequence,
    sole_kind,
)
from anybatch._paths import MAX_DEPTH, Site, Sites, prefixes
from anybatch._read import Column, read, read_dense, read_lists
from anybatch._rules import ArrayRule, Concat, Drop, Keep, Pad
from anybatch._tables import Table, rows_of
from anybatch._tree import Added, Branch, Dropped, Frame, Kept, Leaf, Made, Node

Positions = Sequence[int]


class Walk:
    """The nodes of one call. `leaves` is ordered by path, whatever the order of the keys."""

    def __init__(self, sites: Sites, frame: Frame, values: Any, row_mask: str | None) -> None:
        self.sites, self.frame = sites, frame
        self.leaves: list[Leaf] = []
        self.nodes: dict[str, Node] = {}
        self.unexplored: list[str] = []  # paths that may have children in another batch
        self.row_mask = Added(sites.root, "row_mask", row_mask) if row_mask else None
        self.root = self.nodes[""] = self._visit(sites.root, values, frame.positions)
        if self.root.added or self.row_mask:
            self._add_to_root()
        for path in sorted(sites.named.difference(self.nodes)) if sites.named else ():
            self.require(path)

    def require(self, path: str) -> None:
        """Fail on a path that the options name and no sample has, unless that is allowed."""
        explained = any(above in self.unexplored for above in ("", *prefixes(path)))
        if path not in self.nodes and not explained and self.sites.at(path).missing == "error":
            raise mismatch.unmatched(path, self.nodes)

    def _visit(self, site: Site, values: Any, at: Positions) -> Node:
        if type(values) is not list:
            return self._table_column(site, values, at)
        types = kernel.types(values)
        kind = sole_kind(types)
        if not site.whole:
            if kind in NUMERIC:
                return self._leaf(site, values, at, read(site, values, at, types))
            if kind is MAPPING or (kind is TUPLE and not (site.matched and site.depth)):
                return self._branch(site, values, at, types)
            if kind is LIST and (column := read_lists(values)):
                return self._leaf(site, values, at, column)
        if type(site.rule) is Drop:
            return Dropped()
        kinds = [kind] * len(values) if kind is KEPT else self._kinds(site, values, at)
        return self._with_gaps(site, values, at, kinds)

    def _table_column(self, site: Site, column: Any, at: Positions) -> Node:
        if type(site.rule) is Drop:
            return Dropped()
        if not site.whole:
            if type(column) is Table:
                return self._children(site, None, at, DICT, tuple(column), list(column.values()))
            if isinstance(column, np.ndarray):
                return self._leaf(site, column, at, read_dense(column))
            if (owner := owner_of(column)) and owner.on_host(column):
                return self._leaf(site, column, at, read_dense(owner.to_host(column), (owner,)))
        return self._visit(site, rows_of(column, len(at)), at)

    def _kinds(self, site: Site, values: list[Any], at: Positions) -> list[str]:
        kinds = list(map(kind_of, values))
        for index, kind in enumerate(kinds):
            if kind in (LIST, TUPLE) and not site.whole:
                try:
                    kinds[index] = kind_of_sequence(site, values[index], kind)
                except TooDeep:
                    raise mismatch.too_deep(site.path, [at[index]]) from None
        return kinds

    def _with_gaps(self, site: Site, values: list[Any], at: Positions, kinds: list[str]) -> Node:
        """Settle the samples in which the field is absent or `None`, then visit the rest."""
        found = set(kinds)
        real = found - {GAP, NONE}
        if found == real:
            return self._node(site, values, at, kinds)
        # Where values are taken as they are, `None` is one of them.
        taken = not isinstance(site.rule, ArrayRule) or (KEPT in real and real <= {KEPT, EMPTY})
        if real and NONE in found and not site.depth:
            raise mismatch.no_sample(at, kinds)
        if site.missing == "error" and (GAP in found or (real and not taken)) and found != {GAP}:
            raise mismatch.missing(site.path, at, kinds, taken)
        node: Node
        if not real and not (taken and NONE in found):
            node = self._without_array(site, Node())
        elif taken or site.missing == "keep":
            arrays = site.named or site.whole or real <= {ARRAY, EMPTY}
            values_or_none = [None if value is ABSENT else value for value in values]
            node = self._without_array(
                site, self._whole(site, values_or_none, at), not taken, arrays
            )
        else:
            rest = [index for index, kind in enumerate(kinds) if kind in real]
            node = self._visit(site, [values[i] for i in rest], [at[i] for i in rest])
        node.gaps = {p: v for p, v in zip(at, values, strict=True) if v is None or v is ABSENT}
        return node

    def _node(self, site: Site, values: list[Any], at: Positions, kinds: list[str]) -> Node:
        if site.whole:
            return self._without_array(site, self._whole(site, values, at), site.missing == "keep")
        found = set(kinds) - {EMPTY}
        types = kernel.types(values)
        if found <= NUMERIC and (found or site.explicit):
            if not found:
                self.unexplored.append(site.path)
            return self._leaf(site, values, at, read(site, values, at, types))
        if found <= {KEPT}:
            if site.named and type(site.rule) in (Pad, Concat):
                raise mismatch.not_arrays(site, values, at)
            return self._without_array(site, self._whole(site, values, at), not found, False)
        one_class = len(types) == 1 or RECORD not in found
        if len(found) == 1 and one_class and (LIST in found or EMPTY not in kinds):
            return self._branch(site, values, at, types)
        raise mismatch.mixed(site.path, values, at, kinds)

    def _leaf(self, site: Site, values: Any, at: Positions, column: Column) -> Leaf:
        leaf = Leaf(site, values, at, column)
        if site.added and leaf.rule is site.rule:
            leaf.added = [Added(site, *added) for added in site.added]
        self.leaves.append(leaf)
        return leaf

    def _without_array(
        self, site: Site, node: Node, unexplored: bool = True, adds: bool = True
    ) -> Node:
        """Finish a field that may be an array or a container in another batch."""
        if unexplored:
            self.unexplored.append(site.path)
            if adds:
                node.added = [Added(site, *added) for added in site.added]
        return node

    def _whole(self, site: Site, values: list[Any], at: Positions) -> Node:
        rule = site.rule
        if callable(rule):
            return Made(site, self.frame.spread(values, at, len(self.frame.positions)))
        first, copies = len(self.leaves), []

        def convert(array: Any) -> Any:
            plain = self.sites.plain(site)
            column = read(plain, [array], [position], (type(array),))
            self._leaf(plain, [array], [position], column).alone = True
            return array

        converts = type(rule) is Keep and rule.convert
        for position, value in zip(at, values, strict=True):
            try:
                copies.append(copied(value, site.depth, convert if converts else None))
            except TooDeep:
                raise mismatch.too_deep(site.path, [position]) from None
        return Kept(site, self.frame.spread(copies, at, self.frame.rows), self.leaves[first:])

    def _branch(
        self, site: Site, values: list[Any], at: Positions, types: tuple[type, ...]
    ) -> Branch:
        if site.depth >= MAX_DEPTH:
            raise mismatch.too_deep(site.path, at)
        cls = types[0]
        builtin = len(types) == 1 and cls in (dict, tuple, list)
        container = (cls, None) if builtin else _common_container(values)
        keys: tuple[Hashable, ...]
        if issubclass(cls, tuple | list) and cls not in registered:
            keys = tuple(range(len(values[0])))
            columns = kernel.gather(values if builtin else list(map(tuple, values)), keys)
            if columns is None:
                raise mismatch.lengths(site, values, at)
            keys = getattr(cls, "_fields", keys)
        else:
            dicts = values if builtin else list(map(split, values))
            keys = tuple(dicts[0])
            columns = kernel.gather(dicts, keys)
            if columns is None:
                keys = tuple({key: None for one in dicts for key in one})
                columns = [[one.get(key, ABSENT) for one in dicts] for key in keys]
        return self._children(site, values, at, container, keys, columns)

    def _children(
        self,
        site: Site,
        values: Any,
        at: Positions,
        container: Container,
        keys: tuple[Hashable, ...],
        columns: list[Any],
    ) -> Branch:
        cls = container[0]
        if self.sites.optional and cls not in (tuple, list) and not is_record(cls):
            absent = self.sites.absent_keys(site, keys)
            keys, columns = keys + absent, columns + [[ABSENT] * len(at)] * len(absent)
        children: dict[Any, Any] = dict.fromkeys(keys)
        plain = True
        for index, child in self.sites.children(site, keys):
            node = self._visit(child, columns[index], at)
            children[keys[index]] = self.nodes[child.path] = node
            if node.added or type(node) is Dropped:
                plain = False
        branch = Branch(site, values, at, container, children)
        if not plain:
            self._arrange(branch)
        return branch

    def _arrange(self, branch: Branch) -> None:
        """Take the dropped fields out of a container, and put the added keys in."""
        cls, fields = branch.container[0], branch.children
        if not is_record(cls):
            fields = {key: node for key, node in fields.items() if type(node) is not Dropped}
        by_position = cls in (tuple, list)
        branch.children = dict(fields) if by_position else {}
        for key, node in fields.items():
            branch.children[key] = node
            for added in node.added:
                name = f"{key}_{added.what}" if added.name is True else added.name
                self._add(branch, added, name, fields)

    def _add(self, branch: Branch, added: Added, name: Any, fields: Any) -> None:
        cls = branch.container[0]
        if cls in (tuple, list):
            name = f"added {len(branch.children)}"
        elif is_record(cls):
            raise mismatch.no_room(added.owner, added.what, cls)
        elif name in fields or name in branch.children:
            field = self.sites.child(branch.site, name).path
            theirs = name in fields and type(fields[name]) is not Added
            raise mismatch.name_in_use(added.owner, added.what, name, field if theirs else None)
        branch.children[name] = added

    def _add_to_root(self) -> None:
        root, site = self.root, self.sites.root
        if not isinstance(root, Branch):
            root = Branch(site, None, self.frame.positions, (tuple, None), {0: root})
            root.bare = True
            self._arrange(root)
        if self.row_mask:
            self._add(root, self.row_mask, self.row_mask.name, root.children)
        self.root = root


def _common_container(values: list[Any]) -> Container:
    first, *others = map(container_of, values)
    return first if others.count(first) == len(others) else DICT
