"""The sizes on one axis of a field, and whether they vary by nature or by mistake."""

from collections import defaultdict

from anybatch._diagnose.samples import (
    MINORITY_SHARE,
    RARE_SHARE,
    Samples,
    commonest,
    few_off,
    union,
)

_MOST_SIZES = 1000


class Axis:
    """The sizes seen on one axis.

    Attributes:
        by_size: The samples of each size, or `None` once there are too many sizes. To keep only
            the first sizes would make the order of the samples matter.
    """

    def __init__(self, size: int) -> None:
        self.smallest = self.largest = size
        self.by_size: dict[int, Samples] | None = defaultdict(Samples)

    def add(self, index: int, size: int) -> None:
        self.smallest = min(self.smallest, size)
        self.largest = max(self.largest, size)
        if self.by_size is not None:
            self.by_size[size].add(index)
            if len(self.by_size) > _MOST_SIZES:
                self.by_size = None

    def with_empty(self, empty: Samples) -> "Axis":
        """Return this axis with more samples, whose size is 0."""
        axis = Axis(0)
        axis.largest = self.largest
        axis.by_size = None
        if self.by_size is not None:
            axis.by_size = {**self.by_size, 0: union([empty, self.by_size.get(0, Samples())])}
        return axis

    def sizes_off(self) -> dict[int, Samples]:
        """Return the sizes that look like mistakes, each with its samples."""
        if self.by_size is None:
            return {}
        most_share = RARE_SHARE if _look_like_counts(self.by_size) else MINORITY_SHARE
        return few_off(self.by_size, most_share)

    def is_ragged(self) -> bool:
        """Tell whether the sizes vary by nature."""
        if self.by_size is None:
            return True
        return len(self.by_size) > 1 and not self.sizes_off()


def _look_like_counts(by_size: dict[int, Samples]) -> bool:
    """Tell whether sizes count things, such as boxes.

    Counts run without a gap, and either start low or tail off upwards. The classes of a one-hot
    label only ever fall short.
    """
    usual = commonest(by_size)
    without_a_gap = max(by_size) - min(by_size) < len(by_size)
    starts_low = usual <= 1
    tails_off = len(by_size) > 2 and usual < max(by_size)
    return without_a_gap and (starts_low or tails_off)
