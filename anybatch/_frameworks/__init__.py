"""The `Adapter` protocol, and finding the adapter for a name or an array."""
