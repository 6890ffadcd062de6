"""Finding the paths that the options name among the nodes of a batch, and checking their rules."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from anybatch._columns import errors
from anybatch._columns.columns import Column
from anybatch._columns.records import leads_to_a_mapping
from anybatch._columns.tree import Branch, Kept, Link, Node, Slot, without_gaps
from anybatch._columns.whole import closed_class
from anybatch._options.options import Options
from anybatch._options.rules import Drop, Keep
from anybatch._options.sites import Site
from anybatch._trees.paths import Loose, Patterns, prefixes


def require(
    path: str,
    nodes: Mapping[str, Node],
    found: Sequence[tuple[Any, Any]],
    open_paths: Collection[str],
    options: Options,
) -> None:
    """Fail on a path that the options name and no sample has, unless that is allowed.

    Args:
        path: The path.
        nodes: All that the batch has, by path.
        found: What the samples have at those nodes.
        open_paths: Those that have no value in this batch, so that their type is unknown.
        options: The options of the call.
    """
    if path in nodes:
        return
    site, above = options.sites.at(path), ("", *prefixes(path))
    for node in (without_gaps(nodes.get(outer)) for outer in above):
        if type(node) is not Kept or node.site.whole:
            continue
        if cls := closed_class(found[node.place][1]):
            raise errors.closed_class(node.site.path, cls, f"nothing reaches {path!r} in it")
    # Beside an example, a key that is dropped needn't be in any sample.
    dropped = type(site.rule) is Drop and options.example is not None
    if site.missing == "error" and not dropped and set(above).isdisjoint(open_paths):
        raise errors.unmatched(path, nodes)


def check_kept_list(site: Site, values: list[Any], options: Options) -> None:
    """Fail if a rule is meant for something inside lists of mappings that are kept per sample."""
    if not site.takes_records and leads_to_a_mapping(v for v in values if type(v) is list):
        for pattern, rule in options.rules.items():
            is_the_users = type(pattern) is not Loose and type(rule) is not Keep
            if is_the_users and pattern.startswith(f"{site.path}."):
                raise errors.inside_a_kept_list(site, pattern)


def check_opened_list(
    branch: Branch, listed: int, fields: list[Column], nodes: Mapping[str, Node], options: Options
) -> None:
    """Fail unless the rules for the keys of a list of mappings keep each item together."""
    _check_patterns(branch.site, nodes, options)
    keys = list(_keys_in(branch, fields))
    arrays = [fields[field].site for field in _fields_in(branch)]
    for number in range(listed):
        axes = {site: site.item_axes(rank)[number] for site, rank in keys}
        cuts, sides = {one.cut for one in axes.values()}, {one.side for one in axes.values()}
        if len(cuts) > 1 or len(sides - {None}) > 1:
            raise errors.keys_out_of_step(branch.site.path, list(axes))
        joined = [site for site, axis in axes.items() if axis.joined]
        if joined and not all(site.explicit for site in arrays):
            raise errors.only_some_keys_joined(branch.site, joined[0])


def _keys_in(node: Node | None, fields: list[Column]) -> Iterator[tuple[Site, int]]:
    """Yield the site and the rank of each key in a list of mappings that an array rule governs."""
    node = without_gaps(node)
    if type(node) is Branch:
        for child in node.children.values():
            yield from _keys_in(child, fields)
    elif type(node) is Kept and not node.site.whole:
        yield node.site, node.site.listed
    elif type(node) is Slot and node.field is not None and node.what == "values":
        column = fields[node.field]
        site = (*column.outer, column)[0].site
        yield site, max(len(column.outer) + column.rank, site.listed)


def _check_patterns(site: Site, nodes: Mapping[str, Node], options: Options) -> None:
    """Fail on a pattern such as "events.*.id", which has a step for the items of a list."""
    for pattern, rule in options.rules.items():
        inside = pattern.removeprefix(f"{site.path}.*.")
        if inside == pattern or (meant := f"{site.path}.{inside}") not in nodes:
            continue
        if not any(map(Patterns("rules", {pattern: True}).get, nodes)):
            raise errors.step_for_items(site.path, pattern, meant, rule)


def link_at(path: str, nodes: Mapping[str, Node], open_paths: Collection[str]) -> Link:
    """Say what the batch has at a path that other fields depend on."""
    node = without_gaps(nodes.get(path))
    field = node.field if type(node) is Slot else None
    return Link(path, field, tuple(_fields_in(node)), node is None or path in open_paths)


def _fields_in(node: Node | None) -> Iterator[int]:
    """Yield the numbers of the fields at or below a node."""
    node = without_gaps(node)
    if type(node) is Branch:
        for child in node.children.values():
            yield from _fields_in(child)
    elif type(node) is Slot and node.field is not None and node.what == "values":
        yield node.field
