"""Choosing which samples share a batch."""
