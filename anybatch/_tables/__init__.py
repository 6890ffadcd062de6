"""`Table`: a dataset whose columns stay columns until they are the batch."""
