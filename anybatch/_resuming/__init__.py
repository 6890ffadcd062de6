"""What `pack` and `prefetch` share to save their place in a source and return to it."""
