"""The budget sampler: its options, its place in an epoch, and its saved state."""

import copy
import hashlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from anybatch._data.schedule import Schedule
from anybatch._errors import BatchError, ShapeError, shorten, spans
from anybatch._options.arguments import one_of, whole_number

# A state counts batches, so a new version is due whenever `Schedule` would make other batches.
_STATE_VERSION = 1
_LARGEST = 2**63 - 1


class BudgetSampler:
    """Groups samples of similar length into batches whose padded size stays within a budget.

    Iterating yields one list of indices per batch, as torch's `batch_sampler` expects. Indexing
    gives the same lists, which makes it a source for Grain. Over all ranks, every index appears
    exactly once per epoch. `len(sampler)` is the same in every epoch and on every rank.

    Args:
        lengths: The length of each sample in the dataset. An empty sample counts as length 1.
        max_elements: The most that a batch's rows times its padded length may be.
        max_samples: The most rows that a batch may have.
        buckets: The sizes that batches are padded to, as in `Pad(buckets=...)`. Without them, the
            padded length is the longest sample's.
        shuffle: Whether each epoch has other batches, in a random order. If not, they run from
            the greatest padded length to the least.
        seed: Fixes the batches of every epoch. All ranks need the same one.
        rank: Which share of the batches this process gets, from 0.
        world_size: The number of ranks.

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
        lengths: Iterable[int],
        max_elements: int,
        *,
        max_samples: int | None = None,
        buckets: Iterable[int] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        max_elements = whole_number("max_elements", max_elements, least=1)
        if max_samples is not None:
            max_samples = whole_number("max_samples", max_samples, least=1)
        if buckets is not None:
            buckets = sorted(set(_whole_numbers("buckets", buckets, least=1).tolist()))
            if not buckets:
                raise BatchError("buckets must hold at least one size, or be None")
        one_of("shuffle", shuffle, (True, False))
        seed = whole_number("seed", seed, least=0)
        world_size = whole_number("world_size", world_size, least=1)
        self._rank = whole_number("rank", rank, least=0)
        if self._rank >= world_size:
            raise BatchError(f"rank must be less than world_size={world_size}, not {rank}")

        lengths = _whole_numbers("lengths", lengths, least=0)
        widths = _padded_lengths(lengths, max_elements, buckets)
        most_rows = np.minimum(
            min(max_elements, _LARGEST) // widths, min(max_samples or len(widths), len(widths))
        )
        self._schedule = Schedule(widths, most_rows, seed if shuffle else None, world_size)
        # The rank is left out, so that one rank's state serves all.
        self._options = {
            "lengths": _fingerprint(lengths),
            "max_elements": max_elements,
            "max_samples": max_samples,
            "buckets": buckets,
            "shuffle": shuffle,
            "seed": seed,
            "world_size": world_size,
        }
        self._chosen_epoch = 0
        self._epoch = self._schedule.epoch(0, self._rank)
        self._yielded = 0
        self._resuming = False

    def __len__(self) -> int:
        return len(self._epoch)

    @overload
    def __getitem__(self, position: int) -> list[int]: ...
    @overload
    def __getitem__(self, position: slice) -> list[list[int]]: ...
    def __getitem__(self, position: int | slice) -> list[int] | list[list[int]]:
        if isinstance(position, slice):
            return [self._epoch[one] for one in range(len(self))[position]]
        return self._epoch[position]

    def __iter__(self) -> Iterator[list[int]]:
        if not self._resuming:
            self._move_to(self._chosen_epoch, 0)
        return _Pass(self._batches(self._resuming), on_load=self._end_resuming)

    def __repr__(self) -> str:
        # Grain's DataLoader recognizes the source of a checkpoint by this text.
        options = self._options | {"rank": self._rank}
        return f"BudgetSampler({', '.join(f'{k}={v!r}' for k, v in options.items())})"

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch that iterating yields. Call it on every rank before each epoch.

        A loaded state still resumes if it is from this epoch. A pass that has already yielded a
        batch keeps its epoch, and warns if it goes on.

        Args:
            epoch: The epoch's number, from 0.
        """
        self._chosen_epoch = whole_number("epoch", epoch, least=0)
        if self._chosen_epoch != self._epoch.number:
            self._move_to(self._chosen_epoch, 0)

    def state_dict(self) -> dict[str, Any]:
        """Return the epoch and how many of its batches were yielded, as data that JSON can hold.

        A loader with workers draws batches ahead of the training loop. Save the state of
        torchdata's `StatefulDataLoader` then, which allows for that.
        """
        return {
            "version": _STATE_VERSION,
            "epoch": self._epoch.number,
            "yielded": self._yielded,
            "options": copy.deepcopy(self._options),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration yield the rest of the epoch in which `state` was saved.

        Args:
            state: What `state_dict` returned, on any rank.

        Raises:
            BatchError: The state has an unknown version, or is for other lengths or options.
        """
        epoch, yielded = self._read(state)
        # StatefulDataLoader loads a state only as iteration starts. By then the training loop
        # may have chosen the next epoch, and that choice must stand.
        moved_on = self._chosen_epoch > epoch and self._yielded == 0
        if not moved_on:
            self._chosen_epoch = epoch
        if not moved_on or yielded < len(self):
            self._move_to(epoch, yielded)
            self._resuming = True

    def _move_to(self, epoch: int, yielded: int) -> None:
        if epoch != self._epoch.number:
            self._epoch = self._schedule.epoch(epoch, self._rank)
        self._yielded = yielded

    def _batches(self, resuming: bool) -> Iterator[list[int]]:
        # A pass begins here, not in __iter__: torch's DataLoader discards its first iterator
        # unused, and StatefulDataLoader.state_dict() makes one ahead of set_epoch.
        self._end_resuming()
        if not resuming:
            self._move_to(self._chosen_epoch, 0)
        epoch, chosen = self._epoch, self._chosen_epoch
        for position in range(self._yielded, len(epoch)):
            if chosen != self._chosen_epoch:
                chosen = self._chosen_epoch
                warnings.warn(
                    f"epoch {chosen} was chosen too late for this pass, which stays in epoch "
                    f"{epoch.number}. Call set_epoch before iter(loader) and loader.state_dict().",
                    stacklevel=3,
                )
            self._epoch, self._yielded = epoch, position + 1
            yield epoch[position]

    def _end_resuming(self) -> None:
        self._resuming = False

    def _read(self, state: Mapping[str, Any]) -> tuple[int, int]:
        if not isinstance(state, Mapping) or "version" not in state:
            raise BatchError("state must come from BudgetSampler.state_dict(): it has no version")
        if state["version"] != _STATE_VERSION:
            raise BatchError(
                f"state has version {state['version']!r}, and this anybatch reads only version "
                f"{_STATE_VERSION}. Upgrade anybatch to load it."
            )
        saved = state.get("options")
        if not isinstance(saved, Mapping):
            raise BatchError("state must come from BudgetSampler.state_dict(): it has no options")
        changes = [
            f"  {name} was {shorten(repr(saved.get(name)))} and is now {shorten(repr(value))}\n"
            for name, value in self._options.items()
            if saved.get(name) != value
        ]
        if changes:
            raise BatchError(
                f"state is from a sampler with other batches\n{''.join(changes)}"
                "Build the sampler as before, or leave the state and start anew with set_epoch()."
            )
        epoch = whole_number("state['epoch']", state.get("epoch"), least=0)
        yielded = whole_number("state['yielded']", state.get("yielded"), least=0)
        if yielded > len(self):
            raise BatchError(f"state['yielded'] is {yielded}, but an epoch has {len(self)} batches")
        return epoch, yielded


class _Pass(Iterator[list[int]]):
    """An iterator that notices when `StatefulDataLoader` restores it.

    That loader discards a restored iterator unused if its epoch was over, and expects the next
    one to start from the beginning. The place itself is in the sampler's state.
    """

    def __init__(self, batches: Iterator[list[int]], on_load: Callable[[], None]) -> None:
        self._batches = batches
        self._on_load = on_load

    def __next__(self) -> list[int]:
        return next(self._batches)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._on_load()


def _whole_numbers(name: str, values: Any, *, least: int) -> NDArray[np.int64]:
    wanted = f"{name} must be a flat sequence of ints"
    if isinstance(values, Mapping):
        raise BatchError(f"{wanted}, not a mapping")
    try:
        array = np.asarray(values if hasattr(values, "__array__") else list(values))
    except (TypeError, ValueError) as error:
        raise BatchError(f"{wanted}: {error}") from None
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise BatchError(f"{wanted}, not {array.dtype} of shape {array.shape}")
    if array.size and not least <= int(array.min()) <= int(array.max()) <= _LARGEST:
        first = int(np.argmax((array < least) | (array > _LARGEST)))
        raise BatchError(f"{wanted} from {least} up, but {name}[{first}] is {array[first]}")
    return array.astype(np.int64, copy=False)


def _padded_lengths(
    lengths: NDArray[np.int64], max_elements: int, buckets: list[int] | None
) -> NDArray[np.int64]:
    """Return the length that each sample would be padded to in a batch of its own."""
    if buckets is None:
        _refuse_longer(lengths, max_elements, f"max_elements={max_elements}", "Raise max_elements")
        return np.maximum(lengths, 1)
    _refuse_longer(lengths, buckets[-1], f"the largest of buckets, {buckets[-1]}", "Add a bucket")
    fitting = max((bucket for bucket in buckets if bucket <= max_elements), default=-1)
    limit = f"max_elements={max_elements} once padded to buckets"
    _refuse_longer(lengths, fitting, limit, "Raise max_elements")
    return np.array(buckets, np.int64)[np.searchsorted(buckets, lengths)]


def _refuse_longer(lengths: NDArray[np.int64], most: int, limit: str, fix: str) -> None:
    if too_long := np.flatnonzero(lengths > most).tolist():
        raise ShapeError(
            f"too long for {limit}: {spans(too_long)}, of length up to {lengths.max()}\n"
            f"{fix}, or shorten or leave out such samples.",
            samples=too_long,
        )


def _fingerprint(lengths: NDArray[np.int64]) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(lengths, "<i8").data).hexdigest()
    return f"{len(lengths)} lengths, sha256 {digest[:16]}"
