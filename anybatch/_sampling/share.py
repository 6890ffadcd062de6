"""This process's share of the batches, checked against the processes that really run."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

from anybatch._errors import BatchError


class Group(NamedTuple):
    """Processes that train together, and the code that gives a sampler its share among them."""

    rank: int
    size: int
    arguments: str


@dataclass(frozen=True)
class Share:
    """The sampler's `rank` and `world_size` as they were given: `None` if left out."""

    rank: int | None
    world_size: int | None

    def check(self, *groups: Group | None) -> None:
        """Raise if these groups' processes would together lose or repeat batches."""
        for group in groups:
            if group and group.size > 1 and (problem := self._problem_in(group)):
                raise BatchError(
                    f"BudgetSampler {problem}.\n"
                    f"Give it {group.arguments}, which are rank={group.rank} and "
                    f"world_size={group.size} in this process. If each process should get all "
                    "batches, or something else shards them, give it world_size=1."
                )

    def _problem_in(self, group: Group) -> str | None:
        if self.world_size is None:
            return f"is not sharded: all {group.size} processes would get every batch"
        if self.world_size == 1:
            return None
        # A divisor is right where several processes hold one model, and so need the same batches.
        if group.size % self.world_size:
            return f"has world_size={self.world_size}, but there are {group.size} processes"
        if self.rank is None:
            return f"has no rank: all {group.size} processes would get the same share"
        if self.world_size == group.size and self.rank != group.rank:
            return f"has rank={self.rank}, which is another process's share"
        return None


def torch_group() -> Group | None:
    """Return torch's default process group, if there is one."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    arguments = (
        "rank=torch.distributed.get_rank() and world_size=torch.distributed.get_world_size()"
    )
    return Group(distributed.get_rank(), distributed.get_world_size(), arguments)


def jax_group() -> Group | None:
    """Return the processes that `jax.distributed` has joined, if it has."""
    jax = sys.modules.get("jax")
    if jax is None or not jax.distributed.is_initialized():
        return None
    arguments = "rank=jax.process_index() and world_size=jax.process_count()"
    return Group(jax.process_index(), jax.process_count(), arguments)
