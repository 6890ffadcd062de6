"""All that carries a batch out of a loader's worker."""
