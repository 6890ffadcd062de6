"""Which sources the Accelerate adapter refuses to have read ahead."""

import itertools

import pytest
from accelerate.data_loader import prepare_data_loader, skip_first_batches
from torch.utils.data import DataLoader
from tqdm import tqdm

import anybatch as ab
from anybatch._frameworks.trainers import check_prefetch


def forever(loader):
    while True:
        yield from loader


def in_a_closure(loader):
    def batches():
        yield from loader

    return batches()


WRAPPERS = {
    "itself": lambda loader: loader,
    "iter": iter,
    "enumerate": enumerate,
    "map": lambda loader: map(list, loader),
    "islice of cycle": lambda loader: itertools.islice(itertools.cycle(loader), 3),
    "expression": lambda loader: (batch for batch in loader),
    "generator": forever,
    "closure": in_a_closure,
    "tqdm": lambda loader: tqdm(loader, disable=True),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_only_a_prepared_loader_is_refused(wrap):
    loader = DataLoader(range(8), batch_size=2)
    check_prefetch(wrap(loader))
    prepared = prepare_data_loader(loader, num_processes=1, process_index=0)
    for refused in prepared, skip_first_batches(prepared, 1):
        with pytest.raises(ab.BatchError, match="Remove prefetch"):
            check_prefetch(wrap(refused))
