"""Batches as JAX arrays, on one device or sharded over many."""

from anybatch_adapters.jax._adapter import JaxAdapter

__all__ = ["JaxAdapter"]
