"""What a rule does to the items of a list of mappings, which its keys must all do alike."""

from typing import NamedTuple

from anybatch._options.rules import Concat, Pad, Rule, as_tuple, for_axis, levels


class ItemAxis(NamedTuple):
    """How one axis is treated.

    Attributes:
        cut: If it is truncated, the size and the end to cut.
        side: If it is padded, where.
        joined: Whether it is concatenated.
    """

    cut: tuple[int, str] | None = None
    side: str | None = None
    joined: bool = False


def item_axes(rule: Rule, leader: Pad | None, rank: int) -> list[ItemAxis]:
    """Return how a rule treats each axis of a sample. `leader` is what its `like` names."""
    found = [ItemAxis()] * rank
    for level, one in enumerate(levels(rule)[:rank]):
        own_rank = rank - level
        if type(one) is Concat and -own_rank <= one.axis < own_rank:
            cut = one.truncate and (one.max_length, one.truncate)
            found[level + one.axis % own_rank] = ItemAxis(cut, joined=True)  # type: ignore[arg-type]
        elif type(one) is Pad:
            sizing = leader or one
            axes = sizing.axes if one.axes is None else one.axes
            for number, axis in enumerate(range(own_rank) if axes is None else as_tuple(axes)):
                if -own_rank <= axis < own_rank:
                    found[level + axis % own_rank] = ItemAxis(_cut(sizing, number), sizing.side)
    return found


def _cut(rule: Pad, number: int) -> tuple[int, str] | None:
    """Return how a rule truncates the padded axis with this number."""
    if not rule.truncate or (rule.axes is not None and number >= len(as_tuple(rule.axes))):
        return None
    sizes = [for_axis(rule.size, number), for_axis(rule.max_size, number)]
    limits = [size for size in [*sizes, *(rule.buckets or ())[-1:]] if size is not None]
    return (min(limits), rule.truncate) if limits else None
