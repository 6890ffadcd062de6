"""Taking the dropped fields out of a container, and putting the added keys in."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any, NamedTuple

from anybatch._columns import errors
from anybatch._columns.tree import ROW_MASK, Branch, Gapped, Node, Nothing, Slot
from anybatch._options.rules import Concat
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


Additions = Mapping[tuple[str, ...], list[AddedKey]]  # by their owner's trail


def arranged(branch: Branch, additions: Additions) -> Branch:
    """Return a branch with the children that the batch has.

    An added key follows its field in a mapping, and all the fields in a tuple or list. In a
    record it fills a field that is `None`, and a dropped field stays, as `None`.
    """
    if is_record(branch.container[0]):
        return _with_declared_fields_filled(branch, additions)
    fields = {key: node for key, node in branch.children.items() if not _is_dropped(node)}
    children = dict(fields) if branch.container[0] in (tuple, list) else {}
    shared = set()
    for key, node in fields.items():
        children[key] = node
        for name, added in _added_by(branch, key, additions):
            if _counts_a_lists_items(added):
                if name in shared:
                    continue
                shared.add(name)
            children[_free_key(branch, added, name, ChainMap(children, fields))] = added.slot
    return branch._replace(children=children)


def arranged_root(
    tree: Node, root: Site, place: int, additions: Additions, row_mask: str | None
) -> Node:
    """Return a whole batch's tree with the row mask, and with the keys that a bare sample adds.

    Such a sample gets a tuple around it, at `place`.
    """
    if type(tree) is not Branch:
        if root.trail not in additions and not row_mask:
            return tree
        tree = arranged(Branch(root, place, (tuple, None), {0: tree}, bare=True), additions)
    if not row_mask:
        return tree
    added, children = AddedKey(root, row_mask, ROW_MASK), dict(tree.children)
    if is_record(tree.container[0]):
        children[row_mask] = _in_declared_field(tree, added, row_mask, children)
    else:
        children[_free_key(tree, added, row_mask, children)] = ROW_MASK
    return tree._replace(children=children)


def _added_by(branch: Branch, key: Any, additions: Additions) -> list[tuple[Any, AddedKey]]:
    """Return the keys that one child of a branch adds, each with its name."""
    site = branch.site if branch.bare else branch.site.child(key)
    own = additions.get(site.trail, ())
    return [(f"{key}_{one.slot.what}" if one.name is True else one.name, one) for one in own]


def _counts_a_lists_items(added: AddedKey) -> bool:
    """Tell whether all keys of a list of mappings would add the same array, by the list's rule."""
    site = added.owner
    is_inherited = bool(site.listed) and site.ruled_at != site.path and not site.level
    return is_inherited and type(site.rule) is Concat and site.rule.axis == 0


def _free_key(branch: Branch, added: AddedKey, name: Any, taken: Mapping[Any, Node]) -> Any:
    """Return the key under which a mapping, tuple or list can hold an added array, or fail."""
    if branch.container[0] in (tuple, list):
        return f"added {len(taken)}"
    if name in taken:
        rival = taken[name]
        also_added = type(rival) is Slot and rival.what != "values"
        field = None if also_added else branch.site.child(name).path
        raise errors.name_in_use(added.owner, added.slot.what, name, field)
    return name


def _with_declared_fields_filled(branch: Branch, additions: Additions) -> Branch:
    asked = {key: _added_by(branch, key, additions) for key in branch.children}
    names = {name for own in asked.values() for name, _ in own}
    children = dict(branch.children)
    for key, own in asked.items():
        # A field that is to be filled may inherit the very rule that fills it.
        is_filled = key in names and _is_none_throughout(branch.children[key])
        for name, added in () if is_filled else own:
            children[name] = _in_declared_field(branch, added, name, children)
    return branch._replace(children=children)


def _in_declared_field(
    branch: Branch, added: AddedKey, name: Any, children: Mapping[Any, Node]
) -> Node:
    """Return an added key as a record's field that is `None` in all samples, or fail."""
    declared = children.get(name)
    if type(declared) is not Gapped or not _is_none_throughout(declared):
        raise errors.no_room(added.owner, added.slot.what, name, branch.container[0])
    return Gapped(added.slot, declared.place)


def _is_none_throughout(node: Node) -> bool:
    return type(node) is Gapped and type(node.node) is Nothing


def _is_dropped(node: Node) -> bool:
    return type(node) is Nothing and node.dropped
