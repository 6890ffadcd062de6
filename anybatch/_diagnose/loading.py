"""Loading each sample of a dataset once, past those that raise."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple, Self

from anybatch._columns.foreign import table_columns
from anybatch._columns.libraries import is_instance
from anybatch._errors import BatchError, shorten

_MOST_FAILURES_IN_A_ROW = 100  # a broken iterator may raise for ever
FAILURES = (Exception, SystemExit)  # a sample may call sys.exit()


class Failure(NamedTuple):
    """Stands for a sample that could not be had. It holds text, as a traceback holds data."""

    what: str
    message: str = ""

    @classmethod
    def of(cls, error: BaseException) -> Self:
        message = shorten(" ".join(str(error).split()))
        return cls(f"raises {type(error).__name__} on loading", message)


def load(dataset: Any, limit: int | None) -> Iterable[tuple[int, Any]]:
    """Return each index with its sample, or with a `Failure`."""
    name = type(dataset).__name__
    if isinstance(dataset, Mapping) or table_columns(dataset) is not None:
        raise BatchError(f"a dataset must give samples, not keys as a {name} does: pass its rows")
    indexable = hasattr(type(dataset), "__getitem__")
    if isinstance(dataset, str | bytes) or not (indexable or isinstance(dataset, Iterable)):
        raise BatchError(f"a dataset must be indexable or iterable, which {name} is not")
    # torch's IterableDataset inherits a __getitem__ that only raises.
    streams = is_instance(dataset, "torch.utils.data", "IterableDataset")
    indexable = indexable and not streams
    length = _length(dataset, needed=indexable)
    if indexable and length is not None:
        samples = _by_index(dataset, length)
    elif isinstance(dataset, Iterable):
        samples = _by_iteration(dataset)
    else:  # iter() would do the same, but retry a sample that raises
        samples = _by_iteration(map(partial(_item_or_stop, dataset), count()))
    total = min((bound for bound in (length, limit) if bound is not None), default=None)
    return enumerate(_with_progress(islice(samples, limit), total))


def _length(dataset: Any, needed: bool) -> int | None:
    try:
        return len(dataset)
    except FAILURES as error:
        # A stream may refuse in any way.
        if not needed or isinstance(error, TypeError | NotImplementedError):
            return None
        raise BatchError(f"len(dataset) raises {type(error).__name__}: {error}") from error


def _by_index(dataset: Any, length: int) -> Iterator[Any]:
    for index in range(length):
        try:
            yield dataset[index]
        except FAILURES as error:
            yield Failure.of(error)


def _item_or_stop(dataset: Any, index: int) -> Any:
    try:
        return dataset[index]
    except IndexError:
        raise StopIteration from None


def _by_iteration(dataset: Any) -> Iterator[Any]:
    iterator = None
    # A failure waits for the next sample, which shows whether the iterator survived it.
    failures: list[Failure] = []
    while len(failures) < _MOST_FAILURES_IN_A_ROW:
        try:
            iterator = iter(dataset) if iterator is None else iterator
            sample = next(iterator)
        except StopIteration:
            break
        except FAILURES as error:
            failures.append(Failure.of(error))
            if iterator is None:
                break
        else:
            yield from failures
            failures.clear()
            yield sample
    if failures:
        *earlier, last = failures
        yield from earlier
        yield last._replace(what=f"{last.what}, and nothing after it was read")


def _with_progress(samples: Iterable[Any], total: int | None) -> Iterable[Any]:
    if not (sys.stderr and sys.stderr.isatty()):
        return samples
    try:
        from tqdm import tqdm
    except ImportError:
        return samples
    return tqdm(samples, total=total, unit=" samples", leave=False)
