"""Memory: a pool of reusable buffers, a bounded cache, and the limits of this process."""
