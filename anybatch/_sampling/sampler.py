"""The budget sampler: its place in an epoch, and how users, loaders and trainers move it."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, overload

from anybatch._errors import BatchError
from anybatch._frameworks import trainers
from anybatch._options.arguments import whole_number
from anybatch._resuming import older
from anybatch._sampling.aligned import AlignedGrouping
from anybatch._sampling.cost_padded import PaddedGrouping
from anybatch._sampling.cost_sum import SumGrouping
from anybatch._sampling.epoch_choice import EpochChoice
from anybatch._sampling.options import Cost, SamplerOptions, checked_lengths, fingerprint
from anybatch._sampling.reader import Reader
from anybatch._sampling.schedule import Schedule
from anybatch._sampling.share import Share, jax_group, torch_group
from anybatch._sampling.state import read_state, write_state

_PICKLE_VERSION = 3


class BudgetSampler:
    """Groups samples into batches whose size stays within a budget.

    Iterating yields one list of indices per batch, as torch's `batch_sampler` expects. Indexing
    gives the same lists, which makes it a source for Grain. Over all ranks, every index appears
    exactly once per epoch. `len(sampler)` is the same in every epoch and on every rank.

    Args:
        lengths: The length of each sample in the dataset. With `cost="sum"`, it may be a row of
            several for each sample, such as its nodes and edges.
        max_elements: The most that a batch may cost. Rows of lengths need a budget for each column.
        max_samples: The most rows that a batch may have.
        buckets: The sizes that batches are padded to, as in `Pad(buckets=...)`. Without them, the
            padded length is the longest sample's.
        cost: `"padded"` counts a batch's rows times its padded length, which is at least 1, and
            groups samples of similar length. `"sum"` counts the sum of its lengths.
        multiple_of: Makes each batch's rows a multiple of this, but for remainders. The budget
            counts a remainder as the next multiple.
        shuffle: Whether each epoch has other batches, in a random order. If not, padded batches
            run from the greatest length to the least.
        seed: Fixes the batches of every epoch. All ranks need the same one.
        rank: Which share of the batches this process gets, from 0.
        world_size: The number of ranks. Among several processes it is needed unless a trainer
            shards the loader, and 1 gives every process all batches.
        aligned: Gives all ranks, at each step, batches of the same bucket and the same entry of
            `rows`. It needs `buckets`, `rank` and `world_size`.

    Raises:
        ShapeError: A sample is over the budget, or longer than the largest bucket.
        BatchError: An option is invalid, or the ranks can't get equally many batches.

    Examples:
        >>> list(BudgetSampler([2, 9, 3, 8, 2], max_elements=18, shuffle=False))
        [[1, 3], [2, 0, 4]]
    """

    __module__ = "anybatch"

    def __init__(
        self,
        lengths: Iterable[int] | Iterable[Iterable[int]],
        max_elements: int | Sequence[int],
        *,
        max_samples: int | None = None,
        buckets: Iterable[int] | None = None,
        cost: Cost = "padded",
        multiple_of: int = 1,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        aligned: bool = False,
    ) -> None:
        ranks = 1 if world_size is None else world_size
        options = SamplerOptions(
            max_elements, max_samples, buckets, shuffle, seed, ranks, cost, multiple_of, aligned
        )
        self._rank = 0 if rank is None else whole_number("rank", rank, least=0)
        if self._rank >= ranks:
            raise BatchError(f"rank must be less than world_size={ranks}, not {rank}")
        if aligned and world_size is None:
            raise BatchError(
                "aligned=True needs a sampler that shards itself: give it rank and world_size"
            )
        self._share = Share(rank, world_size)
        checked = checked_lengths(lengths, options)

        group = AlignedGrouping if aligned else SumGrouping if cost == "sum" else PaddedGrouping
        self._schedule = Schedule(
            group(checked, options),
            options.multiple_of,
            seed=options.seed if shuffle else None,
            together=options.world_size if aligned else 1,
        )
        self._options = options
        self._identity = {"lengths": fingerprint(checked), **dataclasses.asdict(options)}

        self._choice = EpochChoice()
        # The place: the epoch being read, how far, and whether the next pass goes on from there.
        self._epoch = self._schedule.epoch(0, self._rank, options.world_size)
        self._yielded = 0
        self._resuming = False
        self._reader = Reader()  # of the pass that `_yielded` counts

    def __len__(self) -> int:
        # Grain may ask only this, and leave the reading to workers that know of no other process.
        self._share.check(jax_group())
        # Under torch, a trainer may shard the sampler later, unless the caller is known not to.
        if trainers.check_setup(self, self._resuming):
            self._share.check(torch_group())
        return len(self._epoch)

    @overload
    def __getitem__(self, position: int) -> list[int]: ...
    @overload
    def __getitem__(self, position: slice) -> list[list[int]]: ...
    def __getitem__(self, position: int | slice) -> list[int] | list[list[int]]:
        self._share.check(torch_group(), jax_group())
        if isinstance(position, slice):
            return [self._epoch[one] for one in range(len(self._epoch))[position]]
        return self._epoch[position]

    def __iter__(self) -> Iterator[list[int]]:
        self._reader = Reader()
        trainers.prepare_pass(self, self._resuming)
        if not self._resuming:
            self._move_to(self._choice.epoch, 0)
        reader = Reader()
        return _Pass(self._batches(self._resuming, reader), reader, self._loader_has_loaded)

    def __repr__(self) -> str:
        # Grain's DataLoader recognizes the source of a checkpoint by this text.
        later = older.LATER_SAMPLER_OPTIONS.items()
        options = {k: v for k, v in self._identity.items() if (k, v) not in later}
        options["rank"] = self._rank
        return f"BudgetSampler({', '.join(f'{k}={v!r}' for k, v in options.items())})"

    # These are cached properties because a plain one would forbid setting the attribute, which
    # subclasses and workarounds for trainers do.

    @functools.cached_property
    def rows(self) -> list[int]:
        """Sizes for `Batcher(rows=...)`: a batch that grows to the next stays within the budget."""
        return list(self._schedule.grouping.rows)

    @functools.cached_property
    def sampler(self) -> "_ForTrainers":
        # Trainers call `batch_sampler.sampler.set_epoch`.
        return _ForTrainers(self._follow_trainer)

    @functools.cached_property
    def batch_size(self) -> NoReturn:
        trainers.check_batch_size_request()
        raise AttributeError("a BudgetSampler has no batch_size: its batches differ in size")

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that iterating yields. Call it on every rank before each epoch.

        A trainer does that for you, and counts on from the epoch that you chose or loaded last.

        A loaded state still resumes if it is from this epoch. A pass that has already yielded a
        batch can't change its epoch, so going on with it is then an error.

        Args:
            epoch: The epoch's number, from 0.
        """
        if trainers.is_calling():
            self._follow_trainer(epoch)
            return
        self._choice.choose(whole_number("epoch", epoch, least=0))
        if self._choice.epoch != self._epoch.number:
            self._move_to(self._choice.epoch, 0)

    def state_dict(self) -> dict[str, Any]:
        """Return the epoch and how many of its batches were taken, as data that JSON can hold.

        Batches that a loader's workers have drawn ahead of the loop don't count as taken.

        Raises:
            BatchError: Something draws batches ahead, and it can't be known how many.
        """
        return write_state(self._identity, self._epoch.number, self._reader.taken(self._yielded))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration yield the rest of the epoch in which `state` was saved.

        Args:
            state: What `state_dict` returned, on any rank.

        Raises:
            BatchError: The state has an unknown version, or is for other lengths or options.
        """
        epoch, yielded = read_state(state, self._identity, len(self._epoch))
        # StatefulDataLoader loads a state only as iteration starts. By then a later epoch may have
        # been chosen. That choice stands, unless a trainer made it and batches are left.
        moved_on = self._choice.epoch > epoch and self._yielded == 0
        if moved_on and yielded == len(self._epoch):
            return
        if not moved_on or self._choice.is_the_trainers:
            self._choice.choose(epoch)
        self._move_to(epoch, yielded)
        self._resuming = True

    def __reduce__(self) -> tuple[Any, ...]:
        if trainers.check_setup(self, self._resuming):  # Grain sends it to its workers
            self._share.check(torch_group(), jax_group())
        # The schedule is rebuilt from the lengths and options, so a pickle holds nothing private.
        build = functools.partial(BudgetSampler, **vars(self._options) | vars(self._share))
        state = {
            "version": _PICKLE_VERSION,
            "class": type(self),
            "fingerprint": self._identity["lengths"],
            "choice": dataclasses.asdict(self._choice),
            "place": (self._epoch.number, self._yielded, self._resuming),
            "attributes": {
                name: value
                for name, value in vars(self).items()
                if name not in _OWN_ATTRIBUTES and not isinstance(value, _ForTrainers)
            },
        }
        return build, (self._schedule.grouping.lengths,), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_schedule" in state:
            lengths, options, state = older.sampler_from_attributes(type(self), state)
            BudgetSampler.__init__(self, lengths, **options)
        if state["version"] not in range(1, _PICKLE_VERSION + 1):
            raise BatchError(
                f"this BudgetSampler was pickled in format {state['version']!r}, which this "
                "anybatch can't read. Upgrade anybatch to load it."
            )
        if older.sampler_was_unsharded(state, self._options.world_size):
            self._share = Share(None, None)
        self._identity["lengths"] = state["fingerprint"]
        self._choice = EpochChoice(**state["choice"])
        epoch, yielded, self._resuming = state["place"]
        self._move_to(epoch, yielded)
        self.__class__ = state["class"]
        vars(self).update(state["attributes"])

    def _batches(self, resuming: bool, reader: Reader) -> Iterator[list[int]]:
        # A pass begins here, not in __iter__: torch's DataLoader discards its first iterator
        # unused, and StatefulDataLoader.state_dict() makes one ahead of set_epoch.
        shards_itself = self._options.world_size > 1 or self._options.aligned
        trainers_shares = trainers.begin_pass(self, shards_itself)
        if trainers_shares is None:
            self._share.check(torch_group(), jax_group())
        self._resuming = False
        if not resuming:
            self._move_to(self._choice.epoch, 0)

        reader.begin(self._yielded, trainers.draws_ahead(self))
        self._reader = reader
        batches = epoch = self._epoch
        if trainers_shares and trainers_shares > 1:
            # Split batches until they divide, or the trainer would repeat some.
            bounds = self._schedule.bounds(epoch.number, trainers_shares)
            batches = dataclasses.replace(epoch, bounds=bounds)
        chosen = self._choice.epoch
        for position in range(self._yielded, len(batches)):
            if self._choice.epoch not in (chosen, epoch.number):
                raise BatchError(
                    f"epoch {self._choice.epoch} was chosen too late: this pass has already drawn "
                    f"batches of epoch {epoch.number}.\n"
                    "Call the sampler's set_epoch before iter(loader) and loader.state_dict(), "
                    "which start the workers."
                )
            self._epoch, self._yielded = epoch, min(position + 1, len(epoch))
            self._reader = reader
            yield batches[position]

    def _move_to(self, epoch: int, yielded: int) -> None:
        if epoch != self._epoch.number:
            self._epoch = self._schedule.epoch(epoch, self._rank, self._options.world_size)
        self._yielded, self._reader = yielded, Reader()

    def _follow_trainer(self, number: int) -> None:
        before = self._choice.epoch
        self._choice.follow(whole_number("epoch", number, least=0))
        if self._choice.epoch not in (before, self._epoch.number):
            self._move_to(self._choice.epoch, 0)

    def _loader_has_loaded(self) -> None:
        self._resuming = False
        # A trainer gave its number for this pass before the load. Count on from the loaded epoch.
        if self._choice.trainers_number is not None:
            self._follow_trainer(self._choice.trainers_number)


_OWN_ATTRIBUTES = {
    *("_rank", "_share", "_schedule", "_options", "_identity"),
    *("_choice", "_epoch", "_yielded", "_resuming", "_reader"),
}


@dataclasses.dataclass(frozen=True, eq=False)
class _ForTrainers:
    """What a trainer finds at `batch_sampler.sampler`."""

    set_epoch: Callable[[int], None]


class _Pass(Iterator[list[int]]):
    """An iterator that notices when `StatefulDataLoader` restores it.

    That loader discards a restored iterator unused if its epoch was over, and expects the next
    one to start from the beginning. The place itself is in the sampler's state.
    """

    def __init__(
        self, batches: Iterator[list[int]], reader: Reader, on_load: Callable[[], None]
    ) -> None:
        self._batches, self._reader, self._on_load = batches, reader, on_load

    def __next__(self) -> list[int]:
        self._reader.count_request()
        return next(self._batches)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._on_load()
