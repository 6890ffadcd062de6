"""What comes before and after a batch: sampling, packing and prefetching."""
