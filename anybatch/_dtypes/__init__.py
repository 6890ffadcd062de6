"""Joining dtypes, and checking casts."""
