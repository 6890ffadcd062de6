"""Building the containers of an example, such that printed code can build them too."""

from typing import Any

from anybatch._diagnose.target.advice import NoExample
from anybatch._diagnose.variant import RecordClass, Variant
from anybatch._trees.containers import container_of, split
from anybatch._trees.kinds import MAPPING, TUPLE


def example_container(variant: Variant, children: dict[Any, Any]) -> Any:
    """Return a container of this variant around its children's examples, or `UNWRITABLE`."""
    if any(child is NoExample.UNWRITABLE for child in children.values()):
        return NoExample.UNWRITABLE
    present = {key: child for key, child in children.items() if child is not NoExample.DROPPED}
    if variant.kind is MAPPING:
        return present
    # Only a mapping can leave a child out.
    complete = {key: present.get(key) for key in children}
    if variant.record:
        return _constructed(variant.record, complete)
    return tuple(complete.values()) if variant.kind is TUPLE else list(complete.values())


def _constructed(record: RecordClass, children: dict[Any, Any]) -> Any:
    """Call a record's class with its children by name, as the printed code will."""
    try:
        instance = record.cls(**children)
        as_given = split(instance).keys() == children.keys()
        if as_given and container_of(instance) == (record.cls, record.context):
            return instance
    except Exception:  # its constructor takes other arguments, or checks them
        return NoExample.UNWRITABLE
    return NoExample.UNWRITABLE
