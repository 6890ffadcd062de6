"""Loading each sample of a dataset once, past those that raise."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple, Self

from anybatch._columns.foreign import table_columns
from anybatch._errors import BatchError, shorten

_MOST_FAILURES_IN_A_ROW = 100  # a broken iterator may raise for ever
LOADING_ERRORS = (Exception, SystemExit)  # a sample may call sys.exit()


class Failure(NamedTuple):
    """Stands for a sample that could not be had.

    It holds only text, since an error's traceback would keep the sample's data alive.
    """

    description: str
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
    has_getitem = hasattr(type(dataset), "__getitem__")
    if isinstance(dataset, str | bytes) or not (has_getitem or isinstance(dataset, Iterable)):
        raise BatchError(f"a dataset must be indexable or iterable, which {name} is not")
    # torch's IterableDataset inherits a __getitem__ that only raises.
    torch_stream = getattr(sys.modules.get("torch.utils.data"), "IterableDataset", ())
    indexable = has_getitem and not isinstance(dataset, torch_stream)
    length = _length(dataset, indexable)
    if indexable and length is not None:
        samples = _by_index(dataset, length)
    elif isinstance(dataset, Iterable):
        samples = _by_iteration(dataset)
    else:  # iter() would do the same, but retry a sample that raises
        samples = _by_iteration(map(partial(_item_or_stop, dataset), count()))
    total = min((bound for bound in (length, limit) if bound is not None), default=None)
    return enumerate(_with_progress(islice(samples, limit), total))


def _length(dataset: Any, indexable: bool) -> int | None:
    """Return the length of a dataset, or `None` if it has none."""
    try:
        return len(dataset)
    except LOADING_ERRORS as error:
        has_no_length = isinstance(error, TypeError | NotImplementedError)
        if has_no_length or not indexable:  # a stream may refuse in any way
            return None
        raise BatchError(f"len(dataset) raises {type(error).__name__}: {error}") from error


def _by_index(dataset: Any, length: int) -> Iterator[Any]:
    for index in range(length):
        try:
            yield dataset[index]
        except LOADING_ERRORS as error:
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
            if iterator is None:
                iterator = iter(dataset)
            sample = next(iterator)
        except StopIteration:
            break
        except LOADING_ERRORS as error:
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
        yield last._replace(description=f"{last.description}, and nothing after it was read")


def _with_progress(samples: Iterable[Any], total: int | None) -> Iterable[Any]:
    if not (sys.stderr and sys.stderr.isatty()):
        return samples
    try:
        from tqdm import tqdm
    except ImportError:
        return samples
    return tqdm(samples, total=total, unit=" samples", leave=False)
