"""Taking the dropped fields out of a container, and putting the added keys in."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from anybatch._columns import errors
from anybatch._columns.columns import ROW_MASK, Branch, Holders, Node, Nothing, Slot
from anybatch._options.sites import Site
from anybatch._trees.containers import is_record


class AddedKey(NamedTuple):
    """A key that a rule or `row_mask` adds.

    Attributes:
        owner: The field whose rule adds it.
        name: Its name, or `True` for one made from that field's key.
    """

    owner: Site
    name: bool | str
    slot: Slot


Additions = Mapping[Site, list[AddedKey]]  # by owner


def arranged(branch: Branch, additions: Additions) -> Branch:
    """Return a branch with the children that the batch has.

    An added key follows its field in a mapping, and all the fields in a tuple or list.
    """
    cls, fields = branch.container[0], branch.children
    if not is_record(cls):  # a record can't do without a field, which becomes None
        fields = {key: node for key, node in fields.items() if not _is_dropped(node)}
    children = dict(fields) if cls in (tuple, list) else {}
    for key, node in fields.items():
        children[key] = node
        site = branch.site if branch.bare else branch.site.child(key)
        for added in additions.get(site, ()):
            name = f"{key}_{added.slot.what}" if added.name is True else added.name
            children[_free_key(branch, added, name, fields | children)] = added.slot
    return branch._replace(children=children)


def arranged_root(
    tree: Node, root: Site, holders: Holders, additions: Additions, row_mask: str | None
) -> Node:
    """Return a whole batch's tree with the row mask, and with the keys that a bare sample adds."""
    if type(tree) is not Branch:
        if root not in additions and not row_mask:
            return tree
        tree = arranged(Branch(root, holders, None, (tuple, None), {0: tree}, bare=True), additions)
    if not row_mask:
        return tree
    key = _free_key(tree, AddedKey(root, row_mask, ROW_MASK), row_mask, tree.children)
    return tree._replace(children={**tree.children, key: ROW_MASK})


def _free_key(branch: Branch, added: AddedKey, name: Any, taken: Mapping[Any, Node]) -> Any:
    """Return the key under which a container can hold an added array, or fail."""
    cls, what = branch.container[0], added.slot.what
    if cls in (tuple, list):
        return f"added {len(taken)}"
    if is_record(cls):
        raise errors.no_room(added.owner, what, cls)
    if name in taken:
        rival = taken[name]
        also_added = type(rival) is Slot and rival.what != "values"
        field = None if also_added else branch.site.child(name).path
        raise errors.name_in_use(added.owner, what, name, field)
    return name


def _is_dropped(node: Node) -> bool:
    return type(node) is Nothing and node.dropped
