"""Where a batch's arrays lie: the pool, shared segments and the memory limit."""
