"""Finding the samples that are wrong, from a census."""

from collections import Counter
from collections.abc import Iterator, Sequence

from anybatch._diagnose.census import Census, FieldCensus
from anybatch._diagnose.fields import listed_axes, listed_fields, lists_children
from anybatch._diagnose.report import Problem
from anybatch._diagnose.samples import Samples, commonest, few_off, union
from anybatch._diagnose.trial import Conflict, find_padding, is_static
from anybatch._diagnose.variant import Variant, commonest_first
from anybatch._diagnose.wording import beside, contrast, either, problem, with_message
from anybatch._frameworks.adapter import Adapter
from anybatch._trees.kinds import EMPTY, GAP, TUPLE


def find_problems(census: Census, targets: Sequence[Adapter]) -> Iterator[Problem]:
    """Yield the problems of whole samples, and then those of each field under these targets."""
    for description, (message, samples) in census.failures.items():
        yield problem("", with_message(description, message, samples), samples)
    if census.none_samples.count:
        yield problem("", "is None", census.none_samples)
    if not census.count:
        yield problem("", "is missing: the dataset is empty", Samples())
    for field in listed_fields(census.root):
        yield from _FieldChecks(field, targets).problems()


class _FieldChecks:
    """The checks of one field.

    A check sets aside the variants that it blames, so that one fault doesn't hide the next.

    Attributes:
        remaining: The variants that no check has blamed yet.
    """

    def __init__(self, field: FieldCensus, targets: Sequence[Adapter]) -> None:
        self.field, self.targets = field, targets
        self.remaining = list(field.variants)

    def problems(self) -> Iterator[Problem]:
        if is_static(self.field, self.targets):
            yield from self._static_values()
            return
        is_leaf = not lists_children(self.field)  # else the children have checks of their own
        yield from self._unreadable()
        if is_leaf:
            yield from self._odd_items()
            yield from self._odd_tuples()
        yield from self._not_followed()
        yield from self._conflicts()
        yield from self._odd_sizes()
        if is_leaf:
            yield from self._odd_dtypes()
            yield from self._ragged_inside()

    def _static_values(self) -> Iterator[Problem]:
        groups = [static.samples for static in self.field.static_values]
        _, *others = sorted(groups, key=lambda samples: -samples.count)
        if others:
            yield self._problem("is static under JAX, but differs between samples", union(others))

    def _unreadable(self) -> Iterator[Problem]:
        blamed = [variant for variant in self.remaining if variant.unreadable]
        if blamed:
            reason = self.field.variants[blamed[0]].stand_ins[0].reason
            samples = self._set_aside(blamed)
            yield self._problem(with_message("can't be read", reason, samples), samples)

    def _odd_items(self) -> Iterator[Problem]:
        """Find a minority of lists that hold an item of another kind or rank than the rest."""
        lists = [variant for variant in self.remaining if variant.items]
        item_counts: Counter[Variant] = Counter()
        for variant in lists:
            for item in variant.items or ():
                if item.kind is not EMPTY:
                    item_counts[item] += self.field.variants[variant].samples.count
        if not item_counts:
            return
        usual = commonest_first(item_counts)[0]
        odd = {item for item in item_counts if _kind_and_rank(item) != _kind_and_rank(usual)}
        blamed = [variant for variant in lists if odd.intersection(variant.items or ())]
        if self._is_minority(blamed, among=lists):
            description = f"holds different kinds of item: {beside(odd, usual)}"
            yield self._problem(description, self._set_aside(blamed))

    def _odd_tuples(self) -> Iterator[Problem]:
        """Find a minority of tuples that no rule can make an array of."""
        tuples = [variant for variant in self.remaining if variant.kind is TUPLE]
        blamed = [variant for variant in tuples if variant.items is None]
        if self._is_minority(blamed, among=tuples):
            yield self._problem("holds more than numbers, unlike most", self._set_aside(blamed))

    def _not_followed(self) -> Iterator[Problem]:
        if self.field.too_many:
            description = f"has too many different {self.field.too_many} to follow"
            yield self._problem(description, self.field.not_followed)

    def _conflicts(self) -> Iterator[Problem]:
        """Find the values that a `Batcher` refuses beside the others, even with padding."""
        while True:
            found = find_padding(self.field, self.remaining, self.targets)
            if not isinstance(found, Conflict) or not found.blamed:
                return
            if found.is_length:
                return  # lengths are sizes, and those are judged by axis
            blamed = [variant for variant in self.remaining if variant in found.blamed]
            samples = self._set_aside(blamed)
            if found.is_missing:
                yield self._missing(blamed, samples)
            else:
                yield self._problem(self._described(found, blamed), samples)

    def _missing(self, gaps: list[Variant], lacking: Samples) -> Problem:
        """Return the problem of a field that some samples lack. It names the smaller side."""
        having = self.field.samples_of(self.remaining)
        if 0 < having.count < lacking.count:
            return self._problem("is present in only some samples", having)
        ways = {"missing" if variant.kind is GAP else "None" for variant in gaps}
        return self._problem(f"is {either(sorted(ways))} in some samples", lacking)

    def _described(self, conflict: Conflict, blamed: list[Variant]) -> str:
        """Describe a conflict, with how the blamed variants differ from the usual one."""
        if not self.remaining:
            return conflict.description
        usual = self.field.commonest_first(self.remaining)[0]
        if usual.record and all(
            one.record and one.record.cls is usual.record.cls for one in blamed
        ):
            return "differs in what its class holds beside its children"
        difference = contrast(blamed, usual)
        return f"{conflict.description}: {difference}" if difference else conflict.description

    def _odd_sizes(self) -> Iterator[Problem]:
        for number, axis in enumerate(listed_axes(self.field)):
            odd = axis.sizes_off()
            if odd and axis.by_size:
                sizes, usual = either(map(str, sorted(odd))), commonest(axis.by_size)
                description = f"has size {sizes} on axis {number}, where most have {usual}"
                yield self._problem(description, union(odd.values()))

    def _odd_dtypes(self) -> Iterator[Problem]:
        """Find a few values that batch, but change the dtype of the batches that they are in."""
        by_dtype = self.field.samples_by(lambda variant: variant.dtype, self.remaining)
        if not by_dtype:
            return
        usual_dtype = commonest(by_dtype)
        usual = next(variant for variant in self.remaining if variant.dtype == usual_dtype)
        firm = [variant for variant in self.remaining if not _takes_the_dtype_of(usual, variant)]
        odd = few_off(self.field.samples_by(lambda variant: variant.dtype, firm))
        if odd:
            description = f"is {either(odd)}, where most are {usual_dtype}"
            yield self._problem(description, union(odd.values()))

    def _ragged_inside(self) -> Iterator[Problem]:
        """Find a few lists whose items differ in shape."""
        odd = few_off(self.field.samples_by(lambda one: one.ragged_inside, self.remaining))
        if True in odd:
            yield self._problem("is ragged inside a sample", odd[True])

    def _is_minority(self, some: list[Variant], among: list[Variant]) -> bool:
        return 0 < self.field.samples_of(some).count < self.field.samples_of(among).count / 2

    def _set_aside(self, blamed: list[Variant]) -> Samples:
        """Leave variants out of the later checks, and return their samples."""
        self.remaining = [variant for variant in self.remaining if variant not in blamed]
        return self.field.samples_of(blamed)

    def _problem(self, description: str, samples: Samples) -> Problem:
        return problem(self.field.path, description, samples)


def _kind_and_rank(variant: Variant) -> tuple[object, int | None]:
    return variant.category.kind, variant.rank


def _takes_the_dtype_of(usual: Variant, variant: Variant) -> bool:
    """Tell whether a variant is Python's numbers of another dtype, but of no higher kind."""
    no_higher = (variant.number_rank or 0) <= (usual.number_rank or 0)
    return variant.python and variant.dtype != usual.dtype and no_higher
