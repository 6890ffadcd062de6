"""Finding, among the nodes of a batch, the paths that the options name."""

from collections.abc import Collection, Iterator, Mapping

from anybatch._columns import errors
from anybatch._columns.columns import Branch, Gapped, Kept, Link, Node, Slot
from anybatch._columns.whole import closed_class
from anybatch._options.options import Options
from anybatch._options.rules import Drop
from anybatch._trees.paths import prefixes


def require(
    path: str, nodes: Mapping[str, Node], open_paths: Collection[str], options: Options
) -> None:
    """Fail on a path that the options name and no sample has, unless that is allowed.

    Args:
        path: The path.
        nodes: All that the batch has, by path.
        open_paths: Those without a value to show what another batch has there.
        options: The options of the call.
    """
    if path in nodes:
        return
    site, above = options.sites.at(path), ("", *prefixes(path))
    for node in (_without_gaps(nodes.get(outer)) for outer in above):
        if type(node) is Kept and not node.site.whole and (cls := closed_class(node.values)):
            raise errors.closed_class(node.site.path, cls, f"nothing reaches {path!r} in it")
    # Beside an example, a key that is dropped needn't be in any sample.
    dropped = type(site.rule) is Drop and options.example is not None
    if site.missing == "error" and not dropped and set(above).isdisjoint(open_paths):
        raise errors.unmatched(path, nodes)


def link_at(path: str, nodes: Mapping[str, Node], open_paths: Collection[str]) -> Link:
    """Say what the batch has at a path that other fields depend on."""
    node = _without_gaps(nodes.get(path))
    field = node.field if type(node) is Slot else None
    return Link(path, field, tuple(_fields_in(node)), node is None or path in open_paths)


def _fields_in(node: Node | None) -> Iterator[int]:
    """Yield the numbers of the fields at or below a node."""
    node = _without_gaps(node)
    if type(node) is Branch:
        for child in node.children.values():
            yield from _fields_in(child)
    elif type(node) is Slot and node.field is not None and node.what == "values":
        yield node.field


def _without_gaps(node: Node | None) -> Node | None:
    return node.node if type(node) is Gapped else node
