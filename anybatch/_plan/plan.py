"""What the second stage returns. None of it holds a sample, so all of it may be cached."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from anybatch._columns.tree import Slot
from anybatch._dtypes.names import DType
from anybatch._frameworks.adapter import Adapter
from anybatch._options.sites import Site
from anybatch._plan.placement import Placement


class Cast(NamedTuple):
    """The dtype of one array, and what it takes to get there.

    Attributes:
        dtype: The dtype of the result.
        wanted: The dtype that the values and the options call for, which the target may narrow.
        held: Whether the target holds such arrays. If not, the array stays NumPy.
        rounds: Whether rounding to a float is allowed: it was asked for, or is the target's own.
        risky: The dtypes of the sources whose values must be checked.
    """

    dtype: DType
    wanted: DType
    held: bool
    rounds: bool
    risky: tuple[DType, ...]

    @property
    def narrowed(self) -> bool:
        return self.dtype != self.wanted


class FieldSchema(NamedTuple):
    """What follows for one field from its types alone.

    Attributes:
        rule: Its `Stack`, `Pad` or `Concat`.
        filler: The pad value as a 0-d array, or `None` for zero.
        given_axes: The axes on which samples may differ, as its rule or its leader's gives them.
        axes: The same, counted from the front.
        leader: The field whose size options hold for all that `like` joins to it, if any does.
        spare: The elements of filler that it always keeps, for another field's filler to point at.
        added: For each key that its rule adds, what that holds and its cast.
        outer: Under `inner`, the schemas of the `Concat`s around its rule, from the outside in.
    """

    site: Site
    rule: Any
    cast: Cast
    filler: NDArray[Any] | None
    given_axes: Any
    axes: tuple[int, ...]
    leader: Site | None
    spare: int
    added: Mapping[str, Cast]
    outer: tuple["FieldSchema", ...] = ()


class Schema(NamedTuple):
    """What follows for a batch from its types alone.

    Attributes:
        target: The framework of the batch.
        fields: One for each column.
        arrays: For every array of the batch, masks and lengths too, its field and its cast.
        row_mask: The cast of the row mask, if there is one.
        all_batched: Whether the target holds every array, and none lies inside a kept value.
        answers: What the target said when asked about each dtype. That may depend on a mode.
    """

    target: Adapter
    fields: tuple[FieldSchema, ...]
    arrays: Mapping[Slot, tuple[Site, Cast]]
    row_mask: Cast | None
    all_batched: bool
    answers: tuple[tuple[DType, DType | None], ...]


class FieldPlan(NamedTuple):
    """All that the fill needs for one field.

    Attributes:
        slot: That of its values.
        placement: Where each sample goes. The added keys follow from this too.
        only_stacked: Whether there is no more to do than to copy each sample to its row's start.
        outer: Under `inner`, where the items of each `Concat` around its rule go.
    """

    slot: Slot
    schema: FieldSchema
    placement: Placement
    only_stacked: bool
    outer: Sequence[Placement] = ()

    def result_in(self, filled: Any) -> Any:
        """Return the filled array, or its one row if it stands for an array in a kept value."""
        return filled[0, ...] if self.schema.site.alone else filled


class Plan(NamedTuple):
    """All that will be allocated, and where each sample goes.

    Attributes:
        fields: One for each column.
        sample_count: The number of samples.
        row_count: The number of rows, filler included.
    """

    schema: Schema
    fields: Sequence[FieldPlan]
    sample_count: int
    row_count: int
