"""A user's pipelines and classes that need a framework. The pickles name these."""

import grain
import jax
import tensordict
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import anybatch as ab
from anybatch_adapters import grain as for_grain
from tests.stored.inputs_2 import DOCUMENTS, SAMPLERS, packed


@tensordict.tensorclass
class Step:
    state: torch.Tensor


@jax.tree_util.register_pytree_node_class
class Cloud:
    def __init__(self, points, unit):
        self.points, self.unit = points, unit

    def tree_flatten(self):
        return [self.points], self.unit

    @classmethod
    def tree_unflatten(cls, unit, children):
        return cls(*children, unit)


ab.register(Cloud)


class Packed(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info()
        return packed(DOCUMENTS[worker.id :: worker.num_workers] if worker else DOCUMENTS)


def packed_loader(workers=0):
    collate = ab.Batcher(to="torch")
    return StatefulDataLoader(Packed(), batch_size=1, collate_fn=collate, num_workers=workers)


def sampled_loader():
    lengths, options = SAMPLERS["sum"]
    sampler = ab.BudgetSampler(lengths, **options)
    collate = ab.Batcher(to="torch", rules={"ids": ab.Concat()})
    return StatefulDataLoader(DOCUMENTS, batch_sampler=sampler, collate_fn=collate)


def grain_rows():
    return iter(for_grain.pack(grain.MapDataset.source(DOCUMENTS), 12, window=4))


# Each builds a pipeline anew, to save its state or to load one.
LOADERS = {
    "pack": packed_loader,
    "pack-in-workers": lambda: packed_loader(workers=2),
    "prefetch-pack": lambda: ab.prefetch(packed_loader(), "torch"),
    "sampler": sampled_loader,
    "prefetch-sampler": lambda: ab.prefetch(sampled_loader(), "torch"),
}
