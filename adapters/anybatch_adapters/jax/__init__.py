"""Batches as JAX arrays, on one device or sharded over many."""

from anybatch_adapters.jax._adapter import JaxAdapter
from anybatch_adapters.jax._prefetch import prefetch

__all__ = ["JaxAdapter", "prefetch"]
