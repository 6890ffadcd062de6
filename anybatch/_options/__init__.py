"""Rules, a `Batcher`'s options, and which rule holds at a path."""
