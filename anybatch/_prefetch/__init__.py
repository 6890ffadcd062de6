"""Reading batches ahead of the step, and moving them to its device."""
